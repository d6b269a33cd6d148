#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "jagged/context.h"
#include "kernels/backend.h"
#include "src/core/memory.h"
#include "src/core/workers.h"

namespace jagged {

struct Context::Impl final : kernels::Resources {
  explicit Impl(const ContextOptions& options);
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl();

  int threads() const override { return workers.threads(); }
  void parallel_for(int64_t count, const Task& task) override { workers.parallel_for(count, task); }
  std::pmr::memory_resource* scratch() override { return memory.get(); }

  // Runs one of the back end's kernels: launch(&kernels::Backend::copy, args).
  template <class Args>
  void launch(void (*kernels::Backend::*kernel)(const Args&, Resources&),
              const std::type_identity_t<Args>& args) {
    kernel_launches.fetch_add(1, std::memory_order_relaxed);
    (backend.*kernel)(args, *this);
  }

  const kernels::Backend& backend;
  const std::shared_ptr<Memory> memory;
  Workers workers;
  std::atomic<int64_t> kernel_launches = 0;
  // The thread that has this context in scope, and how many times.
  std::atomic<std::thread::id> user = std::thread::id();
  int scopes = 0;
};

// The context of this thread's innermost ContextScope, or else its own.
Context::Impl& current_context();

}  // namespace jagged

#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <thread>

#include "jagged/context.h"
#include "kernels/interface/interrupts.h"
#include "kernels/interface/kernel.h"
#include "src/core/runtime/memory.h"
#include "src/core/runtime/stream.h"
#include "src/core/runtime/thread_pool.h"

namespace jagged {

class Profile;

struct Context::Impl final : kernels::Resources {
  explicit Impl(const ContextOptions& options);
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl();

  int threads() const override { return thread_pool.threads(); }
  void parallel_for(int64_t count, const Task& task) override {
    thread_pool.parallel_for(count, task);
  }
  const kernels::Gpu& gpu() const override { return stream->gpu(); }
  std::pmr::memory_resource* scratch() override {
    return stream ? &stream->scratch() : memory.get();
  }

  Allocation allocate(int64_t bytes) {
    return stream ? stream->allocate(bytes) : memory->allocate_storage(bytes);
  }
  void synchronize();
  void release_memory();

  // Runs the kernel that takes these arguments.
  template <class Args>
  void launch(const Args& args) {
    using Kernel = kernels::Kernel<Args>;
    if (stream) return launch_on_gpu(args);
    check_for_interrupt();
    kernel_launches.fetch_add(1, std::memory_order_relaxed);
    (host_kernels == Kernels::reference ? Kernel::kReference : Kernel::kCpu)(args, *this);
  }
  template <class Args>
  void launch_on_gpu([[maybe_unused]] const Args& args) {
    kernel_launches.fetch_add(1, std::memory_order_relaxed);
#ifdef JAGGED_WITH_CUDA
    kernels::Kernel<Args>::kCuda(args, *this);
#endif
  }

  const Device device;
  // Null on the CPU.
  const std::unique_ptr<Stream> stream;
  const Kernels host_kernels;
  const std::shared_ptr<Memory> memory;
  ThreadPool thread_pool;
  // For other devices, by index: a GPU context's for the CPU, and a thread's own for its GPUs.
  std::map<int, Impl> companions;
  std::atomic<int64_t> kernel_launches = 0;
  // Null until one is started. A GPU context shares it with its companion.
  std::shared_ptr<Profile> profile;
  // The thread that has this context in scope, and how many times.
  std::atomic<std::thread::id> user = std::thread::id();
  int scopes = 0;
};

// The context of this thread's innermost ContextScope that serves `device`, or else its own.
Context::Impl& current_context(Device device);

// For making constants. Throws if a CUDA graph is being captured on that device.
void refuse_graph_capture(Device device);

}  // namespace jagged

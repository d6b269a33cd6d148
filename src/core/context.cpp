#include <algorithm>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/reference/kernels.h"
#include "src/core/context_impl.h"
#include "src/core/fail.h"

namespace jagged {
namespace {

constexpr int kMaxThreads = 1024;

int checked_threads(int threads) {
  if (threads < 1 || threads > kMaxThreads) {
    fail("Context", "threads = {} is not between 1 and {}", threads, kMaxThreads);
  }
  return threads;
}

// Innermost last. Scopes may end in any order, as they do in coroutines.
thread_local std::vector<Context::Impl*> contexts_in_scope;

}  // namespace

Context::Impl::Impl(const ContextOptions& options)
    : backend(options.kernels == Kernels::reference ? kernels::reference::kBackend
                                                    : kernels::cpu::kBackend),
      memory(std::make_shared<Memory>(options.allocator)),
      workers(checked_threads(options.threads), options.parallel_for) {}

Context::Impl::~Impl() { memory->stop_caching(); }

Context::Impl& current_context() {
  if (!contexts_in_scope.empty()) return *contexts_in_scope.back();
  thread_local Context::Impl own{ContextOptions{}};
  return own;
}

Context::Context(const ContextOptions& options) : impl_(std::make_shared<Impl>(options)) {}

Context::~Context() = default;

int Context::threads() const { return impl_->threads(); }

Counters Context::counters() const {
  Counters counters = impl_->memory->counters();
  counters.kernel_launches = impl_->kernel_launches;
  return counters;
}

void Context::reset_counters() {
  impl_->memory->reset_counters();
  impl_->kernel_launches = 0;
}

void Context::release_memory() { impl_->memory->release_cache(); }

ContextScope::ContextScope(Context& context) : context_(context.impl_) {
  contexts_in_scope.push_back(context_.get());
  std::thread::id user;
  const std::thread::id self = std::this_thread::get_id();
  if (!context_->user.compare_exchange_strong(user, self) && user != self) {
    contexts_in_scope.pop_back();
    fail("ContextScope", "another thread is using this context; give each thread its own");
  }
  ++context_->scopes;
}

ContextScope::~ContextScope() {
  const auto own = std::find(contexts_in_scope.rbegin(), contexts_in_scope.rend(), context_.get());
  if (own != contexts_in_scope.rend()) contexts_in_scope.erase(std::next(own).base());
  if (--context_->scopes == 0) context_->user = std::thread::id();
}

}  // namespace jagged

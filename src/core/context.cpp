#include <utility>

#include "kernels/cpu/kernels.h"
#include "kernels/reference/kernels.h"
#include "src/core/access.h"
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

// Plain pointers, which still work in destructors that run after the thread's own objects are gone.
thread_local ContextScope* innermost_scope = nullptr;
thread_local Context::Impl* own_context = nullptr;

struct OwnContextCleanup {
  ~OwnContextCleanup() { delete std::exchange(own_context, nullptr); }
};

}  // namespace

Context::Impl::Impl(const ContextOptions& options)
    : backend(options.kernels == Kernels::reference ? kernels::reference::kBackend
                                                    : kernels::cpu::kBackend),
      memory(std::make_shared<Memory>(options.allocator)),
      workers(checked_threads(options.threads), options.parallel_for) {}

Context::Impl::~Impl() { memory->stop_caching(); }

Context::Impl& current_context() {
  if (innermost_scope != nullptr) return detail::Access::context(*innermost_scope);
  if (own_context == nullptr) {
    thread_local const OwnContextCleanup cleanup;
    own_context = new Context::Impl(ContextOptions{});
  }
  return *own_context;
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

void release_memory() { current_context().memory->release_cache(); }

ContextScope::ContextScope(Context& context) : context_(context.impl_), outer_(innermost_scope) {
  std::thread::id user;
  const std::thread::id self = std::this_thread::get_id();
  if (!context_->user.compare_exchange_strong(user, self) && user != self) {
    fail("ContextScope", "another thread is using this context; give each thread its own");
  }
  ++context_->scopes;
  innermost_scope = this;
}

ContextScope::~ContextScope() {
  // Scopes may end in any order, as they do in coroutines.
  ContextScope** link = &innermost_scope;
  while (*link != nullptr && *link != this) link = &(*link)->outer_;
  if (*link == this) *link = outer_;
  if (--context_->scopes == 0) context_->user = std::thread::id();
}

}  // namespace jagged

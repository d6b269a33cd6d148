#include <utility>

#include "jagged/detail/interrupts.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/runtime/fail.h"
#include "src/core/tensor/access.h"

namespace jagged {
namespace {

constexpr int kMaxThreads = 1024;

std::atomic<int> default_threads = 1;

int checked_threads(std::string_view operation, int threads) {
  if (threads < 1 || threads > kMaxThreads) {
    fail(operation, "threads = {} is not between 1 and {}", threads, kMaxThreads);
  }
  return threads;
}

// Plain pointers, which still work in destructors that run after the thread's own objects are gone.
thread_local ContextScope* innermost_scope = nullptr;
thread_local Context::Impl* own_context = nullptr;

struct OwnContextCleanup {
  ~OwnContextCleanup() { delete std::exchange(own_context, nullptr); }
};

std::unique_ptr<Stream> stream_for(const ContextOptions& options) {
  if (!options.device.is_cuda()) {
    if (options.stream != nullptr) fail("Context", "a stream needs a GPU; set device too");
    if (options.kernels == Kernels::hopper) {
      fail("Context", "the hopper kernels need a GPU; set device too");
    }
    return nullptr;
  }
  if (options.kernels == Kernels::reference) {
    fail("Context", "the reference kernels run on the CPU, not on {}", options.device);
  }
  return naming_resource_errors("Context", [&] { return open_stream(options); });
}

std::shared_ptr<Memory> host_memory(const std::shared_ptr<Allocator>& allocator) {
  return std::make_shared<Memory>(allocator,
                                  allocator ? Memory::Caching::none : Memory::Caching::bounded);
}

}  // namespace

Context::Impl::Impl(const ContextOptions& options)
    : device(options.device),
      stream(stream_for(options)),
      host_kernels(options.kernels),
      memory(stream ? stream->memory() : host_memory(options.allocator)),
      thread_pool(stream ? 1 : checked_threads("Context", options.threads),
                  stream ? nullptr : options.parallel_for) {
  if (stream) {
    companions.try_emplace(Device::cpu().index(),
                           ContextOptions{options.threads, options.parallel_for});
  }
}

Context::Impl::~Impl() { memory->stop_caching(); }

void Context::Impl::synchronize() {
  if (stream) naming_resource_errors("synchronize", [&] { stream->synchronize("synchronize"); });
}

void Context::Impl::release_memory() {
  if (!stream) return memory->release_cache();
  naming_resource_errors("release_memory", [&] { stream->release_memory(); });
  companions.at(Device::cpu().index()).release_memory();
}

Context::Impl& current_context(Device device) {
  for (const ContextScope* scope = innermost_scope; scope != nullptr;
       scope = detail::Access::outer(*scope)) {
    Context::Impl& context = detail::Access::context(*scope);
    if (context.device == device) return context;
    if (!device.is_cuda()) return context.companions.at(device.index());
  }
  if (own_context == nullptr) {
    thread_local const OwnContextCleanup cleanup;
    own_context = new Context::Impl(ContextOptions{});
  }
  // Not in a signal's handler: the kernel that it interrupts has planned for the old number.
  if (!Uninterruptible::is_active()) own_context->thread_pool.use_common_pool(get_num_threads());
  if (!device.is_cuda()) return *own_context;
  return own_context->companions.try_emplace(device.index(), ContextOptions{.device = device})
      .first->second;
}

void set_num_threads(int threads) { default_threads = checked_threads("set_num_threads", threads); }

int get_num_threads() { return default_threads.load(std::memory_order_relaxed); }

void detail::set_interrupt_check(void (*check)()) { interrupt_check = check; }

Device current_device() {
  return innermost_scope != nullptr ? detail::Access::context(*innermost_scope).device
                                    : Device::cpu();
}

Context::Context(const ContextOptions& options) : impl_(std::make_shared<Impl>(options)) {}

Context::~Context() = default;

int Context::threads() const {
  return (impl_->stream ? impl_->companions.at(Device::cpu().index()) : *impl_).threads();
}

Device Context::device() const { return impl_->device; }

Counters Context::counters() const {
  Counters counters = impl_->memory->counters();
  counters.kernel_launches = impl_->kernel_launches;
  if (impl_->stream) {
    counters.synchronizations = impl_->stream->synchronizations;
    counters.transfers = impl_->stream->transfers;
  }
  return counters;
}

void Context::reset_counters() {
  impl_->memory->reset_counters();
  impl_->kernel_launches = 0;
  if (impl_->stream) impl_->stream->synchronizations = impl_->stream->transfers = 0;
}

void Context::synchronize() { impl_->synchronize(); }

void Context::release_memory() { impl_->release_memory(); }

void synchronize(Device device) { current_context(device).synchronize(); }

void release_memory(Device device) { current_context(device).release_memory(); }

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

// What a capture computes is not there until its graph has run, and other calls would read it.
void refuse_graph_capture(Device device) {
  if (!device.is_cuda()) return;
  Stream& stream = *current_context(device).stream;
  stream.run("compile", [&] {
    if (stream.capture_cache() == nullptr) return;
    fail("compile",
         "constants cannot be made while a graph is being captured; call the program once before");
  });
}

}  // namespace jagged

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace jagged {

namespace detail {
struct Access;
}

// A source of tensor and scratch memory. Any thread may call it.
class Allocator {
 public:
  static constexpr size_t kAlignment = 64;

  virtual ~Allocator() = default;
  // Memory aligned to kAlignment. To refuse, return null or throw std::bad_alloc.
  virtual void* allocate(size_t bytes) = 0;
  virtual void deallocate(void* data, size_t bytes) noexcept = 0;
};

// Calls body(0) to body(count - 1), once each, on any threads, and returns when all have returned.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& body)>;

enum class Kernels : uint8_t {
  tuned,
  // Plain float64 code, far slower: the standard that the tuned kernels are tested against.
  reference,
};

struct ContextOptions {
  // 1 to 1024, counting the calling thread.
  int threads = 1;
  // The host's own thread pool. With it the context starts no threads.
  ParallelFor parallel_for = {};
  // Replaces the context's memory pool. Tensors keep it alive.
  std::shared_ptr<Allocator> allocator = {};
  Kernels kernels = Kernels::tuned;
};

struct Counters {
  int64_t kernel_launches = 0;
  // Requests for tensor or scratch memory that went to the system or to the caller's allocator.
  int64_t system_allocations = 0;
  // Tensor and scratch bytes in use: now, and at most since reset_counters().
  int64_t bytes_in_use = 0;
  int64_t peak_bytes_in_use = 0;
  // Freed memory that the pool keeps for reuse.
  int64_t bytes_cached = 0;
};

// The threads and memory that operations run with. One thread uses it at a time.
class Context {
 public:
  struct Impl;

  explicit Context(const ContextOptions& options = {});
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  int threads() const;
  Counters counters() const;
  void reset_counters();
  // Gives the pool's cached memory back to the system.
  void release_memory();

 private:
  friend class ContextScope;
  std::shared_ptr<Impl> impl_;
};

// Makes this thread's operations use `context` until the scope ends, which must be on the same
// thread. Throws if another thread has the context in scope. Outside every scope, a thread uses a
// single-threaded context of its own.
class ContextScope {
 public:
  explicit ContextScope(Context& context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  friend struct detail::Access;
  std::shared_ptr<Context::Impl> context_;
  ContextScope* outer_;
};

// release_memory() of the context that this thread is using, which may be its own.
void release_memory();

}  // namespace jagged

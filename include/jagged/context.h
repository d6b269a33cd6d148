#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>

#include "jagged/device.h"

namespace jagged {
#pragma GCC visibility push(default)

namespace detail {
struct Access;
}

// A source of tensor and scratch memory. Any thread may call it. On a GPU it works in the order of
// the context's stream, as cudaMallocAsync does: that stream may still be using what it gets back.
// Graphs do not use it.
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
  // As `tuned`, with wgmma in attention. For sm_90 alone; check them with `make gpu-check` first.
  hopper,
};

struct ContextOptions {
  // 1 to 1024, counting the calling thread.
  int threads = 1;
  // The host's own thread pool. With it the context starts no threads.
  ParallelFor parallel_for = {};
  // Replaces the context's memory pool. Tensors keep it alive.
  std::shared_ptr<Allocator> allocator = {};
  Kernels kernels = Kernels::tuned;
  // On a GPU, the allocator and the counters are that device's; the threads serve CPU tensors.
  Device device = {};
  // The GPU's work goes here. It stays the caller's, and must outlive the context.
  CudaStream stream = nullptr;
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
  // Times that the host waited for the GPU.
  int64_t synchronizations = 0;
  // Copies between devices: of tensors, and of a Ragged's lists.
  int64_t transfers = 0;
};

// The threads, stream and memory that operations run with. One thread uses it at a time.
class Context {
 public:
  struct [[gnu::visibility("hidden")]] Impl;

  explicit Context(const ContextOptions& options = {});
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  int threads() const;
  Device device() const;
  // Waits for the stream, and throws if its kernels met bad data, such as an offset.
  void synchronize();
  Counters counters() const;
  void reset_counters();
  // Gives the pool's cached memory back to the system.
  void release_memory();

  // Times each operation from now on, and forgets those timed before. The latest 100,000 are kept.
  void start_profile();
  void stop_profile();
  // As a Chrome trace, which Perfetto opens. It waits for the GPU to reach what was timed.
  void write_profile(const std::filesystem::path& path) const;

 private:
  friend class ContextScope;
  std::shared_ptr<Impl> impl_;
};

// Makes this thread's operations use `context` until the scope ends, which must be on the same
// thread. Throws if another thread has the context in scope. An operation takes the innermost
// context for its inputs' device, or else the thread's own, which is on the default stream.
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

// The threads of operations outside any scope, from 1 to 1024, counting the calling one. It starts
// at 1, and holds for the whole process, whose threads then share one pool.
void set_num_threads(int threads);
int get_num_threads();

// The device of this thread's innermost scope, on which factories allocate; outside any, the CPU.
Device current_device();

// As in Context, for the context that this thread uses on `device`, which may be its own.
void synchronize(Device device = current_device());
void release_memory(Device device = current_device());

#pragma GCC visibility pop
}  // namespace jagged

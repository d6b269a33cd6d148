#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "jagged/context.h"
#include "jagged/tensor.h"
#include "kernels/interface/resources.h"
#include "src/core/runtime/device_cache.h"
#include "src/core/runtime/memory.h"

// All that the core asks of CUDA. src/cuda provides it, also in a build without CUDA.
namespace jagged {

// When a GPU reaches a point in a stream's work.
class Timestamp {
 public:
  virtual ~Timestamp() = default;
  // Waits for both.
  virtual double microseconds_since(const Timestamp& earlier) const = 0;
};

// A context's side on a GPU.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual const kernels::Gpu& gpu() const = 0;
  virtual const std::shared_ptr<Memory>& memory() const = 0;

  // Runs `body` as one operation, whose name must be a literal. It may nest.
  virtual void run(std::string_view operation, const std::function<void()>& body) = 0;
  // Waits, and throws the first fault in work that it waited for. Like all waiting, a capture
  // refuses it.
  virtual void synchronize(std::string_view operation) = 0;
  // Without waiting: throws one that its own kernels have reported by now.
  virtual void throw_known_fault() = 0;
  virtual void release_memory() = 0;

  // What `body` puts on the stream, as a CUDA graph. Launch it inside `run`.
  virtual std::function<void()> capture(const std::function<void()>& body) = 0;

  // The rest is for use inside `run`.

  // Each comes before the launch, and orders it after other streams' work on the tensor.
  virtual void will_read(const Tensor& x) = 0;
  virtual void will_write(const Tensor& x) = 0;
  virtual Allocation allocate(int64_t bytes) = 0;
  // For a Ragged. In a capture, its offsets are invalid until the graph has run.
  virtual Allocation allocate_list(int64_t bytes) = 0;
  virtual Memory& scratch() = 0;

  // The tensors are contiguous. After `upload` the source is free at once; after `download` the
  // destination is ready at the next `synchronize`.
  virtual void upload(std::span<const std::byte> source, const Tensor& destination) = 0;
  virtual void download(const Tensor& source, void* destination) = 0;
  virtual void copy_from_peer(const Tensor& source, const Tensor& destination) = 0;

  // What the graph that is being captured has uploaded and planned; null outside a capture.
  virtual DeviceCache* capture_cache() = 0;
  // Null in a capture.
  virtual std::unique_ptr<Timestamp> timestamp() = 0;

  std::atomic<int64_t> synchronizations = 0;
  std::atomic<int64_t> transfers = 0;
};

std::unique_ptr<Stream> open_stream(const ContextOptions& options);

// Waits for all of that GPU's streams.
void wait_for_gpu(int index);

// Calls `body` with that GPU as CUDA's current one.
void on_gpu(int index, const std::function<void()>& body);

// Calls `body` within an NVTX range, which Nsight shows.
void in_nvtx_range(std::string_view name, const std::function<void()>& body);

struct GpuCount {
  int count = 0;
  // If there are none.
  std::string reason;
};
GpuCount count_gpus();

// The device that `address` lies on. Memory that every device can reach counts as being on
// `claimed`.
Device device_of_address(const void* address, Device claimed);

// The storage of a tensor over the caller's GPU memory. It drops `owner` when no stream needs it.
std::shared_ptr<const void> track_gpu_memory(const std::shared_ptr<const void>& owner);

}  // namespace jagged

// The end of a loan, when the borrower's stream may be gone.

#include "src/cuda/lending.h"

#include <map>
#include <mutex>

#include "src/core/stream.h"
#include "src/core/tensor_impl.h"
#include "src/cuda/runtime.h"
#include "src/cuda/storage.h"

namespace jagged {
namespace cuda {
namespace {

struct Tenures {
  struct Tenure {
    int64_t id = 0;
    int64_t contexts = 0;
  };

  // The default stream always exists.
  int64_t id_of(cudaStream_t stream) const {
    if (stream == nullptr) return -1;
    const auto found = by_stream.find(stream);
    return found != by_stream.end() ? found->second.id : 0;
  }

  std::mutex mutex;
  std::map<cudaStream_t, Tenure> by_stream;
  int64_t last_id = 0;
};

Tenures& the_tenures() {
  // Never destroyed, since contexts in static storage may die after it would be.
  static auto* const tenures = new Tenures;
  return *tenures;
}

// False if the stream cannot be used. It runs none of the caller's code, and so may hold the lock.
bool mark_use(const Tensor& x, cudaStream_t stream, int64_t tenure) {
  Tenures& tenures = the_tenures();
  const std::lock_guard lock(tenures.mutex);
  if (tenure == 0 || tenures.id_of(stream) != tenure) return false;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaError_t error = cudaStreamIsCapturing(stream, &status);
  ignore(error);
  if (error != cudaSuccess || status != cudaStreamCaptureStatusNone) return false;

  const auto storage = std::static_pointer_cast<const Storage>(detail::Access::impl(x).storage);
  if (!storage) return true;
  Timeline timeline(stream);
  for (const SharedMark& mark : storage->conflicts(x.is_writable(), timeline.id())) {
    timeline.wait_for(*mark);
  }
  const std::shared_ptr<Mark> end = timeline.reserve();
  check(timeline.record(*end), "record an event");
  storage->note(x.is_writable(), end);
  return true;
}

}  // namespace

Tenancy::Tenancy(cudaStream_t stream) : stream_(stream) {
  Tenures& tenures = the_tenures();
  const std::lock_guard lock(tenures.mutex);
  Tenures::Tenure& tenure = tenures.by_stream[stream];
  if (tenure.contexts++ == 0) tenure.id = ++tenures.last_id;
}

Tenancy::~Tenancy() {
  Tenures& tenures = the_tenures();
  const std::lock_guard lock(tenures.mutex);
  const auto found = tenures.by_stream.find(stream_);
  if (--found->second.contexts == 0) tenures.by_stream.erase(found);
}

}  // namespace cuda

int64_t tenure_of(CudaStream stream) {
  cuda::Tenures& tenures = cuda::the_tenures();
  const std::lock_guard lock(tenures.mutex);
  return tenures.id_of(stream);
}

void await_borrower(const Tensor& x, CudaStream stream, int64_t tenure) {
  const cuda::DeviceScope scope(x.device().index());
  if (cuda::mark_use(x, stream, tenure)) return;
  // Freeing waits for the device, and unlike cudaDeviceSynchronize it ends no thread's capture.
  const std::shared_ptr<Allocator> allocator = cuda::device_allocator(x.device().index());
  void* block = allocator->allocate(1);
  if (block == nullptr) return cuda::check(cudaDeviceSynchronize(), "wait for the GPU");
  allocator->deallocate(block, 1);
}

}  // namespace jagged

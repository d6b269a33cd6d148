#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "emulated/algorithm.h"
#include "emulated/instructions.h"
#include "tests/emulator/device/scheduler.h"
#include "tests/emulator/device/shared_memory.h"
#include "tests/emulator/pages.h"
#include "tests/emulator/runtime/call.h"
#include "tests/emulator/runtime/devices.h"
#include "tests/emulator/runtime/memory.h"
#include "tests/emulator/runtime/streams.h"

namespace jagged::emulator {
namespace {

constexpr int kUnpreparedSharedBytes = 48 * 1024;

// How much shared memory the kernel may have on the current device.
int& shared_limit(AnyFunction kernel) {
  auto& limits = global<std::map<std::pair<uintptr_t, int>, int>>();
  const std::pair key(reinterpret_cast<uintptr_t>(kernel), current_device());
  return limits.try_emplace(key, kUnpreparedSharedBytes).first->second;
}

}  // namespace

cudaError_t enqueue_on_current_device(cudaStream_t stream, Work work) {
  stream = find_stream(stream);
  if (stream == nullptr || stream->device != current_device())
    return cudaErrorInvalidResourceHandle;
  return enqueue(stream, [device = stream->device, work = std::move(work)] {
    expose_device_memory(device);
    work();
  });
}

cudaError_t prepare_kernel(AnyFunction kernel, int threads, int shared_bytes,
                           int* resident_blocks) {
  return fallible_call([&] {
    if (threads < 1 || shared_bytes < 0 || shared_bytes > kMaxSharedBytes) {
      return cudaErrorInvalidValue;
    }
    shared_limit(kernel) = shared_bytes;
    *resident_blocks = threads <= kMaxThreads ? kResidentBlocks : 0;
    return cudaSuccess;
  });
}

cudaError_t launch_kernel(const Kernel& kernel, const Grid& grid, cudaStream_t stream,
                          const void* parameter) {
  return fallible_call([&] {
    if (grid.blocks < 1 || grid.threads < 1 || grid.threads > kMaxThreads) {
      return cudaErrorInvalidConfiguration;
    }
    if (grid.shared_bytes < 0 || grid.shared_bytes > shared_limit(kernel.function)) {
      return cudaErrorInvalidValue;
    }
    const auto* first = static_cast<const char*>(parameter);
    std::vector copy(first, first + kernel.parameter_bytes);
    return enqueue_on_current_device(stream, [kernel, grid, copy = std::move(copy)] {
      if (const auto fault = run_grid(kernel, grid, copy.data())) report_fault(*fault);
    });
  });
}

cudaError_t enqueue_algorithm(void* storage, size_t& bytes, size_t data_bytes, cudaStream_t stream,
                              std::function<void()> work) {
  // CUB takes the thread's last error for its own, whoever caused it.
  if (const cudaError_t pending = cudaGetLastError()) return pending;
  return fallible_call([&] {
    // Odd, as CUB's sizes are, so that what a caller puts after the storage needs aligning.
    const size_t needed = data_bytes + 255;
    if (storage == nullptr) {
      bytes = needed;
      return cudaSuccess;
    }
    if (bytes < needed || classify(storage, bytes) != Memory::device) return cudaErrorInvalidValue;
    return enqueue_on_current_device(stream, [storage, bytes, work = std::move(work)] {
      std::memset(storage, kNanByte, bytes);
      work();
      std::memset(storage, kNanByte, bytes);
    });
  });
}

}  // namespace jagged::emulator

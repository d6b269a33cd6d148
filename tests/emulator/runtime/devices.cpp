#include "tests/emulator/runtime/devices.h"

#include "tests/emulator/device/shared_memory.h"
#include "tests/emulator/runtime/call.h"

using namespace jagged::emulator;

namespace {

struct Chip {
  int major;
  int minor;
  int shared_kib;
};
// An H100 and an A10.
constexpr Chip kChips[kDevices] = {{9, 0, 228}, {8, 6, 100}};

thread_local int thread_device = 0;

bool exists(int device) { return device >= 0 && device < kDevices; }

}  // namespace

int jagged::emulator::current_device() { return thread_device; }

cudaError_t cudaGetDeviceCount(int* count) {
  return fallible_call([&] {
    *count = kDevices;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return reliable_call([&] {
    *device = thread_device;
    return cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return reliable_call([&] {
    if (!exists(device)) return cudaErrorInvalidDevice;
    thread_device = device;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int device) {
  return fallible_call([&] {
    if (!exists(device)) return cudaErrorInvalidDevice;
    const Chip& chip = kChips[device];
    switch (attr) {
      case cudaDevAttrMultiProcessorCount: *value = kMultiprocessors; break;
      case cudaDevAttrComputeCapabilityMajor: *value = chip.major; break;
      case cudaDevAttrComputeCapabilityMinor: *value = chip.minor; break;
      case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *value = chip.shared_kib << 10; break;
      case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = kMaxSharedBytes; break;
      default: return cudaErrorNotSupported;
    }
    return cudaSuccess;
  });
}

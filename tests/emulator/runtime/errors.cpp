#include <cuda_runtime_api.h>

namespace {

struct Description {
  const char* name;
  const char* text;
};

// The errors that the emulator returns.
Description describe(cudaError_t error) {
#define JAGGED_DESCRIBE(code, text) \
  case code: return { #code, text   \
    }
  switch (error) {
    JAGGED_DESCRIBE(cudaSuccess, "no error");
    JAGGED_DESCRIBE(cudaErrorInvalidValue, "invalid argument");
    JAGGED_DESCRIBE(cudaErrorMemoryAllocation, "out of memory");
    JAGGED_DESCRIBE(cudaErrorInvalidConfiguration, "invalid configuration argument");
    JAGGED_DESCRIBE(cudaErrorInvalidDevice, "invalid device ordinal");
    JAGGED_DESCRIBE(cudaErrorInvalidResourceHandle, "invalid resource handle");
    JAGGED_DESCRIBE(cudaErrorIllegalState, "the operation is not possible in this state");
    JAGGED_DESCRIBE(cudaErrorNotReady, "device not ready");
    JAGGED_DESCRIBE(cudaErrorLaunchFailure, "unspecified launch failure");
    JAGGED_DESCRIBE(cudaErrorNotPermitted, "operation not permitted");
    JAGGED_DESCRIBE(cudaErrorNotSupported, "the emulator does not support this operation");
    JAGGED_DESCRIBE(cudaErrorStreamCaptureUnsupported, "operation not permitted during a capture");
    JAGGED_DESCRIBE(cudaErrorStreamCaptureInvalidated, "an earlier error invalidated the capture");
    JAGGED_DESCRIBE(cudaErrorStreamCaptureIsolation, "a capture depends on work outside it");
    JAGGED_DESCRIBE(cudaErrorStreamCaptureImplicit, "the null stream would wait for a capture");
    JAGGED_DESCRIBE(cudaErrorStreamCaptureWrongThread, "another thread began the capture");
    JAGGED_DESCRIBE(cudaErrorCapturedEvent, "the event was last recorded in a capture");
    JAGGED_DESCRIBE(cudaErrorUnknown, "unknown error");
    default: return {"unrecognized error code", "unrecognized error code"};
  }
#undef JAGGED_DESCRIBE
}

}  // namespace

const char* cudaGetErrorName(cudaError_t error) { return describe(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return describe(error).text; }

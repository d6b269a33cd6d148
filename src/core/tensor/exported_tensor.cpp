#include "jagged/detail/exported_tensor.h"

#include <exception>
#include <utility>

#include "jagged/context.h"
#include "jagged/error.h"
#include "jagged/streams.h"
#include "src/core/runtime/stream.h"
#include "src/core/tensor/watch.h"

namespace jagged::detail {
namespace {

void record_use(const Tensor& x, CudaStream stream) {
  const auto record = x.is_writable() ? record_write : record_read;
  if (stream == current_stream(x.device())) return record(x);
  Context context({.device = x.device(), .stream = stream});
  const ContextScope scope(context);
  record(x);
}

// Any stream but the default and the current one may be gone by now, and CUDA crashes on such a
// handle. Another thread may also be capturing it.
void end_use(const Tensor& x, CudaStream stream) {
  try {
    if (stream == nullptr || stream == current_stream(x.device())) return record_use(x, stream);
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
    // A capture can put the stream out of use.
  }
  wait_for_gpu(x.device().index());
}

}  // namespace

ExportedTensor::ExportedTensor(Tensor tensor, std::optional<CudaStream> stream)
    : tensor_(std::move(tensor)), stream_(tensor_.device().is_cuda() ? stream : std::nullopt) {
  // First, so that the borrower's stream also waits for a copy that this causes.
  note_exposure(tensor_);
  if (stream_) record_use(tensor_, *stream_);
  note_export_begun(tensor_);
}

ExportedTensor::~ExportedTensor() {
  try {
    note_export_ended(tensor_);
    if (stream_) end_use(tensor_, *stream_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The device has failed or the process is ending, and either way nothing will run on it.
  }
}

void throw_known_fault(Device device) {
  if (device.is_cuda()) current_context(device).stream->throw_known_fault();
}

void with_current_gpu(Device device, const std::function<void()>& body) {
  on_gpu(device.index(), body);
}

}  // namespace jagged::detail

#include "jagged/detail/loan.h"

#include <exception>
#include <utility>

#include "jagged/context.h"
#include "jagged/streams.h"
#include "src/core/stream.h"

namespace jagged::detail {
namespace {

void record_use(const Tensor& x) { x.is_writable() ? record_write(x) : record_read(x); }

}  // namespace

Loan::Loan(Tensor tensor, std::optional<CudaStream> stream)
    : tensor_(std::move(tensor)), stream_(tensor_.device().is_cuda() ? stream : std::nullopt) {
  if (!stream_) return;
  tenure_ = tenure_of(*stream_);
  if (*stream_ == current_stream(tensor_.device())) {
    record_use(tensor_);
    return;
  }
  Context context({.device = tensor_.device(), .stream = *stream_});
  const ContextScope scope(context);
  record_use(tensor_);
}

Loan::~Loan() {
  if (!stream_) return;
  try {
    if (*stream_ == current_stream(tensor_.device()) && tenure_of(*stream_) == tenure_) {
      record_use(tensor_);
    } else {
      await_borrower(tensor_, *stream_, tenure_);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The device has failed or the process is ending, and either way nothing will run on it.
  }
}

void with_current_gpu(Device device, const std::function<void()>& body) {
  on_gpu(device.index(), body);
}

}  // namespace jagged::detail

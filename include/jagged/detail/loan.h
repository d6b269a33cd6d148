#pragma once

#include <exception>
#include <optional>
#include <utility>

#include "jagged/context.h"
#include "jagged/streams.h"
#include "jagged/tensor.h"

namespace jagged::detail {

// A tensor in another library's hands. On a GPU, that library's stream waits for ours when the loan
// begins, and when it ends the memory is not reused until that stream is done with it.
class Loan {
 public:
  // Without a stream, the borrower answers for the order itself.
  Loan(Tensor tensor, std::optional<CudaStream> stream)
      : tensor_(std::move(tensor)), stream_(stream) {
    record_use();
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  ~Loan() {
    try {
      record_use();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The device has failed or the process is ending, and either way nothing will run on it.
    }
  }

 private:
  void record_use() const {
    if (!stream_ || !tensor_.device().is_cuda()) return;
    const auto record = tensor_.is_writable() ? record_write : record_read;
    if (*stream_ == current_stream(tensor_.device())) return record(tensor_);
    Context context({.device = tensor_.device(), .stream = *stream_});
    const ContextScope scope(context);
    record(tensor_);
  }

  Tensor tensor_;
  std::optional<CudaStream> stream_;
};

}  // namespace jagged::detail

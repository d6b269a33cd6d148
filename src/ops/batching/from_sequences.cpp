#include <algorithm>

#include "jagged/factories.h"
#include "kernels/interface/copy.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/runtime/fail.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/gradient.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

Types concatenate_type(const Call& call) {
  if (call.inputs.empty()) {
    fail(call.name, "an empty list has no dtype or shape; use JaggedTensor(values, Ragged())");
  }
  const Tensor& first = call.tensor(0);
  SymInt tokens = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Tensor& sequence = call.tensor(i);
    if (sequence.dim() == 0) fail(call.name, "sequence {} is {}, which has no length", i, sequence);
    if (sequence.dtype() != first.dtype() ||
        !std::ranges::equal(std::span(sequence.sizes()).subspan(1),
                            std::span(first.sizes()).subspan(1))) {
      fail(call.name, "sequence {} is {} but sequence 0 is {}; only the first size may differ", i,
           sequence, first);
    }
    tokens = tokens + sequence.size(0);
  }
  return {TensorType{first.dtype(), with_size(first.sizes(), 0, tokens)}};
}

void launch_concatenate(const Call& call, const Values& results, Context::Impl& context) {
  kernels::Strided part = strided(std::get<Tensor>(results[0]));
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const kernels::Strided sequence = strided(call.tensor(i));
    if (sequence.numel() == 0) continue;
    part.sizes[0] = sequence.sizes[0];
    context.launch(kernels::CopyArgs{sequence, part});
    part.data = part.at(part.numel());
  }
}

void concatenate_gradient(Backward& backward) { share_gradient_along(backward, 0); }

}  // namespace

constexpr Op kConcatenate = {
    .name = "from_sequences",
    .inputs = {in::tensor("sequences").repeated()},
    .effects = Effects::none,
    .shape_rule = concatenate_type,
    .launch = launch_concatenate,
    .gradient = concatenate_gradient,
};

JaggedTensor from_sequences(const std::vector<Tensor>& sequences) {
  const auto values = apply<Tensor>(kConcatenate, Values(sequences.begin(), sequences.end()));
  Shape lengths(sequences.size());
  std::ranges::transform(sequences, lengths.begin(),
                         [](const Tensor& sequence) { return sequence.size(0); });
  return {values, Ragged::from_lengths(lengths)};
}

}  // namespace jagged

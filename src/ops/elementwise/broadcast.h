#pragma once

#include "kernels/interface/elementwise/elementwise.h"
#include "src/ir/op.h"

// How the tensors among a call's inputs broadcast together. Other inputs are passed over.
namespace jagged {

// The type of the result, which has the sequences of the first JaggedTensor if there is one.
Type broadcast_type(const Call& call, DType dtype);

// Within a launch: x, a Tensor or JaggedTensor, broadcast to the sizes of the result's values. Only
// its `rows` and, for a dense x with an entry per sequence, its `sequence_stride` are set.
kernels::Tokens broadcast_view(const Value& x, const kernels::Strided& result);

// Makes the arrays step through a jagged result's sequences, where they have to.
void follow_sequences(const Call& call, const Value& value, kernels::ElementwiseArgs& args);

}  // namespace jagged

#pragma once

#include "jagged/linear.h"
#include "kernels/interface/linear/matmul.h"
#include "src/ir/op.h"
#include "src/ops/gradient.h"

// What the forms of `linear` share. Each has these first inputs, and the attribute "activation".
namespace jagged::projection {

enum : uint8_t { kX, kWeight, kBias };

inline Attribute activation_attribute(Activation activation) {
  return {"activation", Choice::of(activation, {"none", "relu", "gelu", "gelu_tanh", "silu"})};
}

void check_weight(std::string_view operation, const Value& weight);
// For a weight [outputs, inputs].
Types result_type(const Call& call, const SymInt& outputs, const SymInt& inputs);
kernels::Epilogue epilogue_of(const Call& call);
// The gradient of x times the weight, plus the bias.
Array gradient_before_activation(const Backward& backward, const Op& op);

}  // namespace jagged::projection

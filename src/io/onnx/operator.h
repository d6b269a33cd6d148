#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "jagged/scalar.h"
#include "src/core/tensor/shape.h"
#include "src/io/onnx/datum.h"
#include "src/io/onnx/flat_model.h"

namespace jagged::onnx {

using Data = std::vector<Datum>;

// One use of an operator.
class NodeCall {
 public:
  // Ends a call on constants whose result is too large to compute while tracing.
  struct TooLarge {};

  NodeCall(const Step& step, std::vector<std::optional<Datum>> inputs, const Target& target,
           bool is_folded)
      : step(step), target(target), inputs_(std::move(inputs)), is_folded_(is_folded) {}

  size_t input_count() const { return inputs_.size(); }
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input]; }
  bool wants(size_t output) const {
    return output < step.outputs.size() && step.outputs[output] != kAbsentValue;
  }
  Device device() const { return is_folded_ ? Device::cpu() : target.device; }

  // These throw if the input is missing, or if it depends on data where it must not.
  const Datum& datum(size_t input) const;
  Tensor tensor(size_t input) const { return datum(input).on(device()); }
  Shape entries(size_t input) const;
  SymInt entry(size_t input) const;
  Dims integers(size_t input) const;

  bool has(std::string_view attribute) const { return step.attributes.contains(attribute); }
  int64_t integer(std::string_view attribute, int64_t otherwise = 0) const;
  double real(std::string_view attribute, double otherwise) const;
  std::string text(std::string_view attribute, std::string_view otherwise) const;
  // What later opsets take as an input, and earlier ones as an attribute.
  std::optional<Dims> integers(size_t input, std::string_view attribute) const;

  // From 0, in a tensor of that rank.
  int64_t axis(int64_t given, int64_t rank) const;
  Dims axes(const Dims& given, int64_t rank) const;
  // Before making a result that may be much larger than the inputs.
  void will_make(const Shape& sizes) const;

  [[noreturn]] void refuse(const std::string& problem) const;

  const Step& step;
  const Target& target;

 private:
  std::vector<std::optional<Datum>> inputs_;
  bool is_folded_;
};

struct Operator {
  // Which inputs' elements it only moves, so that they may be sizes.
  enum class Moves : uint8_t { none, first, all };

  std::string_view name;
  Data (*run)(const NodeCall&) = nullptr;
  // Those that it reads or that change nothing, with spaces between. Any other is refused.
  std::string_view attributes = {};
  Moves moves = Moves::none;
  // One element of an elementwise result, where the operands are sizes. Nothing if that is unknown.
  std::optional<SymInt> (*on_sizes)(const Shape& operands) = nullptr;
  bool gives_bool = false;
};

std::span<const Operator> elementwise_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> layer_operators();

// Null if there is none.
const Operator* find_operator(std::string_view name);

// What the operators share.

// int32 for a dtype that is only for storage.
Tensor computable(const Tensor& x);
// As ONNX casts: an integer that does not fit wraps around.
Tensor cast(const Tensor& x, DType dtype);
// Where floats of two dtypes meet, the narrower one, which is the model's.
DType meeting_dtype(DType a, DType b);
// 0, 1, ... along dimension `dim` of `rank`.
Tensor indices_along(const SymInt& size, int64_t dim, int64_t rank, Device device);
// A negative index counts from the end.
Tensor from_start(const Tensor& indices, const SymInt& size);
// `permute`, which records nothing if nothing moves.
Tensor reordered(const Tensor& x, const Dims& order);

Data einsum(const NodeCall& call);
Data attention(const NodeCall& call);
Data rotary_embedding(const NodeCall& call);

}  // namespace jagged::onnx

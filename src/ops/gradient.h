#pragma once

#include <functional>
#include <vector>

#include "jagged/batching.h"
#include "jagged/copy.h"
#include "jagged/factories.h"
#include "jagged/reductions.h"
#include "jagged/views.h"
#include "src/ir/op.h"
#include "src/ops/array.h"

// What gradient rules are given, and what they share. A rule runs once, while tracing. Whatever it
// reads of the call is saved by the forward trace, so it takes sizes rather than tensors if it can.
namespace jagged {

// One recorded call on the backward pass. A batch's gradient has its nested int, and holes of its
// own.
class Backward {
 public:
  // `cotangents` has the gradient of each result, or nothing where that is zero.
  Backward(const Op& op, const Call& call, Values results, Values cotangents,
           std::vector<bool> wanted)
      : call(call),
        results(std::move(results)),
        op_(op),
        cotangents_(std::move(cotangents)),
        wanted_(std::move(wanted)),
        gradients_(call.inputs.size()) {}

  Array input(size_t index) const { return Array(call.inputs[index]); }
  Array result(size_t index = 0) const { return Array(results[index]); }
  bool has_cotangent(size_t index) const { return cotangents_[index].index() != 0; }
  // Zeros where there is none.
  Array cotangent(size_t index = 0) const;
  bool wants(size_t index) const { return wanted_[index]; }

  // Sets an input's gradient, summed over what the call broadcast and in the input's dtype.
  void give(size_t index, const Array& gradient);
  // The same, but it computes nothing for an input that needs no gradient.
  void give(size_t index, const std::function<Array()>& gradient) {
    if (wants(index)) give(index, gradient());
  }
  // The same call with other first inputs.
  Values again(std::initializer_list<Array> first) const;

  const Values& gradients() const { return gradients_; }

  const Call call;
  const Values results;
  // Whether the gradient is wanted for the first input itself. Its holes then have none to lose.
  bool reads_source = false;

 private:
  const Op& op_;
  Values cotangents_;
  std::vector<bool> wanted_;
  Values gradients_;
};

// The rule of an operation whose results do not change with its inputs' values.
void no_gradient(Backward& backward);
// The rule of a copy, a conversion or a broadcast.
void pass_gradient(Backward& backward);
// The rule of a view of some elements of the first input, as its first result.
void part_gradient(Backward& backward);
// For inputs that follow each other along `dim` of the result.
void share_gradient_along(Backward& backward, int64_t dim);

// A batch's gradient, given that of its values. The holes of a view may be tokens of what it views,
// and their gradient would be lost, so a call in which they have one is an error.
JaggedTensor gradient_of_tokens(const Tensor& of_values, const Ragged& ragged, int64_t ragged_dim);

// Throws unless `found` is a tensor or batch of the type and on the device of `expected`.
void check_same_type(std::string_view operation, std::string_view what, const Value& found,
                     const Array& expected);
void check_cotangent(size_t index, const Value& cotangent, const Array& result);

// x, broadcast to the shape of `like`, of which it reads only that.
Array broadcast_like(const Array& x, const Array& like);
// A read-only view of one zero, in the shape and dtype of `like`.
Array zeros_as(const Array& like);

}  // namespace jagged

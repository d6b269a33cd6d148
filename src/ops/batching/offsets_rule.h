#pragma once

#include <optional>

#include "kernels/interface/offsets_rules.h"
#include "src/ir/op.h"

// Building a Ragged by a formula of kernels/interface/offsets_rules.h, on the device that its lists
// are on.
namespace jagged {

struct OffsetsRule {
  kernels::AnyOffsetsRule formula;
  int64_t count = 0;
  Device device = {};
  kernels::LengthHints hints = {};
  // What the rule itself makes sure of.
  int64_t length_bound = kernels::kMaxElements;
  int64_t token_bound = kernels::kMaxElements;
  // Whether to ignore the rule's starts.
  bool packed = false;
  // A Ragged whose lengths the rule keeps, and whose nested int the result therefore shares.
  std::optional<Ragged> same_lengths = {};
};

// The rule reads only the call's inputs. On the host a fault throws at once.
Ragged build_ragged(const Call& call, const OffsetsRule& rule);

// Throws unless `list` is 1-D and int32 or int64. `what` names it in the message.
void check_indices(std::string_view operation, std::string_view what, const Tensor& list);

// An optional input that has passed check_indices.
kernels::IntegerList integer_list(const Value& list);

}  // namespace jagged

#pragma once

#include "tests/support/tensors.h"
#include "tests/table/record.h"

// Moving, cutting and comparing a record's arguments and results.
namespace jagged::test {

enum class Layout : uint8_t {
  packed,
  // Poisoned tokens follow the last sequence. Batches of equal lengths share a Ragged in these two.
  spare_tokens,
  // Each with its own holes and strides.
  scattered,
};

// Copies on the current device.
Items arranged(const Items& items, Layout layout, Random& random);

// What belongs to one sequence, as a batch of one.
Items sequence_of(const Items& items, int64_t sequence);

// Copies in which the floats of all other sequences are NaN.
Items with_others_poisoned(const Items& items, int64_t sequence);

// Items as a program takes and gives them: of each pair, one is there.
using Slots = std::vector<std::pair<std::optional<Tensor>, std::optional<JaggedTensor>>>;
Slots slots_of(const Items& items);
Items items_of(const Slots& slots);

DType dtype_of(const Item& item);
// Without holes, on the CPU. They share the item's memory if it is packed and there already.
Tensor elements_of(const Item& item);

// `tolerance` is as in Record.
testing::AssertionResult are_close(const Items& actual, const Items& expected, double tolerance);

}  // namespace jagged::test

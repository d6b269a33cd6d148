#pragma once

#include "tests/support/tensors.h"

namespace jagged::test {

struct Problem {
  JaggedTensor query;
  JaggedTensor key;
  JaggedTensor value;
  AttentionOptions options = {};

  AttentionResult run() const {
    return scaled_dot_product_attention_with_lse(query, key, value, options);
  }
  Problem only(int64_t i) const {
    return {slice(query, 0, i, i + 1), slice(key, 0, i, i + 1), slice(value, 0, i, i + 1), options};
  }
};

// Lengths fall on both sides of every tile, block and chunk, and of each choice of kernel.
Problem random_problem(Random& random);

// Runs it where it lies, and compares the output and the log-sum-exp with the CPU's reference.
void expect_matches_reference(const Problem& problem);

}  // namespace jagged::test

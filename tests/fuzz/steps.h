#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/support/tensors.h"

namespace jagged::test {

// A batch as a dense tensor for each sequence, which needs none of the jagged code.
using Dense = std::vector<Tensor>;

// One operation, written for both forms.
struct Step {
  std::string name;
  std::function<JaggedTensor(const JaggedTensor&)> on_batch;
  std::function<Dense(const Dense&)> on_dense;
};

// One that suits x's shape.
Step random_step(const JaggedTensor& x, Random& random);

}  // namespace jagged::test

// What a user's program does: it knows the public headers alone.

#include <jagged/jagged.h>

#include <iostream>
#include <vector>

int main() {
  jagged::Context context({.threads = 2});
  const jagged::ContextScope scope(context);
  const auto attend = jagged::compile([](const jagged::JaggedTensor& x) {
    return jagged::scaled_dot_product_attention(x - x, x, x, {.causal = true});
  });

  // Queries of zero weigh the keys alike, so each token gets the mean of those up to it.
  std::vector<float> floats = {2, 4, 7};
  const auto ragged = jagged::Ragged::from_lengths({2, 1});
  const jagged::JaggedTensor x(jagged::Tensor::borrow(floats, {3, 1, 1}), ragged);
  const jagged::JaggedTensor y = attend(x);
  if (y.values().to_vector<float>() != std::vector<float>{2, 3, 7}) {
    std::cerr << "wrong result: " << y << '\n';
    return 1;
  }

  // An exception must be caught by its type across a shared library's edge.
  try {
    jagged::Ragged::from_lengths({-1});
  } catch (const jagged::InvalidArgument&) {
    return 0;
  }
  return 1;
}

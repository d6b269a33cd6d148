#include "tests/fuzz/steps.h"

namespace jagged::test {
namespace {

using OnBatch = std::function<JaggedTensor(const JaggedTensor&)>;
using MaybeStep = std::optional<Step>;

Step on_each(std::string name, OnBatch on_batch, const std::function<Tensor(const Tensor&)>& each) {
  return {std::move(name), std::move(on_batch), [=](Dense all) {
            for (Tensor& sequence : all) sequence = each(sequence);
            return all;
          }};
}

// function(x, dim) for both forms, where a sequence lacks the batch's dimension.
template <class Function>
Step along(const std::string& name, int64_t dim, const Function& function) {
  return on_each(
      name + " along " + text(dim), [=](const JaggedTensor& x) { return function(x, dim); },
      [=](const Tensor& x) { return function(x, dim - 1); });
}

MaybeStep along_any_dimension(const JaggedTensor& batch, Random& random) {
  const int64_t dim = random.between(1, batch.dim() - 1);
  const int64_t a = random.between(-4, 3);
  const int64_t b = random.between(-3, 9);
  const int64_t shift = random.between(1, batch.dim() - 1) - dim;
  switch (random.between(0, 6)) {
    case 0:
      return along("slice " + text(a) + ":" + text(b), dim,
                   [=](const auto& x, int64_t at) { return slice(x, at, a, b); });
    case 1:
      return along("transpose by " + text(shift), dim,
                   [=](const auto& x, int64_t at) { return transpose(x, at, at + shift); });
    case 2: return along("softmax", dim, [](const auto& x, int64_t at) { return softmax(x, at); });
    case 3: return along("cumsum", dim, [](const auto& x, int64_t at) { return cumsum(x, at); });
    case 4:
      return along("cat", dim, [](const auto& x, int64_t at) {
        return cat(std::vector{x, -x}, at);
      });
    case 5:
      if (batch.dim() > 4) return {};
      return along("unsqueeze and expand", dim, [](const auto& x, int64_t at) {
        Shape sizes(x.dim() + 1, -1);
        sizes[at] = 2;
        return expand(unsqueeze(x, at), sizes);
      });
    default:
      if (dim != batch.ragged_dim()) return {};
      return on_each(
          "minus each sequence's maximum",
          [](const JaggedTensor& x) { return x - max(x, kRaggedDim, {.keepdim = true}); },
          [=](const Tensor& x) { return x - max(x, dim - 1, {.keepdim = true}); });
  }
}

MaybeStep along_features(const JaggedTensor& batch, Random& random) {
  const int64_t dim = random.between(1, batch.dim() - 1);
  if (dim == batch.ragged_dim() || batch.size(dim) == 0) return {};
  const int64_t index = random.between(0, batch.size(dim).value() - 1);
  switch (random.between(0, 4)) {
    case 0:
      return along("select", dim, [=](const auto& x, int64_t at) { return select(x, at, index); });
    case 1: return along("mean", dim, [](const auto& x, int64_t at) { return mean(x, at); });
    case 2:
      return along("every other", dim,
                   [](const auto& x, int64_t at) { return slice(x, at, 0, {}, 2); });
    case 3:
      return along("index_select", dim, [=](const auto& x, int64_t at) {
        return index_select(x, at, {index, 0, index});
      });
    default:
      if (dim + 1 == batch.dim() || dim + 1 == batch.ragged_dim()) return {};
      return along("flatten", dim,
                   [](const auto& x, int64_t at) { return flatten(x, at, at + 1); });
  }
}

// For [tokens, heads, size].
Tensor attend_densely(const Tensor& x) {
  const Tensor heads = transpose(tanh(x), 0, 1);
  return transpose(matmul(softmax(matmul(heads, transpose(heads, 1, 2)), 2), transpose(x, 0, 1)), 0,
                   1);
}

MaybeStep on_tokens(const JaggedTensor& batch, Random& random) {
  const bool has_features = batch.ragged_dim() < batch.dim() - 1;
  switch (random.between(0, 5)) {
    case 0:
      return along("arithmetic", 1, [](const auto& x, int64_t) { return tanh(x) * 2 + relu(x); });
    case 1: return along("contiguous", 1, [](const auto& x, int64_t) { return contiguous(x); });
    case 2: {
      if (!has_features) return {};
      const Floats weight = floats(Random(1).normal({3, batch.size(-1)}) * 0.3);
      const Shape sizes = {3, batch.size(-1)};
      const Tensor here = tensor(weight, sizes);
      return on_each(
          "linear", [=](const JaggedTensor& x) { return linear(x, here); },
          [=](const Tensor& x) { return linear(x, tensor(weight, sizes)); });
    }
    case 3: {
      if (batch.ragged_dim() != 1) return {};
      const Side side = random.one_in(2) ? Side::left : Side::right;
      return on_each(
          "padding and back",
          [=](const JaggedTensor& x) {
            return from_padded(to_padded(x, {.pad_value = NAN, .side = side}), x.ragged(), {side});
          },
          std::identity());
    }
    default:
      if (batch.dim() != 4 || batch.ragged_dim() != 1 || batch.size(2) == 0 || batch.size(3) == 0 ||
          batch.size(3) > 32) {
        return {};
      }
      return on_each(
          "attention",
          [](const JaggedTensor& x) {
            return scaled_dot_product_attention(tanh(x), tanh(x), x, {.scale = 1});
          },
          attend_densely);
  }
}

MaybeStep on_sequences(const JaggedTensor& batch, Random& random) {
  const int64_t count = batch.size(0).value();
  Ints chosen;
  OnBatch on_batch;
  if (const int64_t form = random.between(0, 2); form == 0) {
    const int64_t start = random.between(0, 1);
    const int64_t step = random.between(1, 2);
    for (int64_t i = start; i < count; i += step) chosen.push_back(i);
    on_batch = [=](const JaggedTensor& x) { return slice(x, 0, start, {}, step); };
  } else if (form == 1) {
    for (int64_t i = 0; i < 2 * count; ++i) chosen.push_back(i % count);
    on_batch = [](const JaggedTensor& x) { return cat({x, x}); };
  } else {
    for (int64_t i = 0; i < count; ++i) chosen.push_back(random.between(0, count - 1));
    on_batch = [=](const JaggedTensor& x) { return index_select(x, 0, chosen); };
  }
  return Step{"sequences " + testing::PrintToString(chosen), on_batch, [=](const Dense& all) {
                Dense result;
                for (const int64_t i : chosen) result.push_back(all[i]);
                return result;
              }};
}

}  // namespace

Step random_step(const JaggedTensor& x, Random& random) {
  const std::array kinds = {along_any_dimension, along_any_dimension, along_features,
                            on_tokens,           on_tokens,           on_sequences};
  while (true) {
    if (MaybeStep step = kinds.at(random.between(0, kinds.size() - 1))(x, random)) return *step;
  }
}

}  // namespace jagged::test

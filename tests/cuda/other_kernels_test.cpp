// The kernels besides forward attention.

#include "src/core/runtime/context_impl.h"
#include "tests/cuda/kernels.h"
#include "tests/table/items.h"
#ifdef JAGGED_EMULATED
#include "tests/emulator/emulator.h"
#endif

namespace jagged::test {
namespace {

// `function` gives the same on the GPU as on the reference kernels.
template <class Function>
void expect_as_reference(const Function& function, double tolerance) {
  const Items expected = with_context({.kernels = Kernels::reference}, function);
  EXPECT_TRUE(are_close(function(), expected, tolerance));
}

int64_t multiprocessors() { return current_context(Device::cuda()).gpu().multiprocessors; }

Tensor by_columns(const Tensor& x) { return transpose(clone(transpose(x, -1, -2)), -1, -2); }

// A copy at an address that is no multiple of 16.
Tensor misaligned(const Tensor& x) {
  const Tensor room = empty({x.numel() + 1}, x.dtype());
  const Tensor moved = view(slice(room, 0, 1), x.sizes());
  copy_(moved, x);
  return moved;
}

TEST_P(CudaKernels, ProductsOfSequencesTakeEveryLayout) {
  for (const DType dtype : kFloatDTypes) {
    for (const auto& [depth, columns] : {std::pair(104, 72), {37, 9}}) {
      SCOPED_TRACE(text(dtype) + " " + text(depth));
      expect_as_reference(
          [&, depth = depth, columns = columns]() -> Items {
            Random random(1);
            const JaggedTensor x = random.normal({3, 0, 135}, {depth}, dtype);
            const JaggedTensor y(random.normal({138, columns}, dtype), x.ragged());
            const Tensor matrices = random.normal({3, depth, columns}, dtype);
            return {matmul(x, matrices), matmul(x, by_columns(matrices)),
                    matmul(x, misaligned(matrices)), matmul(transpose(x, 1, 2), y)};
          },
          2e-5);
    }
  }
}

TEST_P(CudaKernels, LookupsProductsAndDraws) {
  expect_as_reference(
      []() -> Items {
        Random random(1);
        const JaggedTensor x = random.normal({3, 0, 135}, {6}, DType::float32);
        return {gather(x, 1, argsort(x, 1)),
                bucketize(x, random.normal({9})),
                conv1d(x, random.normal({6, 1, 3}), {}, {.padding = 1, .groups = 6}),
                prod(tensor<float>({1e30, 1e30, 1e-30, 1e-30, 3})),
                normal(x, {1, 2, 3}),
                sample(random.normal({2, 4500}), {1, 2}, {.top_p = 0.5})};
      },
      2e-6);
}

TEST_P(CudaKernels, EveryEpilogueFollowsEveryKindOfProduct) {
  // Enough tiles to fill the GPU, and so to be fused; then too few.
  const int64_t many = multiprocessors() * 64 + 3;
  for (const DType dtype : kFloatDTypes) {
    for (const auto& [rows, columns] : {std::pair<int64_t, int64_t>(many, 140), {5, 24}, {5, 1}}) {
      SCOPED_TRACE(text(dtype) + " " + text(rows));
      expect_as_reference(
          [&, rows = rows, columns = columns] {
            Random random(2);
            const Tensor x = random.normal({rows, 104}, dtype) / 8;
            const Tensor weight = random.normal({columns, 104}, dtype);
            const Tensor bias = random.normal({columns}, dtype);
            return Items{linear(x, weight, bias), linear(x, weight, misaligned(bias)),
                         linear(x, weight, {}, {Activation::relu}),
                         linear(x, weight, bias, {Activation::gelu}),
                         linear(x, weight, to(bias, DType::float32), {Activation::silu})};
          },
          2e-5);
    }
  }
}

TEST_P(CudaKernels, MaxSimAndItsGradientsTakeEveryTile) {
  for (const DType dtype : kFloatDTypes) {
    for (const int64_t width : {13, 104}) {
      SCOPED_TRACE(text(dtype) + " " + text(width));
      expect_as_reference(
          [&] {
            // Products of small integers are exact, and often tie.
            Random random(5);
            const JaggedTensor queries = round(random.normal({35, 0, 4}, {width}, dtype));
            const JaggedTensor documents = round(random.normal({130, 0, 31}, {width}, dtype));
            const auto [scores, pullback] =
                vjp([](const JaggedTensor& q, const JaggedTensor& d) { return maxsim(q, d); },
                    queries, documents);
            const auto [of_queries, of_documents] = pullback(round(random.normal({3, 3})));
            return Items{scores, of_queries, of_documents};
          },
          0);
    }
  }
}

TEST_P(CudaKernels, NormsTakeEveryTeamAndWayOfAccess) {
  for (const DType dtype : kFloatDTypes) {
    for (const int64_t width : {8, 100, 384, 1024, 1032, 16392}) {
      SCOPED_TRACE(text(dtype) + " " + text(width));
      Items results;
      expect_as_reference(
          [&] {
            Random random(3);
            const Tensor x = random.normal({width > 2000 ? 2 : 11, width}, dtype);
            const Tensor weight = random.normal({width}, dtype);
            const Tensor wide = to(weight, DType::float32);
            const auto with_sum = compile([&](const Tensor& a) {
              const Tensor sum = a + ceil(a);
              return std::pair(rms_norm(sum, weight), sum);
            });
            const auto [normed, sum] = with_sum(x);
            return results = {layer_norm(x, weight, weight), layer_norm(x, wide, wide),
                              layer_norm(misaligned(x), weight, weight), normed, sum};
          },
          2e-6);
      EXPECT_TRUE(are_close({results[1], results[2]}, {results[0], results[0]}, 0));
    }
  }
}

TEST_P(CudaKernels, ReductionsSplitAndMerge) {
  for (const DType dtype : {DType::bfloat16, DType::int32}) {
    for (const int64_t width : {1, 17}) {
      expect_as_reference(
          [&] {
            const JaggedTensor x = to(Random(4).normal({3, 0, 8200 / width + 9}, {width}), dtype);
            Items results = {sum(x, kRaggedDim), argmax(x, kRaggedDim), cumsum(x, kRaggedDim),
                             topk(x, 5, kRaggedDim).indices};
            if (dtype == DType::int32) return results;
            results.insert(results.end(), {softmax(x, kRaggedDim), normalize(x, {.dim = 1})});
            return results;
          },
          2e-6);
    }
  }
}

TEST_P(CudaKernels, TopKOfManyColumnsUsesLists) {
  const int64_t rows = 16 * multiprocessors();
  expect_as_reference([&] { return Items{topk(Random(7).normal({rows, 70}), 33).indices}; }, 0);
}

TEST_P(CudaKernels, EveryInstanceOfBackwardAttentionMatchesTheReference) {
  for (const DType dtype : kFloatDTypes) {
    for (const int64_t size : {32, 64, 96, 128, 256}) {
      SCOPED_TRACE(text(dtype) + " " + text(size));
      expect_as_reference(
          [&]() -> Items {
            Random random(5);
            const JaggedTensor query = random.normal({3, 0, 70}, {2, size}, dtype);
            const JaggedTensor key = random.normal({5, 2, 70}, {1, size}, dtype);
            const auto attend = [](const JaggedTensor& q, const JaggedTensor& k) {
              return scaled_dot_product_attention(q, k, k, {.causal = true});
            };
            const auto [y, pullback] = vjp(attend, query, key);
            const auto [of_query, of_key] = pullback(query / 8);
            return {of_query, of_key};
          },
          dtype == DType::float32   ? 2e-5
          : dtype == DType::float16 ? 2e-3
                                    : 2e-2);
    }
  }
}

// The table has every operation: paged attention, gathers, embeddings and the rest.
TEST_P(CudaKernels, EveryOperationRunsInEveryDType) {
  for (const Record& record : table()) {
    for (const DType dtype : record.dtypes) {
      SCOPED_TRACE(record.name + " " + text(dtype));
      Random random(6);
      Sampler sampler({0, 4, 17, 1}, 24, dtype, false, random);
      const auto [sample, expected] = with_context({.kernels = Kernels::reference}, [&] {
        const Items drawn = record.sample(sampler);
        return std::pair(drawn, record.run(drawn));
      });
      EXPECT_TRUE(are_close(record.run(arranged(sample, Layout::packed, random)), expected,
                            record.tolerance_for(dtype)));
    }
  }
}

TEST_P(CudaKernels, IndexAddSumsPieces) {
  const Tensor sums = index_add(zeros({2, 3}), 0, ones({300}, DType::int32), counting({300, 3}));
  EXPECT_EQ(floats(sums), (Floats{0, 0, 0, 134850, 135150, 135450}));
}

TEST_P(CudaKernels, ProductsMeetNoBankTwice) {
#ifdef JAGGED_EMULATED
  const JaggedTensor x = Random(1).normal({200}, {64}, DType::bfloat16);
  const Tensor matrices = zeros({1, 64, 256}, DType::bfloat16);
  const int64_t conflicts = emulator::bank_conflicts();
  const std::function<void()> products[] = {
      [&] { matmul(x, matrices); }, [&] { matmul(x, by_columns(matrices)); },
      [&] { matmul(transpose(x, 1, 2), x); },
      [&] {
        linear(x, view(matrices, {256, 64}), {}, {Activation::gelu});
      }};
  for (const auto& product : products) {
    const int64_t loads = emulator::matrix_loads();
    product();
    synchronize();
    EXPECT_GT(emulator::matrix_loads(), loads);
    EXPECT_EQ(emulator::bank_conflicts(), conflicts);
  }
#else
  GTEST_SKIP() << "only the emulator counts bank conflicts";
#endif
}

}  // namespace
}  // namespace jagged::test

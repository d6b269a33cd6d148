// The kernels besides forward attention.

#include "src/core/context_impl.h"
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

TEST_P(CudaKernels, EveryEpilogueFollowsEveryKindOfProduct) {
  // Enough tiles to fill the GPU, and so to be fused; then too few.
  const int64_t many = current_context(current_device()).gpu().multiprocessors * 64 + 3;
  for (const DType dtype : kFloatDTypes) {
    for (const auto& [rows, columns] : {std::pair<int64_t, int64_t>(many, 140), {5, 24}, {5, 1}}) {
      SCOPED_TRACE(text(dtype) + " " + text(rows));
      expect_as_reference(
          [&, rows = rows, columns = columns] {
            Random random(2);
            const Tensor x = random.normal({rows, 104}, dtype) / 8;
            const Tensor weight = random.normal({columns, 104}, dtype);
            const Tensor bias = random.normal({columns}, dtype);
            return Items{linear(x, weight, bias), linear(x, weight, {}, {Activation::relu}),
                         linear(x, weight, bias, {Activation::gelu}),
                         linear(x, weight, to(bias, DType::float32), {Activation::silu})};
          },
          2e-5);
    }
  }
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

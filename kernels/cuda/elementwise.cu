// One kernel for all functions and dtypes: choosing them at run time costs less than the wait for
// memory, and saves a thousand kernels.

#include <algorithm>
#include <cstring>

#include "kernels/cuda/element.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/guard.h"
#include "kernels/interface/elementwise/loop_nest.h"
#include "kernels/interface/elementwise/scalar_functions.h"

namespace jagged::kernels::cuda {
namespace {

constexpr int kResult = ElementwiseArgs::kResult;
// The elements that a thread takes where they are adjacent and aligned: 16 bytes of 16-bit floats.
constexpr int kWide = 8;

template <class T>
struct Array {
  // Null for a number.
  std::byte* data = nullptr;
  DType dtype = DType::float32;
  T number = 0;
  const int64_t* starts = nullptr;
  int64_t sequence_stride = 0;
  int64_t token_stride = 0;
};

template <class T>
struct Work {
  LoopNest nest;
  Elementwise function;
  int inputs = 0;
  bool divides_integers = false;
  std::array<Array<T>, kResult + 1> arrays = {};
  // Dense arrays have no lengths, and are one token.
  int64_t token_elements = 0;
  Lengths lengths = {};
  // False where all arrays are packed or repeat, so that nothing needs to know its sequence.
  bool finds_sequences = false;
  CapacityGuard guard = {};
  FaultLog faults = {};
  int steps = 0;
  std::array<ChainStep, kMaxChainSteps> chain = {};
};

template <class T>
JAGGED_DEVICE LoopNest::Offsets locate(const Work<T>& work, int64_t element) {
  if (!work.finds_sequences) return work.nest.locate(element);
  const int64_t* offsets = work.lengths.packed_offsets;
  const int64_t sequence =
      sequence_of(offsets, element / work.token_elements, 0, work.lengths.count - 1);
  LoopNest::Offsets at = work.nest.locate(element - offsets[sequence] * work.token_elements);
  JAGGED_UNROLL
  for (int k = 0; k <= kResult; ++k) {
    const Array<T>& array = work.arrays[k];
    at[k] += sequence * array.sequence_stride + array.starts[sequence] * array.token_stride;
  }
  return at;
}

template <class T, int kCount>
JAGGED_DEVICE void load(const Array<T>& array, int64_t at, bool repeats, T (&to)[kCount]) {
  T repeated = array.number;
  if (array.data != nullptr) {
    ComputeDTypes::visit(array.dtype, [&]<class From>(From) {
      const From* from = reinterpret_cast<const From*>(array.data) + at;
      if (repeats) {
        repeated = convert_with<T, GpuHalves>(*from);
        return;
      }
      const auto loaded = *reinterpret_cast<const Vector<From, kCount>*>(from);
      JAGGED_UNROLL
      for (int i = 0; i < kCount; ++i) to[i] = convert_with<T, GpuHalves>(loaded.elements[i]);
    });
  }
  JAGGED_UNROLL
  for (int i = 0; i < kCount; ++i) {
    if (repeats) to[i] = repeated;
  }
}

template <class T, int kCount>
JAGGED_DEVICE void store(const T (&from)[kCount], const Array<T>& array, int64_t at) {
  ComputeDTypes::visit(array.dtype, [&]<class To>(To) {
    if constexpr (std::integral<T> || !std::integral<To>) {
      Vector<To, kCount> converted;
      JAGGED_UNROLL
      for (int i = 0; i < kCount; ++i) converted.elements[i] = convert_with<To, GpuHalves>(from[i]);
      *reinterpret_cast<Vector<To, kCount>*>(reinterpret_cast<To*>(array.data) + at) = converted;
    }
  });
}

// Operands are picked by comparisons, since an index would move the arrays out of registers.
template <int kCount>
JAGGED_DEVICE void run_chain(const Work<float>& work, const float (&inputs)[kMaxInputs][kCount],
                             float (&results)[kCount]) {
  for (int s = 0; s < work.steps; ++s) {
    const ChainStep& step = work.chain[s];
    scalar::visit_function<float>(step.function, [&](const auto& f) {
      JAGGED_UNROLL
      for (int i = 0; i < kCount; ++i) {
        results[i] = scalar::call<float>(f, [&](int k) {
          float operand = step.sources[k] == ChainStep::kPrevious ? results[i] : step.numbers[k];
          JAGGED_UNROLL
          for (int input = 0; input < kMaxInputs; ++input) {
            if (step.sources[k] == input) operand = inputs[input][i];
          }
          return operand;
        });
      }
    });
  }
}

template <class T, int kCount, bool kIsChain = false>
JAGGED_KERNEL(kLoopThreads, kIsChain ? 3 : 4)
void elementwise_kernel(JAGGED_PARAMETER Work<T> work) {
  if (!work.guard.passes()) return;
  const int64_t tokens = work.lengths.packed_offsets != nullptr ? work.lengths.total() : 1;
  Problem problem = Problem::none;
  for (int64_t element = loop_thread() * kCount; element < tokens * work.token_elements;
       element += loop_threads() * kCount) {
    const LoopNest::Offsets at = locate(work, element);
    T inputs[kMaxInputs][kCount] = {};
    JAGGED_UNROLL
    for (int k = 0; k < kMaxInputs; ++k) {
      if (k < work.inputs) load(work.arrays[k], at[k], work.nest.strides[0][k] == 0, inputs[k]);
    }
    if (work.divides_integers && inputs[1][0] == 0) problem = Problem::division_by_zero;
    T results[kCount] = {};
    if constexpr (kIsChain) {
      run_chain(work, inputs, results);
    } else {
      scalar::visit_function<T>(work.function, [&](const auto& f) {
        JAGGED_UNROLL
        for (int i = 0; i < kCount; ++i) {
          results[i] = scalar::call<T>(f, [&](int k) { return inputs[k][i]; });
        }
      });
    }
    store(results, work.arrays[kResult], at[kResult]);
  }
  if constexpr (std::integral<T>) report_for_warp(work.faults, {problem});
}

// Whether each kWide elements of every array are one element repeated, or one aligned vector.
bool can_be_wide(const Work<float>& work) {
  const LoopNest& nest = work.nest;
  if (nest.sizes[0] % kWide != 0 || work.token_elements % kWide != 0) return false;
  for (int k = 0; k <= kResult; ++k) {
    const Array<float>& array = work.arrays[k];
    if (nest.strides[0][k] == 0) continue;
    int64_t steps = reinterpret_cast<intptr_t>(array.data) / element_size(array.dtype) |
                    array.sequence_stride | array.token_stride;
    for (int dim = 1; dim < nest.rank; ++dim) steps |= nest.strides[dim][k];
    if (nest.strides[0][k] != 1 || steps % kWide != 0) return false;
  }
  return true;
}

template <class T>
void launch(const ElementwiseArgs& args, const Gpu& gpu) {
  Work<T> work{LoopNest(args), args.function, args.inputs, args.divides_integers()};
  work.faults = gpu.faults;
  work.token_elements = args.result().numel();
  if (args.lengths) {
    work.lengths = *args.lengths;
    work.token_elements = args.result().without_first_dim().numel();
    work.guard = CapacityGuard(gpu.faults);
    work.guard.add(work.lengths,
                   {args.arrays.data(), &args.arrays[1], &args.arrays[2], &args.arrays[kResult]});
  }
  if (args.result().numel() == 0 && !work.guard.is_needed()) return;
  for (int k = 0; k <= kResult; ++k) {
    const Tokens& x = args.arrays[k];
    Array<T>& array = work.arrays[k];
    array = {x.rows.data, x.rows.dtype, 0, x.starts, x.sequence_stride};
    if (args.lengths) {
      array.token_stride = x.rows.strides[0];
      work.finds_sequences |= x.sequence_stride != 0 || x.starts != work.lengths.packed_offsets;
    }
    if (k < args.inputs && args.is_number[k]) {
      std::memcpy(&array.number, x.rows.data, sizeof(T));
      array.data = nullptr;
    }
  }
  const int64_t elements = args.result().numel();
  if constexpr (std::same_as<T, float>) {
    work.steps = static_cast<int>(args.chain.size());
    std::ranges::copy(args.chain, work.chain.begin());
    if (can_be_wide(work)) {
      const auto kernel =
          work.steps > 0 ? elementwise_kernel<T, kWide, true> : elementwise_kernel<T, kWide>;
      return launch_loop(kernel, elements / kWide, gpu, work);
    }
    if (work.steps > 0) return launch_loop(elementwise_kernel<T, 1, true>, elements, gpu, work);
  }
  launch_loop(elementwise_kernel<T, 1>, elements, gpu, work);
}

}  // namespace

void elementwise(const ElementwiseArgs& args, Resources& resources) {
  ArithmeticDTypes::visit(args.arithmetic, [&]<class T>(T) { launch<T>(args, resources.gpu()); });
}

}  // namespace jagged::kernels::cuda

// A thread reduces a few adjacent features of one bag, with several rows' loads in flight.

#include <limits>

#include "kernels/cuda/element.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/guard.h"
#include "kernels/interface/indexing/embedding_bag.h"

namespace jagged::kernels::cuda {
namespace {

constexpr int kLoadsInFlight = 8;
static_assert(kRowsPerGroup % kLoadsInFlight == 0);

struct Bags {
  EmbeddingBagArgs args;
  CapacityGuard guard;
  FaultLog faults;
};

template <int kCount>
struct Totals {
  bool is_max;
  float values[kCount];

  JAGGED_DEVICE explicit Totals(bool is_max) : is_max(is_max) {
    JAGGED_UNROLL
    for (int f = 0; f < kCount; ++f) {
      values[f] = is_max ? -std::numeric_limits<float>::infinity() : 0;
    }
  }
  JAGGED_DEVICE void fold(int f, float x, float weight) {
    // Only NaN differs from itself.
    const bool replaces = x > values[f] || x != x;
    values[f] = is_max ? (replaces ? x : values[f]) : fma(x, weight, values[f]);
  }
};

// `column` is in the table's first row. An id that is not a row is skipped.
template <class T, int kCount>
JAGGED_DEVICE void fold_rows(const EmbeddingBagArgs& args, const T* column, int64_t bag, Span ids,
                             Totals<kCount>& totals) {
  Vector<T, kCount> rows[kLoadsInFlight];
  bool is_loaded[kLoadsInFlight];
  JAGGED_UNROLL
  for (int k = 0; k < kLoadsInFlight; ++k) {
    const int64_t row = k < ids.size() ? args.ids.row(ids.begin + k) : kSpareRow;
    is_loaded[k] = args.ids.is_row(row);
    if (!is_loaded[k]) continue;
    rows[k] = *reinterpret_cast<const Vector<T, kCount>*>(column + row * args.table.strides[0]);
  }
  JAGGED_UNROLL
  for (int k = 0; k < kLoadsInFlight; ++k) {
    if (!is_loaded[k]) continue;
    const float weight = args.weight(bag, ids.begin + k);
    JAGGED_UNROLL
    for (int f = 0; f < kCount; ++f)
      totals.fold(f, to_number<GpuHalves>(rows[k].elements[f]), weight);
  }
}

template <class T, int kCount>
JAGGED_DEVICE Vector<T, kCount> reduce_bag(const EmbeddingBagArgs& args, int64_t bag,
                                           const T* column) {
  const Span ids{args.ids.lengths.packed_offsets[bag], args.ids.lengths.packed_offsets[bag + 1]};
  if (ids.empty()) return {};
  Totals<kCount> totals(args.reduction == BagReduction::max);
  for (int64_t first = ids.begin; first < ids.end; first += kRowsPerGroup) {
    Totals<kCount> group(totals.is_max);
    JAGGED_NO_UNROLL
    for (int64_t i = first; i < std::min(first + kRowsPerGroup, ids.end); i += kLoadsInFlight) {
      fold_rows(args, column, bag, {i, ids.end}, group);
    }
    JAGGED_UNROLL
    for (int f = 0; f < kCount; ++f) totals.fold(f, group.values[f], 1);
  }
  const float divisor = args.reduction == BagReduction::mean ? static_cast<float>(ids.size()) : 1;
  Vector<T, kCount> result;
  JAGGED_UNROLL
  for (int f = 0; f < kCount; ++f) {
    result.elements[f] = convert_with<T, GpuHalves>(totals.values[f] / divisor);
  }
  return result;
}

template <class T, int kCount>
JAGGED_KERNEL(kLoopThreads, 4)
void bag_kernel(JAGGED_PARAMETER Bags bags) {
  if (!bags.guard.passes()) return;
  const EmbeddingBagArgs& args = bags.args;
  int64_t bad = loop_thread();
  while (bad < args.ids.lengths.total() && args.ids.is_row(args.ids.row(bad)))
    bad += loop_threads();
  report_for_warp(bags.faults, bad < args.ids.lengths.total() ? args.ids.fault(bad) : Fault{});
  const int64_t per_bag = args.table.sizes[1] / kCount;
  for (int64_t i = loop_thread(); i < args.ids.lengths.count * per_bag; i += loop_threads()) {
    const int64_t bag = i / per_bag;
    const T* column = reinterpret_cast<const T*>(args.table.data) +
                      (i - bag * per_bag) * kCount * args.table.strides[1];
    reinterpret_cast<Vector<T, kCount>*>(args.bags.data)[i] =
        reduce_bag<T, kCount>(args, bag, column);
  }
}

template <class T>
void launch_bags(const Bags& bags, const Gpu& gpu) {
  constexpr int kWide = 4;
  const Strided& table = bags.args.table;
  const auto is_aligned = [](const Strided& array) {
    return reinterpret_cast<uintptr_t>(array.data) % sizeof(Vector<T, kWide>) == 0 &&
           array.strides[0] % kWide == 0 && array.strides[1] == 1 && array.sizes[1] % kWide == 0;
  };
  const int64_t elements = bags.args.bags.numel();
  if (is_aligned(table) && is_aligned(bags.args.bags)) {
    launch_loop(bag_kernel<T, kWide>, elements / kWide, gpu, bags);
  } else {
    launch_loop(bag_kernel<T, 1>, elements, gpu, bags);
  }
}

}  // namespace

void embedding_bag(const EmbeddingBagArgs& args, Resources& resources) {
  const Gpu& gpu = resources.gpu();
  Bags bags{args, CapacityGuard(gpu.faults), gpu.faults};
  bags.guard.add(args.ids.lengths, {});
  if (args.weights) bags.guard.add(args.ids.lengths, {&*args.weights});
  FloatDTypes::visit(args.table.dtype, [&]<class T>(T) { launch_bags<T>(bags, gpu); });
}

}  // namespace jagged::kernels::cuda

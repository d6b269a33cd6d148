// A thread makes one element of the result at a time, so that a warp's stores coalesce.

#include "kernels/cuda/element.h"
#include "kernels/cuda/reductions/teams.h"
#include "kernels/interface/indexing/bucketize.h"
#include "kernels/interface/indexing/gather_elements.h"
#include "kernels/interface/linear/depthwise.h"

namespace jagged::kernels::cuda {
namespace {

struct ElementGather {
  GatherElementsArgs args;
  CapacityGuard x_guard;
  CapacityGuard index_guard;
  FaultLog faults;
};

// T is any type of the elements' size.
template <class T>
JAGGED_KERNEL(kLoopThreads, 6)
void gather_elements_kernel(JAGGED_PARAMETER ElementGather gather) {
  if (!gather.x_guard.passes() || !gather.index_guard.passes()) return;
  const GatherElementsArgs& args = gather.args;
  const Segments& index = args.index;
  const int64_t segments = args.tokens.packed_offsets == nullptr
                               ? index.count
                               : args.tokens.total() * args.segments_per_token;
  const int64_t elements = index.rows_before(segments) * index.width;
  Fault first_fault;
  int64_t segment = 0;
  for (int64_t i = loop_thread(); i < elements; i += loop_threads()) {
    const int64_t packed_row = i / index.width;
    const int64_t column = i - packed_row * index.width;
    segment = index.kind == Segments::Kind::dense
                  ? packed_row / index.length
                  : sequence_of(index.batch.packed_offsets, packed_row, segment, index.count - 1);
    const int64_t row = packed_row - index.rows_before(segment);
    T element = {};
    if (const Fault fault = args.check(segment, row, column)) {
      if (!first_fault) first_fault = fault;
    } else {
      const int64_t chosen = args.index_at(segment, row, column);
      element = reinterpret_cast<const T*>(args.x.data)[args.x.offset(segment, chosen) + column];
    }
    reinterpret_cast<T*>(args.result)[i] = element;
  }
  report_for_warp(gather.faults, first_fault);
}

template <class T>
JAGGED_KERNEL(kLoopThreads, 6)
void bucketize_kernel(JAGGED_PARAMETER BucketizeArgs args) {
  const auto* boundaries = reinterpret_cast<const T*>(args.boundaries.data);
  for (int64_t i = loop_thread(); i < args.x.sizes[0]; i += loop_threads()) {
    const T element = reinterpret_cast<const T*>(args.x.data)[i];
    args.result[i] = find_first(0, args.boundaries.sizes[0],
                                [&](int64_t at) { return !args.passes(element, boundaries[at]); });
  }
}

template <class T>
JAGGED_KERNEL(kLoopThreads, 6)
void depthwise_kernel(JAGGED_PARAMETER DepthwiseArgs args) {
  const int64_t channels = args.channels();
  const auto* table = reinterpret_cast<const T*>(args.table.data);
  for (int64_t i = loop_thread(); i < args.count * channels; i += loop_threads()) {
    const int64_t output = i / channels;
    const int64_t channel = i - output * channels;
    float total = args.bias[channel];
    for (int64_t tap = 0; tap < args.taps; ++tap) {
      const int64_t id = args.row(output, tap);
      if (id < 0) continue;
      total = fma(to_number<GpuHalves>(table[id * channels + channel]),
                  args.weights[tap * channels + channel], total);
    }
    reinterpret_cast<T*>(args.result)[i] = convert_with<T, GpuHalves>(total);
  }
}

}  // namespace

void gather_elements(const GatherElementsArgs& args, Resources& resources) {
  const Gpu& gpu = resources.gpu();
  ElementGather gather{args, guard_of(args.x, gpu), guard_of(args.index, gpu), gpu.faults};
  if (args.tokens.packed_offsets != nullptr) gather.index_guard.add(args.tokens, {});
  visit_dtype(args.x.dtype, [&]<class T>(T) {
    launch_loop(gather_elements_kernel<Vector<uint8_t, sizeof(T)>>,
                args.index.row_bound() * args.index.width, gpu, gather);
  });
}

void bucketize(const BucketizeArgs& args, Resources& resources) {
  visit_accumulator(args.x.dtype, [&]<class T>(T) {
    launch_loop(bucketize_kernel<T>, args.x.sizes[0], resources.gpu(), args);
  });
}

void depthwise(const DepthwiseArgs& args, Resources& resources) {
  FloatDTypes::visit(args.table.dtype, [&]<class T>(T) {
    launch_loop(depthwise_kernel<T>, args.count * args.channels(), resources.gpu(), args);
  });
}

}  // namespace jagged::kernels::cuda

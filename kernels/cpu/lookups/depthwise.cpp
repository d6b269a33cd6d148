#include "kernels/interface/linear/depthwise.h"

#include "kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/lookups/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

// kVectors of one output's channels. Only a single vector may be partial.
template <int kVectors, class T>
HWY_INLINE void convolve(const DepthwiseArgs& args, int64_t output, int64_t first_channel) {
  const int64_t channels = args.channels();
  const int64_t count = kVectors == 1 ? channels - first_channel : kLanes;
  const auto read = [&](const auto* row, int v) JAGGED_INLINE {
    return load_some(row + first_channel + v * kLanes, 1, count);
  };
  Vec totals[kVectors];
  unrolled<kVectors>([&](int v) JAGGED_INLINE { totals[v] = read(args.bias, v); });
  for (int64_t tap = 0; tap < args.taps; ++tap) {
    const int64_t id = args.row(output, tap);
    if (id < 0) continue;
    const T* row = reinterpret_cast<const T*>(args.table.data) + id * channels;
    unrolled<kVectors>([&](int v) JAGGED_INLINE {
      totals[v] = hn::MulAdd(read(row, v), read(args.weights + tap * channels, v), totals[v]);
    });
  }
  T* result = reinterpret_cast<T*>(args.result) + output * channels + first_channel;
  unrolled<kVectors>([&](int v)
                         JAGGED_INLINE { store_some(totals[v], result + v * kLanes, 1, count); });
}

}  // namespace

void convolve_rows(const DepthwiseArgs& args, Span outputs) {
  constexpr int kTogether = 8;
  visit_float_dtype(args.table.dtype, [&]<class T>(T) HWY_ATTR {
    for (int64_t output = outputs.begin; output < outputs.end; ++output) {
      int64_t channel = 0;
      for (; channel + kTogether * kLanes <= args.channels(); channel += kTogether * kLanes) {
        convolve<kTogether, T>(args, output, channel);
      }
      for (; channel < args.channels(); channel += kLanes) convolve<1, T>(args, output, channel);
    }
  });
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(convolve_rows);

void depthwise(const DepthwiseArgs& args, Resources& resources) {
  const int64_t bytes_each = args.taps * args.channels() * element_size(args.table.dtype);
  parallel_spans(resources, args.count, bytes_each, [&](Span outputs) {
    HWY_DYNAMIC_DISPATCH(convolve_rows)(args, outputs);
  });
}

}  // namespace jagged::kernels::cpu
#endif

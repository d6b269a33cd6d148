#include "kernels/interface/indexing/bucketize.h"
#include "kernels/interface/indexing/gather_elements.h"
#include "kernels/interface/linear/depthwise.h"

#include <cstring>

#include "kernels/interface/dtypes/element.h"

namespace jagged::kernels::reference {

void gather_elements(const GatherElementsArgs& args, Resources& /*resources*/) {
  const int64_t size = element_size(args.x.dtype);
  std::byte* next = args.result;
  for (int64_t segment = 0; segment < args.index.count; ++segment) {
    for (int64_t row = 0; row < args.index.length_of(segment); ++row) {
      for (int64_t column = 0; column < args.index.width; ++column, next += size) {
        *args.fault = args.check(segment, row, column);
        if (*args.fault) return;
        const int64_t offset = args.x.offset(segment, args.index_at(segment, row, column)) + column;
        std::memcpy(next, args.x.data + offset * size, size);
      }
    }
  }
}

void bucketize(const BucketizeArgs& args, Resources& /*resources*/) {
  visit_accumulator(args.x.dtype, [&]<class T>(T) {
    const auto* x = reinterpret_cast<const T*>(args.x.data);
    const auto* boundaries = reinterpret_cast<const T*>(args.boundaries.data);
    for (int64_t i = 0; i < args.x.sizes[0]; ++i) {
      int64_t& passed = args.result[i] = 0;
      while (passed < args.boundaries.sizes[0] && args.passes(x[i], boundaries[passed])) ++passed;
    }
  });
}

void depthwise(const DepthwiseArgs& args, Resources& /*resources*/) {
  const DType dtype = args.table.dtype;
  const int64_t channels = args.channels();
  for (int64_t i = 0; i < args.count; ++i) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      double total = args.bias[channel];
      for (int64_t tap = 0; tap < args.taps; ++tap) {
        const int64_t id = args.row(i, tap);
        if (id < 0) continue;
        total += load_element<double>(args.table.at(id * channels + channel), dtype) *
                 args.weights[tap * channels + channel];
      }
      store_element(total, args.result + (i * channels + channel) * element_size(dtype), dtype);
    }
  }
}

}  // namespace jagged::kernels::reference

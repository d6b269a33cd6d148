#include "kernels/interface/indexing/index_add.h"

#include <vector>

namespace jagged::kernels::reference {

void index_add(const IndexAddArgs& args, Resources& /*resources*/) {
  std::vector<double> sums(args.sums, args.sum_row(args.planes, 0));
  for (int64_t plane = 0; plane < args.planes; ++plane) {
    for (int64_t i = 0; i < args.ids.count; ++i) {
      const int64_t first = args.sum_row(plane, args.ids.row(i)) - args.sums;
      for (int64_t k = 0; k < args.width; ++k) sums[first + k] += args.source_row(plane, i)[k];
    }
  }
  for (size_t i = 0; i < sums.size(); ++i) args.sums[i] = static_cast<float>(sums[i]);
}

}  // namespace jagged::kernels::reference

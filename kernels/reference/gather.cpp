#include "kernels/interface/indexing/gather.h"

#include "kernels/interface/copy.h"

namespace jagged::kernels::reference {

void gather(const GatherArgs& args, Resources& resources) {
  if (args.destination.numel() == 0) return;
  const auto at_index = [&](Strided array, int64_t index) {
    array.data = array.at(index * array.strides[args.dim]);
    array.sizes[args.dim] = 1;
    return array;
  };
  for (int64_t i = 0; i < args.destination.sizes[args.dim]; ++i) {
    const int64_t row = std::visit([&](const auto& picks) { return picks.row(i); }, args.picks);
    if (row == kFilledRow) {
      fill({at_index(args.destination, i), args.fill_value}, resources);
    } else {
      copy({at_index(args.source, row), at_index(args.destination, i)}, resources);
    }
  }
}

}  // namespace jagged::kernels::reference

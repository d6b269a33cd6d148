#include "kernels/interface/indexing/embedding_bag.h"

#include <cmath>
#include <limits>

#include "kernels/interface/dtypes/element.h"

namespace jagged::kernels::reference {

void embedding_bag(const EmbeddingBagArgs& args, Resources& /*resources*/) {
  const Lengths& lengths = args.ids.lengths;
  const Strided& table = args.table;
  const bool is_max = args.reduction == BagReduction::max;
  for (int64_t bag = 0; bag < lengths.count; ++bag) {
    for (int64_t feature = 0; feature < table.sizes[1]; ++feature) {
      double result = is_max ? -std::numeric_limits<double>::infinity() : 0;
      for (int64_t i = lengths.packed_offsets[bag]; i < lengths.packed_offsets[bag + 1]; ++i) {
        const auto x = load_element<double>(
            table.at(args.ids.row(i) * table.strides[0] + feature * table.strides[1]), table.dtype);
        if (!is_max) result += x * args.weight(bag, i);
        if (is_max && (x > result || std::isnan(x))) result = x;
      }
      if (args.reduction == BagReduction::mean) result /= static_cast<double>(lengths.lengths[bag]);
      if (lengths.lengths[bag] == 0) result = 0;
      store_element(result, args.bags.at(bag * table.sizes[1] + feature), table.dtype);
    }
  }
}

}  // namespace jagged::kernels::reference

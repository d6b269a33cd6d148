#include "kernels/interface/numbering.h"

#include "kernels/interface/dtypes/element.h"

namespace jagged::kernels::reference {

void arange(const ArangeArgs& args, Resources& /*resources*/) {
  for (int64_t i = 0; i < args.destination.sizes[0]; ++i) {
    store_element(args.at(i), args.destination.at(i), args.destination.dtype);
  }
}

void number_tokens(const NumberTokensArgs& args, Resources& /*resources*/) {
  for (int64_t sequence = 0; sequence < args.lengths.count; ++sequence) {
    for (int64_t token = 0; token < args.lengths.lengths[sequence]; ++token) {
      store_element(args.first(sequence) + token * args.step(),
                    args.destination.at(args.lengths.packed_offsets[sequence] + token),
                    args.destination.dtype);
    }
  }
}

}  // namespace jagged::kernels::reference

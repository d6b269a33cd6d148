#include "kernels/interface/indexing/find_kept.h"

namespace jagged::kernels::reference {

void find_kept(const FindKeptArgs& args, Resources& /*resources*/) {
  int64_t found = 0;
  for (int64_t sequence = 0; sequence < args.lengths.count; ++sequence) {
    args.counts[sequence] = 0;
    for (int64_t token = 0; token < args.lengths.lengths[sequence]; ++token) {
      if (!args.keeps(sequence, token)) continue;
      args.kept[found++] = args.batch.starts[sequence] + token;
      ++args.counts[sequence];
    }
  }
}

}  // namespace jagged::kernels::reference

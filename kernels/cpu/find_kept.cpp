#include "kernels/interface/indexing/find_kept.h"

namespace jagged::kernels::cpu {

// One thread does it: it reads a byte for each token, where the copy that follows moves the token.
void find_kept(const FindKeptArgs& args, Resources& /*resources*/) {
  const int64_t stride = args.mask.rows.strides[0];
  int64_t* next = args.kept;
  for (int64_t sequence = 0; sequence < args.lengths.count; ++sequence) {
    const int64_t* first = next;
    const int64_t length = args.lengths.lengths[sequence];
    const int64_t start = args.batch.starts[sequence];
    const int64_t flags = args.mask.offset(sequence, 0);
    // A dropped token is written too, and then overwritten: a branch would be mispredicted.
    for (int64_t token = 0; token < length; ++token) {
      *next = start + token;
      next += args.mask.rows.data[flags + token * stride] != std::byte{0} ? 1 : 0;
    }
    args.counts[sequence] = next - first;
  }
}

}  // namespace jagged::kernels::cpu

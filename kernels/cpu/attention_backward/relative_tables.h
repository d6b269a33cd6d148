#pragma once

#include <cstdint>
#include <memory_resource>
#include <vector>

#include "kernels/interface/attention/backward.h"

namespace jagged::kernels::cpu {

// The relative bias's gradient. Each run of sequences adds to a table of its own, and the tables
// are added in order. The runs do not depend on the thread count, so neither do the bits.
class RelativeTables {
 public:
  // There are none unless that gradient is wanted.
  RelativeTables(const AttentionBackwardArgs& args, Resources& resources);

  static int64_t sequences_per_run(const AttentionArgs& args);

  // `diagonals` has the logits' gradient of row r and key j summed at r + (keys - j) * group.
  void add(int64_t sequence, int64_t kv_head, const float* diagonals);

  void write_gradient() const;

 private:
  const AttentionBackwardArgs& args_;
  // Of one table, which reaches no farther than the call's offsets do.
  RelativeBias layout_;
  std::pmr::vector<double> tables_;
};

}  // namespace jagged::kernels::cpu

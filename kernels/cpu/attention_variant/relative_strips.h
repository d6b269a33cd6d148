#pragma once

#include <algorithm>
#include <cstdint>
#include <memory_resource>
#include <vector>

#include "kernels/interface/attention/attention.h"

namespace jagged::kernels::cpu {

inline constexpr int64_t kMaxLanes = 16;

// A call's relative bias, in units of log 2, and in an order that puts neighbouring rows' biases on
// one key side by side: for each KV head, by the query's lead over the key, and then by query head.
// It covers only the leads that the call has.
class RelativeStrips {
 public:
  // Empty without a relative bias.
  RelativeStrips(const AttentionArgs& args, std::pmr::memory_resource* memory);

  // The strip of a query head.
  struct OfHead {
    // The bias of a query that stands `lead` after its key, and then those of the following rows.
    const float* at(int64_t lead) const {
      return data + (std::clamp(lead, least, most) - least) * group;
    }

    const float* data;
    int64_t least;
    int64_t most;
    int64_t group;
  };
  OfHead of_head(int64_t head) const {
    return {&biases_[head / group_ * per_kv_head_ + head % group_], leads_.begin,
            leads_.end - kMaxLanes, group_};
  }

 private:
  std::pmr::vector<float> biases_;
  Span leads_;
  int64_t group_ = 1;
  int64_t per_kv_head_ = 0;
};

}  // namespace jagged::kernels::cpu

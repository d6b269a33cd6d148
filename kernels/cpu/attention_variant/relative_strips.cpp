#include "kernels/cpu/attention_variant/relative_strips.h"

namespace jagged::kernels::cpu {

RelativeStrips::RelativeStrips(const AttentionArgs& args, std::pmr::memory_resource* memory)
    : biases_(memory) {
  if (!args.variant.relative_bias) return;
  const RelativeBias bias = *args.variant.relative_bias;
  const Visibility& visibility = args.variant.visibility;
  int64_t least = 0;
  int64_t most = 0;
  for (int64_t sequence = 0; sequence < args.query_lengths.count; ++sequence) {
    const int64_t queries = args.query_lengths.lengths[sequence];
    const int64_t first = visibility.first_position(queries, args.key_count(sequence));
    const Span keys = visibility.keys_of_sequence(queries, args.key_count(sequence));
    if (keys.empty()) continue;
    least = std::min(least, first - keys.end);
    most = std::max(most, first + queries - keys.begin);
  }
  // A vector that starts at either end lies wholly where the table is clamped.
  leads_ = {std::max(least, -bias.reach) - kMaxLanes, std::min(most, bias.reach) + kMaxLanes + 1};
  group_ = args.group();
  per_kv_head_ = (leads_.size() + 1) * group_;
  biases_.resize(args.kv_heads() * per_kv_head_);
  for (int64_t head = 0; head < args.heads(); ++head) {
    float* strip = &biases_[head / group_ * per_kv_head_ + head % group_];
    for (int64_t lead = leads_.begin; lead <= leads_.end; ++lead) {
      strip[(lead - leads_.begin) * group_] = bias_in_base_2(bias.table[bias.index(head, -lead)]);
    }
  }
}

}  // namespace jagged::kernels::cpu

#include "src/models/encoder/pooling.h"

#include <algorithm>

namespace jagged::models::bert {
namespace {

struct ModeNames {
  PoolingMode mode;
  std::string_view name;
  // Older files have a flag for each mode, and join them in this table's order.
  std::string_view flag;
};

constexpr ModeNames kModes[] = {
    {PoolingMode::first_token, "cls", "pooling_mode_cls_token"},
    {PoolingMode::max, "max", "pooling_mode_max_tokens"},
    {PoolingMode::mean, "mean", "pooling_mode_mean_tokens"},
    {PoolingMode::mean_sqrt_length, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {PoolingMode::weighted_mean, "weightedmean", "pooling_mode_weightedmean_tokens"},
    {PoolingMode::last_token, "lasttoken", "pooling_mode_lasttoken"},
};

// `x` begins at position `skipped` of each text.
Tensor pool(const JaggedTensor& x, PoolingMode mode, int64_t skipped) {
  if (mode == PoolingMode::first_token) return first_token(x);
  if (mode == PoolingMode::last_token) return last_token(x);
  if (mode == PoolingMode::max) return max(x, kRaggedDim);
  if (mode == PoolingMode::mean && skipped == 0) return mean(x, kRaggedDim);

  const JaggedTensor positions = unsqueeze(to(position_ids(x), DType::float32), 2);
  const JaggedTensor weights =
      mode == PoolingMode::weighted_mean ? positions + (skipped + 1) : ones_like(positions);
  // A text that has only its prompt gives zeros.
  const Tensor total = maximum(sum(weights, kRaggedDim), 1);
  return sum(x * weights, kRaggedDim) /
         (mode == PoolingMode::mean_sqrt_length ? sqrt(total) : total);
}

}  // namespace

Pooling Pooling::read(const Settings& config) {
  std::vector<PoolingMode> modes;
  if (const Settings named = config["pooling_mode"]; named.is_set()) {
    for (const Settings& name : named.is_list() ? named.items() : std::vector{named}) {
      const auto* found = std::ranges::find(kModes, name.text(), &ModeNames::name);
      if (found == std::end(kModes)) name.refuse("but jagged has no such pooling");
      modes.push_back(found->mode);
    }
  } else {
    for (const ModeNames& names : kModes) {
      if (config[names.flag].flag(false)) modes.push_back(names.mode);
    }
  }
  if (modes.empty()) modes = {PoolingMode::mean};
  return {.modes = modes, .includes_prompt = config["include_prompt"].flag(true)};
}

Tensor Pooling::operator()(const JaggedTensor& hidden, int64_t skipped) const {
  const JaggedTensor x = skipped == 0 ? hidden : slice(hidden, 1, skipped);
  std::vector<Tensor> parts;
  parts.reserve(modes.size());
  for (const PoolingMode mode : modes) parts.push_back(to(pool(x, mode, skipped), DType::float32));
  return parts.size() == 1 ? parts[0] : cat(parts, 1);
}

}  // namespace jagged::models::bert

#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "src/models/files/settings.h"

namespace jagged::models::llama {

// A model's rotary frequencies. LongRoPE has a second set, for sequences past a length.
struct Rope {
  // From config.json: plain, or scaled as `linear`, `llama3`, `yarn` or `longrope`.
  static Rope read(const Settings& config, int64_t head_size, int64_t max_positions, bool is_phi3);

  std::vector<float> short_frequencies;
  std::vector<float> long_frequencies;
  int64_t longest_short = std::numeric_limits<int64_t>::max();
  // Of the rotated features.
  double scale = 1;
  // How far YaRN reaches. Qwen's folders leave max_position_embeddings below that.
  int64_t extended_positions = 0;
};

}  // namespace jagged::models::llama

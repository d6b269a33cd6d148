#pragma once

#include <jagged/jagged.h>

#include <cstdint>
#include <vector>

#include "src/models/files/settings.h"

// sentence-transformers' Pooling module, which makes one vector of a text's hidden states.
namespace jagged::models::bert {

enum class PoolingMode : uint8_t {
  first_token,
  max,
  mean,
  mean_sqrt_length,
  weighted_mean,
  last_token
};

struct Pooling {
  static Pooling read(const Settings& config);

  // Their results are joined.
  std::vector<PoolingMode> modes = {PoolingMode::mean};
  bool includes_prompt = true;

  // To f32[B, size], without each text's first `skipped` tokens.
  Tensor operator()(const JaggedTensor& hidden, int64_t skipped) const;
};

}  // namespace jagged::models::bert

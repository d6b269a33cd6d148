#pragma once

#include <jagged/jagged.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "src/models/encoder/recipe.h"

// sentence-transformers' modules, which make one vector of a text's hidden states.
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

using VectorStep = std::function<Tensor(const Tensor&)>;

// A class of torch.nn, by its full name.
VectorStep read_torch_activation(const Settings& name);

// A Dense or a Normalize module for vectors of `size`, on the current device.
VectorStep load_vector_module(const Module& module, int64_t size);

}  // namespace jagged::models::bert

#pragma once

#include <jagged/jagged.h>

#include <cstdint>
#include <functional>

#include "src/models/encoder/recipe.h"

// sentence-transformers' modules that follow the pooling.
namespace jagged::models::bert {

using VectorStep = std::function<Tensor(const Tensor&)>;

// A class of torch.nn, by its full name.
VectorStep read_torch_activation(const Settings& name);

// A Dense or a Normalize module for vectors of `size`, on the current device.
VectorStep load_vector_module(const Module& module, int64_t size);

}  // namespace jagged::models::bert

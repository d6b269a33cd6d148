#pragma once

#include <jagged/jagged.h>

#include <optional>

namespace common {

struct Linear {
  jagged::PackedWeight weight;
  std::optional<jagged::Tensor> bias = {};
  jagged::Activation activation = jagged::Activation::none;

  template <class AnyTensor>
  AnyTensor operator()(const AnyTensor& x) const {
    return jagged::linear(x, weight, bias, {.activation = activation});
  }
};

}  // namespace common

#include "src/models/encoder/pooling.h"

#include <algorithm>
#include <optional>
#include <string>

#include "src/models/files/model_files.h"
#include "src/models/linear.h"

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

  const JaggedTensor places = unsqueeze(to(position_ids(x), DType::float32), 2);
  const JaggedTensor weights =
      mode == PoolingMode::weighted_mean ? places + (skipped + 1) : ones_like(places);
  // A text that has only its prompt gives zeros.
  const Tensor total = maximum(sum(weights, kRaggedDim), 1);
  return sum(x * weights, kRaggedDim) /
         (mode == PoolingMode::mean_sqrt_length ? sqrt(total) : total);
}

VectorStep load_dense(const Module& module, const Settings& config, int64_t size) {
  if (config["in_features"].integer(1) != size) {
    config["in_features"].refuse("but the module before it gives " + std::to_string(size));
  }
  const int64_t outputs = config["out_features"].integer(1);
  const StoredWeights stored(module.folder);
  const auto load = [&](const std::string& name, const Shape& sizes) {
    return to(stored.load(name, sizes), DType::float32);
  };
  Linear dense{.weight = pack_weight(load("linear.weight", {outputs, size}))};
  if (config["bias"].flag(true)) dense.bias = load("linear.bias", {outputs});
  const Settings name = config["activation_function"];
  const VectorStep activation =
      name.is_set() ? read_torch_activation(name) : [](const Tensor& x) { return tanh(x); };

  if (!config["use_residual"].flag(false)) {
    return [dense, activation](const Tensor& x) { return activation(dense(x)); };
  }
  std::optional<Linear> shortcut;
  if (outputs != size) shortcut = {pack_weight(load("residual.weight", {outputs, size}))};
  return [dense, activation, shortcut](const Tensor& x) {
    return activation(dense(x)) + (shortcut ? (*shortcut)(x) : x);
  };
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

VectorStep read_torch_activation(const Settings& name) {
  const std::string path = name.text();
  const std::string kind = path.starts_with("torch.nn.") ? path.substr(path.rfind('.') + 1) : "";
  if (kind == "Identity") return [](const Tensor& x) { return x; };
  if (kind == "Tanh") return [](const Tensor& x) { return tanh(x); };
  if (kind == "Sigmoid") return [](const Tensor& x) { return sigmoid(x); };
  if (kind == "ReLU") return [](const Tensor& x) { return relu(x); };
  if (kind == "GELU") return [](const Tensor& x) { return gelu(x); };
  if (kind == "SiLU") return [](const Tensor& x) { return silu(x); };
  name.refuse("but jagged supports only torch.nn's Identity, Tanh, Sigmoid, ReLU, GELU and SiLU");
}

VectorStep load_vector_module(const Module& module, int64_t size) {
  if (module.kind != "Dense" && module.kind != "Normalize") {
    module.type.refuse("but after Pooling jagged supports only Dense and Normalize");
  }
  const bool is_dense = module.kind == "Dense";
  const Settings config =
      (is_dense ? Settings::read : Settings::read_if_present)(module.folder / "config.json");
  config["module_input_name"].expect({R"("sentence_embedding")"});
  config["module_output_name"].expect({R"("sentence_embedding")"});
  if (is_dense) return load_dense(module, config, size);
  return [](const Tensor& x) { return normalize(x); };
}

}  // namespace jagged::models::bert

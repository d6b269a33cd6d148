#include "src/models/encoder/vector_modules.h"

#include <optional>
#include <string>

#include "src/models/files/model_files.h"
#include "src/models/linear.h"

namespace jagged::models::bert {
namespace {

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

// Finds each part of the model in a Hugging Face checkpoint.

#include <fmt/format.h>
#include <jagged/jagged.h>

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "src/models/encoder/model.h"
#include "src/models/files/model_files.h"

namespace jagged::models::bert {
namespace {

// MPNet's row for a key that lies `distance` after the query. Each direction has one for each
// distance below 8, and then two for each doubling.
int64_t relative_bucket(int64_t distance) {
  const auto size = static_cast<uint64_t>(std::abs(distance));
  const uint64_t bucket =
      size < 8 ? size : std::min<uint64_t>(7 + std::bit_width(size * size / 64), 15);
  return static_cast<int64_t>(bucket) + (distance > 0 ? 16 : 0);
}

class Weights {
 public:
  Weights(const std::filesystem::path& folder, const Config& config, const EncoderOptions& options)
      : config_(config),
        kind_(*config.architecture),
        dtype_(options.dtype),
        format_(options.weights),
        stored_(folder),
        prefix_(has(std::string(kind_.prefix) + "embeddings.word_embeddings.weight") ? kind_.prefix
                                                                                     : "") {}

  Embeddings embeddings() const {
    const std::string module = prefix_ + "embeddings.";
    const auto table = [&](const std::string& name, int64_t rows, DType dtype) {
      return tensor(module + name + "_embeddings.weight", {rows, config_.hidden_size}, dtype);
    };
    Tensor positions = table("position", config_.positions, DType::float32);
    std::optional<Tensor> types;
    if (kind_.has_token_types) {
      const Tensor rows = table("token_type", config_.token_types, DType::float32);
      positions = positions + rows[0];
      types = with_name(to(rows - rows[0], dtype_), module + "types");
    }
    return {.words = Table::of(format_, table("word", config_.vocabulary_size, dtype_)),
            .positions = with_name(to(positions, dtype_), module + "positions"),
            .types = types,
            .padding_id = config_.padding_id,
            .norm = layer_norm(module + "LayerNorm")};
  }

  AttentionOptions attention() const {
    if (!kind_.has_relative_bias) return {};
    // The last bucket begins here.
    constexpr int64_t kFarthest = 91;
    std::vector<int64_t> buckets;
    for (int64_t i = -kFarthest; i <= kFarthest; ++i) buckets.push_back(relative_bucket(i));
    const std::string name = prefix_ + "encoder.relative_attention_bias.weight";
    const Tensor rows = tensor(name, {config_.relative_buckets, config_.heads}, DType::float32);
    const Tensor ids = to(Tensor::borrow(buckets, {buckets.size()}), rows.device());
    return {.relative_bias = with_name(contiguous(transpose(embedding(ids, rows), 0, 1)), name)};
  }

  Layer layer(int64_t index) const {
    const LayerNames& names = kind_.names;
    const auto in_layer = [&](std::string_view module) {
      return fmt::format("{}{}.{}.{}", prefix_, names.layers, index, module);
    };
    const int64_t hidden = config_.hidden_size;
    const int64_t inner = config_.intermediate_size;
    return {.heads = config_.heads,
            .query_key_value =
                stacked({in_layer(names.query), in_layer(names.key), in_layer(names.value)}),
            .output = linear(in_layer(names.output), hidden, hidden),
            .attention_norm = layer_norm(in_layer(names.attention_norm)),
            .expand = linear(in_layer(names.expand), inner, hidden, config_.activation),
            .contract = linear(in_layer(names.contract), hidden, inner),
            .output_norm = layer_norm(in_layer(names.output_norm))};
  }

  bool has_head() const { return has(std::string(kind_.head.output) + ".bias"); }

  Head head() const {
    std::string hidden(kind_.head.hidden);
    if (prefix_.empty() && hidden.starts_with(kind_.prefix)) hidden.erase(0, kind_.prefix.size());
    const std::string output(kind_.head.output);
    const int64_t labels = stored_.checkpoint().tensor(output + ".bias").numel().value();
    return {.hidden = linear(hidden, config_.hidden_size, config_.hidden_size),
            .has_relu = kind_.head.has_relu,
            .output = linear(output, labels, config_.hidden_size)};
  }

 private:
  bool has(const std::string& name) const { return stored_.checkpoint().contains(name); }

  Tensor tensor(const std::string& name, const Shape& sizes, DType dtype) const {
    return to(stored_.load(name, sizes), dtype);
  }

  Linear linear(const std::string& module, int64_t outputs, int64_t inputs,
                Activation activation = Activation::none) const {
    return {.weight = packed_as(format_, tensor(module + ".weight", {outputs, inputs}, dtype_)),
            .bias = tensor(module + ".bias", {outputs}, dtype_),
            .activation = activation};
  }

  Linear stacked(const std::vector<std::string>& modules) const {
    const auto joined = [&](const std::string& part, const Shape& sizes) {
      std::vector<Tensor> pieces;
      pieces.reserve(modules.size());
      for (const std::string& module : modules)
        pieces.push_back(tensor(module + part, sizes, dtype_));
      return with_name(cat(pieces), modules[0].substr(0, modules[0].rfind('.')) + ".qkv" + part);
    };
    const int64_t hidden = config_.hidden_size;
    return {.weight = packed_as(format_, joined(".weight", {hidden, hidden})),
            .bias = joined(".bias", {hidden})};
  }

  LayerNorm layer_norm(const std::string& module) const {
    // Checkpoints that began in TensorFlow keep its names.
    const bool old = has(module + ".gamma");
    // Rounding these would save nothing, and move every token the same way.
    const auto exact = [&](const std::string& part) {
      return tensor(module + part, {config_.hidden_size}, DType::float32);
    };
    return {.weight = exact(old ? ".gamma" : ".weight"),
            .bias = exact(old ? ".beta" : ".bias"),
            .eps = config_.layer_norm_eps};
  }

  Config config_;
  const Architecture& kind_;
  DType dtype_;
  WeightFormat format_;
  StoredWeights stored_;
  std::string prefix_;
};

}  // namespace

Model Model::load(const std::filesystem::path& folder, const EncoderOptions& options) {
  const Config config = Config::read(folder);
  const Weights weights(folder, config, options);
  Model model{.config = config,
              .embeddings = weights.embeddings(),
              .attention = weights.attention(),
              .layers = {}};
  for (int64_t i = 0; i < config.layers; ++i) model.layers.push_back(weights.layer(i));
  return model;
}

Head Head::load(const std::filesystem::path& folder, const Config& config) {
  // It sees one token of each text, so narrowing it would gain nothing.
  const Weights weights(folder, config, {});
  if (!weights.has_head()) {
    throw FileError(folder.string() + " has no classifier among its weights; use an Encoder");
  }
  return weights.head();
}

}  // namespace jagged::models::bert

// Finds each part of the model in a Hugging Face checkpoint.

#include <jagged/jagged.h>

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "src/models/decoder/model.h"
#include "src/models/decoder/step.h"
#include "src/models/files/model_files.h"

namespace jagged::models::llama {
namespace {

class Weights {
 public:
  Weights(const std::filesystem::path& folder, const Config& config, const DecoderOptions& options)
      : config_(config),
        folder_(folder),
        stored_(folder),
        dtype_(options.dtype ? *options.dtype : stored_dtype()),
        format_(options.weights) {}

  DType dtype() const { return dtype_; }

  Tensor table(const std::string& module) {
    return matrix(module + ".weight", config_.vocabulary_size, config_.hidden_size);
  }

  std::pair<Table, Linear> embeddings_and_head() {
    const bool has_head = stored_.checkpoint().contains("lm_head.weight");
    const bool has_embeddings = stored_.checkpoint().contains("model.embed_tokens.weight");
    if (!config_.ties_embeddings || (has_head && has_embeddings)) {
      return {Table::of(format_, table("model.embed_tokens")),
              {packed_as(format_, table("lm_head"))}};
    }
    // Of two tied tables, a file may keep either.
    const PackedWeight shared =
        packed_as(format_, table(has_head ? "lm_head" : "model.embed_tokens"));
    return {{shared}, {shared}};
  }

  RmsNorm norm(const std::string& module) {
    return {vector(module + ".weight", config_.hidden_size), config_.norm_eps};
  }

  Layer layer(int64_t index) {
    const std::string name = "model.layers." + std::to_string(index);
    return {.attention_norm = norm(name + ".input_layernorm"),
            .attention = attention(name + ".self_attn."),
            .feed_forward_norm = norm(name + ".post_attention_layernorm"),
            .feed_forward = feed_forward(name + ".mlp.")};
  }

  // A weight that nothing reads means that this is not the model that was trained.
  void expect_all_used() const {
    for (const std::string& name : stored_.checkpoint().names()) {
      if (used_.contains(name) || name.ends_with("rotary_emb.inv_freq")) continue;
      throw FileError(folder_.string() + ": the weights include " + name +
                      ", for which config.json has no place");
    }
  }

 private:
  // Projections of one input, each with its number of outputs.
  using Parts = std::vector<std::pair<std::string, int64_t>>;

  // Of a matrix that every layout has. Tables and norms are often kept wider.
  DType stored_dtype() const {
    const Shape sizes = {config_.hidden_size, config_.intermediate_size};
    return stored_.load("model.layers.0.mlp.down_proj.weight", sizes).dtype();
  }

  Attention attention(const std::string& prefix) {
    const int64_t queries = config_.heads * config_.head_size;
    const int64_t keys = config_.kv_heads * config_.head_size;
    const Parts parts = config_.is_fused
                            ? Parts{{"qkv_proj", queries + 2 * keys}}
                            : Parts{{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}};
    Window window;
    if (config_.sliding_window) window.left = *config_.sliding_window - 1;
    return {config_.heads,
            config_.kv_heads,
            window,
            linear(prefix, parts, config_.hidden_size, config_.has_qkv_bias),
            linear(prefix, {{"o_proj", config_.hidden_size}}, queries, config_.has_output_bias),
            head_norm(prefix)};
  }

  std::optional<RmsNorm> head_norm(const std::string& prefix) {
    if (!config_.norms_heads) return std::nullopt;
    const auto rows = [&](const std::string& name, int64_t heads) {
      const Tensor weight = vector(prefix + name + ".weight", config_.head_size);
      return expand(unsqueeze(weight, 0), {heads, config_.head_size});
    };
    const Tensor both = cat({rows("q_norm", config_.heads), rows("k_norm", config_.kv_heads)});
    return RmsNorm{with_name(both, prefix + "q_norm+k_norm.weight"), config_.norm_eps};
  }

  FeedForward feed_forward(const std::string& prefix) {
    const int64_t inner = config_.intermediate_size;
    const Parts parts = config_.is_fused ? Parts{{"gate_up_proj", 2 * inner}}
                                         : Parts{{"gate_proj", inner}, {"up_proj", inner}};
    return {linear(prefix, parts, config_.hidden_size, config_.has_mlp_bias),
            linear(prefix, {{"down_proj", config_.hidden_size}}, inner, config_.has_mlp_bias)};
  }

  Projection linear(const std::string& prefix, const Parts& parts, int64_t inputs, bool has_bias) {
    std::vector<Tensor> weights;
    std::vector<Tensor> biases;
    std::string name;
    for (const auto& [part, outputs] : parts) {
      weights.push_back(matrix(prefix + part + ".weight", outputs, inputs));
      if (has_bias) biases.push_back(vector(prefix + part + ".bias", outputs));
      name += (name.empty() ? prefix : "+") + part;
    }
    const auto stacked = [&](const std::vector<Tensor>& pieces, const std::string& kind) {
      return pieces.size() == 1 ? pieces[0] : with_name(cat(pieces), name + kind);
    };
    return {name,
            {packed_as(format_, stacked(weights, ".weight")),
             has_bias ? std::optional(stacked(biases, ".bias")) : std::nullopt}};
  }

  // The CPU widens 16-bit weights as it reads them, exactly. cuBLAS takes one dtype.
  Tensor matrix(const std::string& name, int64_t rows, int64_t columns) {
    const Tensor weight = load(name, {rows, columns});
    return weight.device().is_cuda() ? to(weight, dtype_) : weight;
  }
  Tensor vector(const std::string& name, int64_t size) { return to(load(name, {size}), dtype_); }

  Tensor load(const std::string& name, const Shape& sizes) {
    used_.insert(name);
    return stored_.load(name, sizes);
  }

  Config config_;
  std::filesystem::path folder_;
  StoredWeights stored_;
  DType dtype_;
  WeightFormat format_;
  std::set<std::string> used_;
};

Tensor frequencies_on_device(const std::vector<float>& list, const std::string& name) {
  return with_name(on_device(list), name);
}

}  // namespace

Model Model::load(const std::filesystem::path& folder, const DecoderOptions& options) {
  const Config config = Config::read(folder);
  Weights weights(folder, config, options);
  const auto [embeddings, head] = weights.embeddings_and_head();
  Model model{
      .config = config,
      .dtype = weights.dtype(),
      .embeddings = embeddings,
      .short_frequencies = frequencies_on_device(config.rope.short_frequencies, "rope.short"),
      .long_frequencies = frequencies_on_device(config.rope.long_frequencies, "rope.long"),
      .layers = {},
      .norm = weights.norm("model.norm"),
      .head = head};
  for (int64_t i = 0; i < config.layers; ++i) model.layers.push_back(weights.layer(i));
  weights.expect_all_used();
  return model;
}

}  // namespace jagged::models::llama

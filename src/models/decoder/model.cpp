#include "src/models/decoder/model.h"

#include <jagged/jagged.h>

namespace jagged::models::llama {

JaggedTensor Projection::operator()(const JaggedTensor& x) const {
  return adapter ? frozen(x) + linear(linear(x, adapter->first), adapter->second) : frozen(x);
}

JaggedTensor Attention::operator()(const JaggedTensor& x, const Rotation& rotation,
                                   const std::optional<PagedKV>& kv) const {
  // Views [B, j, heads, head size] of one product. Queries and keys turn in one call.
  const JaggedTensor all = unflatten(query_key_value(x), -1, {heads + 2 * kv_heads, -1});
  const auto parts = split_with_sizes(all, {heads + kv_heads, kv_heads}, -2);
  const JaggedTensor normed =
      head_norm ? rms_norm(parts[0], {}, {.eps = head_norm->eps}) * head_norm->weight : parts[0];
  const JaggedTensor turned = rotary_embedding(normed, rotation.frequencies, rotation.options);
  const JaggedTensor query = slice(turned, -2, 0, heads);
  const JaggedTensor key = slice(turned, -2, heads);
  const AttentionOptions options{.causal = true, .window = window};
  if (!kv) return output(flatten(scaled_dot_product_attention(query, key, parts[1], options), -2));
  append_kv(*kv, key, parts[1]);
  return output(flatten(scaled_dot_product_attention(query, *kv, options), -2));
}

JaggedTensor FeedForward::operator()(const JaggedTensor& x) const {
  const auto halves = split(gate_up(x), down.frozen.weight.sizes()[1], -1);
  return down(silu(halves[0]) * halves[1]);
}

JaggedTensor Model::operator()(const JaggedTensor& ids, const std::optional<PagedKV>& kv,
                               const Tensor& whole_lengths) const {
  const Tensor is_long = unsqueeze(whole_lengths, 1) > config.rope.longest_short;
  const JaggedTensor positions =
      kv ? position_ids(ids, {.starts = kv->lengths.lengths() - ids.lengths()}) : position_ids(ids);
  const Rotation rotation{where(is_long, long_frequencies, short_frequencies),
                          {.positions = positions, .scale = config.rope.scale}};

  JaggedTensor x = to(embeddings(ids), dtype);
  for (size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    x = x + layer.attention(layer.attention_norm(x), rotation, kv ? kv->layer(i) : kv);
    x = x + layer.feed_forward(layer.feed_forward_norm(x));
  }
  return norm(x);
}

Model Model::with(const Adapters& adapters) const {
  Model adapted = *this;
  Adapters left = adapters;
  for (Layer& layer : adapted.layers) {
    for (Projection* projection : layer.projections()) {
      if (const auto found = left.extract(projection->name)) projection->adapter = found.mapped();
    }
  }
  if (!left.empty()) throw InvalidArgument("the model has no projection " + left.begin()->first);
  return adapted;
}

PagedKVCache Model::make_cache(int64_t tokens) const {
  return PagedKVCache({.layers = config.layers,
                       .pages = std::max<int64_t>((tokens + kPageSize - 1) / kPageSize, 1),
                       .page_size = kPageSize,
                       .kv_heads = config.kv_heads,
                       .head_size = config.head_size,
                       .dtype = dtype});
}

}  // namespace jagged::models::llama

#include "decoder/model.h"

#include <jagged/jagged.h>

namespace decoder {

using jagged::JaggedTensor;
using jagged::PagedKV;
using jagged::Tensor;

JaggedTensor Attention::operator()(const JaggedTensor& x, const Rotation& rotation,
                                   const PagedKV& kv) const {
  // Views [B, j, heads, head size] of one product. Queries and keys turn in one call.
  const JaggedTensor all = unflatten(query_key_value(x), -1, {heads + 2 * kv_heads, -1});
  const auto parts = split_with_sizes(all, {heads + kv_heads, kv_heads}, -2);
  const JaggedTensor turned = rotary_embedding(parts[0], rotation.frequencies, rotation.options);
  append_kv(kv, slice(turned, -2, heads), parts[1]);
  const JaggedTensor attended = scaled_dot_product_attention(slice(turned, -2, 0, heads), kv,
                                                             {.causal = true, .window = window});
  return output(flatten(attended, -2));
}

JaggedTensor FeedForward::operator()(const JaggedTensor& x) const {
  const auto halves = split(gate_up(x), down.weight.sizes()[1], -1);
  return down(silu(halves[0]) * halves[1]);
}

JaggedTensor Model::operator()(const JaggedTensor& ids, const PagedKV& kv,
                               const Tensor& whole_lengths) const {
  const Tensor is_long = unsqueeze(whole_lengths, 1) > config.rope.longest_short;
  const Tensor cached = kv.lengths.lengths() - ids.lengths();
  const Rotation rotation{
      where(is_long, long_frequencies, short_frequencies),
      {.positions = position_ids(ids, {.starts = cached}), .scale = config.rope.scale}};

  JaggedTensor x = to(embedding(ids, embeddings), dtype);
  for (size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    x = x + layer.attention(layer.attention_norm(x), rotation, kv.layer(i));
    x = x + layer.feed_forward(layer.feed_forward_norm(x));
  }
  return norm(x);
}

jagged::PagedKVCache Model::make_cache(int64_t tokens) const {
  return jagged::PagedKVCache({.layers = config.layers,
                               .pages = std::max<int64_t>((tokens + kPageSize - 1) / kPageSize, 1),
                               .page_size = kPageSize,
                               .kv_heads = config.kv_heads,
                               .head_size = config.head_size,
                               .dtype = dtype});
}

}  // namespace decoder

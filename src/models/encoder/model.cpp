#include "src/models/encoder/model.h"

#include <jagged/jagged.h>

#include <span>

namespace jagged::models::bert {

JaggedTensor Embeddings::operator()(const Inputs& inputs) const {
  const JaggedTensor& ids = inputs.ids;
  const auto places = [&] {
    if (!padding_id) return position_ids(ids);
    // A text may spell out the padding token.
    const JaggedTensor counts = to(ids != *padding_id, DType::int64);
    return cumsum(counts, kRaggedDim) * counts + *padding_id;
  };
  const JaggedTensor x = to(words(ids), positions.dtype()) + embedding(places(), positions);
  return norm(types && inputs.types ? x + embedding(*inputs.types, *types) : x);
}

JaggedTensor Layer::attend(const JaggedTensor& x, const AttentionOptions& options) const {
  // Three views [B, j, heads, head size] of one product, which attention reads in place.
  const auto qkv = split(unflatten(query_key_value(x), -1, {3 * heads, -1}), heads, -2);
  return flatten(scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], options), -2);
}

template <class AnyTensor>
AnyTensor Layer::finish(const AnyTensor& x, const AnyTensor& attended) const {
  const AnyTensor mixed = attention_norm(x + output(attended));
  return output_norm(mixed + contract(expand(mixed)));
}

JaggedTensor Model::operator()(const Inputs& inputs) const {
  JaggedTensor x = embeddings(inputs);
  for (const Layer& layer : layers) x = layer.finish(x, layer.attend(x, attention));
  return x;
}

Tensor Model::first_states(const Inputs& inputs) const {
  JaggedTensor x = embeddings(inputs);
  if (layers.empty()) return first_token(x);
  for (const Layer& layer : std::span(layers).first(layers.size() - 1)) {
    x = layer.finish(x, layer.attend(x, attention));
  }
  return layers.back().finish(first_token(x), first_token(layers.back().attend(x, attention)));
}

Tensor Head::operator()(const Tensor& first_states) const {
  const Tensor x = hidden(to(first_states, DType::float32));
  return output(has_relu ? relu(x) : tanh(x));
}

}  // namespace jagged::models::bert

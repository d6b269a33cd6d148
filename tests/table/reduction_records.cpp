#include <algorithm>

#include "tests/table/record.h"

namespace jagged::test {
namespace {

Items tokens(Sampler& draw) { return {draw.tokens({draw.width})}; }
Items batch(Sampler& draw) { return {draw.batch({draw.width})}; }
// A dimension with others behind it.
Items tokens_in_threes(Sampler& draw) { return {draw.tokens({draw.width, 3})}; }
// [B, 2, j, width]
Items heads_first(Sampler& draw) { return {transpose(draw.batch({2, draw.width}), 1, 2)}; }

Items joined(Items first, const Items& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Every reduction that the dtype allows.
template <class AnyTensor, class... Dim>
Items reductions(const AnyTensor& x, const Dim&... dim) {
  Items results = {sum(x, dim...), max(x, dim...), min(x, dim...), argmax(x, dim...),
                   argmin(x, dim...)};
  if (is_floating_point(x.dtype())) results.emplace_back(mean(x, dim...));
  return results;
}

template <class AnyTensor>
Items rescalings(const AnyTensor& x, int64_t dim) {
  return {softmax(x, dim), log_softmax(x, dim), normalize(x, {.dim = dim})};
}

template <class AnyTensor>
Items both_ends(const AnyTensor& x, const SymInt& k, int64_t dim) {
  const auto [values, indices] = topk(x, k, dim);
  return {values, indices, topk(x, k, dim, {.largest = false}).indices};
}

// function(x) for either kind of first argument.
template <class Function>
auto on_first(Function function) {
  return [=](const Items& in) -> Items { return std::visit(function, in[0].value); };
}

const Records kReductions = {
    {.name = "reductions_of_last_dim",
     .dtypes = compute_dtypes(),
     .sample = tokens,
     .run = on_first([](const auto& x) { return reductions(x, -1); }),
     .bad_inputs = {{"sum: dimension 1 of f32[3, j", [](Sampler& d) { sum(d.batch({4}), 1); }},
                    {"write max(x, kRaggedDim)", [](Sampler& d) { max(d.batch({4}), -2); }},
                    {"write prod(x, kBatchDim)", [](Sampler& d) { prod(d.batch({4}), 0); }},
                    {"dimension 2 of f32[3, 4, 5] is named twice",
                     [](Sampler& d) {
                       sum(d.weight({3, 4, 5}), {2, -1});
                     }},
                    {"is the batch's", [](Sampler& d) { argmax(d.batch({4}), 0); }},
                    {"min: dimension 2 is out of range for f32[3, 4]",
                     [](Sampler& d) {
                       min(d.weight({3, 4}), 2);
                     }},
                    {"mean: the input must be f32, f16 or bf16, not i32[4]",
                     [](Sampler& d) { mean(d.weight({4}, DType::int32), 0); }}}},
    {.name = "reductions_of_inner_dim",
     .dtypes = {DType::float32, DType::int32},
     .sample = [](Sampler& draw) -> Items {
       return {draw.tokens({draw.width / 4, 3})};
     },
     .run = on_first([](const auto& x) { return reductions(x, -2, ReduceOptions{true}); })},
    {.name = "reductions_of_sequences",
     .dtypes = compute_dtypes(),
     .sample = batch,
     .run = [](const Items& in) { return reductions(in[0].batch(), kRaggedDim); }},
    {.name = "reductions_of_all",
     .dtypes = compute_dtypes(),
     .sample = tokens,
     .run = on_first([](const auto& x) { return reductions(x); }),
     .keeps_sequences = false},
    {.name = "reductions_of_all_with_heads_first",
     .dtypes = compute_dtypes(),
     .sample = heads_first,
     .run = [](const Items& in) { return reductions(in[0].batch()); },
     .keeps_sequences = false},
    {.name = "reductions_with_heads_first",
     .dtypes = {DType::float32},
     .sample = heads_first,
     .run = [](const Items& in) -> Items {
       const JaggedTensor& x = in[0].batch();
       return {sum(x, 1), mean(x, kRaggedDim, {.keepdim = true}), softmax(x, 2), cumsum(x, 1),
               topk(x, 2, kRaggedDim).indices};
     }},
    {.name = "products",
     .dtypes = compute_dtypes(),
     // Near 1, so that thousands of them stay in range.
     .sample = [](Sampler& draw) -> Items {
       const bool is_float = is_floating_point(draw.dtype);
       return {draw.uniform(draw.batch({draw.width}), is_float ? 0.97 : -1, is_float ? 1.03 : 2)};
     },
     .run = [](const Items& in) -> Items {
       return {prod(in[0].batch(), -1), prod(in[0].batch(), kRaggedDim)};
     },
     // A GPU rounds each of up to 1,500 products to float32.
     .tolerance = 1e-5},
    {.name = "statistics",
     .sample = [](Sampler& draw) -> Items { return {draw.batch({draw.width + 2})}; },
     .run = [](const Items& in) -> Items {
       const JaggedTensor& x = in[0].batch();
       return {var(x, kRaggedDim, {.correction = 0}), jagged::std(x, -1), logsumexp(x, kRaggedDim),
               any(x > 1, kRaggedDim), all(x > -1, -1)};
     },
     .bad_inputs = {{"var: the input must be f32",
                     [](Sampler& d) { var(d.batch({4}, DType::int32)); }},
                    {"correction must be finite",
                     [](Sampler& d) { var(d.batch({4}), -1, {.correction = NAN}); }}}},
    {.name = "reductions_of_several_dims",
     .dtypes = {DType::float32},
     .sample = heads_first,
     .run = [](const Items& in) -> Items {
       const JaggedTensor& x = in[0].batch();
       return {mean(x, {1, 3}), max(x, {kRaggedDim, 1}, {.keepdim = true})};
     }},
    {.name = "reductions_of_all_tokens",
     .dtypes = {DType::float32},
     .sample = batch,
     .run = [](const Items& in) -> Items {
       return {mean(in[0].batch(), {kBatchDim, kRaggedDim})};
     },
     .keeps_sequences = false},
    {.name = "sort",
     .dtypes = {DType::float32, DType::int64},
     .sample = [](Sampler& draw) -> Items { return {draw.batch({(draw.width + 15) / 16})}; },
     .run = [](const Items& in) -> Items {
       const auto [values, indices] = sort(in[0].batch(), kRaggedDim);
       return {values, indices, argsort(in[0].batch(), -1, {.descending = true})};
     },
     .tolerance = 0},
    {.name = "cumsum_of_features",
     .dtypes = compute_dtypes(),
     .sample = tokens_in_threes,
     .run = on_first([](const auto& x) -> Items {
       return {cumsum(x, -2), cumsum(select(x, -1, 0), -1)};
     }),
     .bad_inputs = {{"cumsum: dimension 0 of", [](Sampler& d) { cumsum(d.batch({4}), 0); }}}},
    {.name = "cumsum_of_sequences",
     .dtypes = compute_dtypes(),
     .sample = batch,
     .run = [](const Items& in) -> Items { return {cumsum(in[0].batch(), kRaggedDim)}; }},
    {.name = "topk_of_features",
     .dtypes = compute_dtypes(),
     .sample = tokens,
     .run =
         on_first([](const auto& x) { return both_ends(x, std::min<SymInt>(x.size(-1), 3), -1); }),
     .bad_inputs = {{"topk: k = 5 is more than the 4 elements",
                     [](Sampler& d) { topk(d.batch({4}), 5); }},
                    {"topk: k = -1 is negative", [](Sampler& d) { topk(d.weight({4}), -1); }}},
     .tolerance = 0},
    {.name = "topk_of_sequences",
     .dtypes = compute_dtypes(),
     .sample = [](Sampler& draw) -> Items { return {draw.batch({(draw.width + 15) / 16})}; },
     .run = [](const Items& in) { return both_ends(in[0].batch(), 3, 1); },
     .bad_inputs = {{"topk: k = -1 is negative",
                     [](Sampler& d) { topk(d.batch({4}), -1, kRaggedDim); }}},
     .tolerance = 0},
};

Items logits_and_labels(Sampler& draw) {
  return {draw.tokens({draw.width + 1}),
          draw.uniform(draw.tokens({}, DType::int32), -1, static_cast<double>(draw.width))};
}

const Records kNormalizations = {
    {.name = "layer_norm_and_rms_norm",
     .sample = [](Sampler& draw) -> Items {
       return {draw.tokens({draw.width}), draw.weight({draw.width}),
               draw.weight({draw.width}, DType::float16)};
     },
     .run =
         [](const Items& in) {
           const auto norms = [&](const auto& x) -> Items {
             const Tensor& weight = in[1].dense();
             const Tensor& bias = in[2].dense();
             return {layer_norm(x, weight, bias), layer_norm(x, weight),
                     layer_norm(x, {}, bias, {.eps = 0.5}), rms_norm(x, weight), rms_norm(x)};
           };
           return std::visit(norms, in[0].value);
         },
     .bad_inputs = {{"layer_norm: weight must be [4]",
                     [](Sampler& d) { layer_norm(d.batch({4}), d.weight({5})); }},
                    {"layer_norm: bias must be [4]",
                     [](Sampler& d) {
                       layer_norm(d.batch({4}), {}, d.weight({1, 4}));
                     }},
                    {"rms_norm: weight must be f32, f16 or bf16",
                     [](Sampler& d) { rms_norm(d.batch({4}), d.weight({4}, DType::int32)); }},
                    {"is the ragged one", [](Sampler& d) { layer_norm(d.batch({})); }},
                    {"out of range for f32[]", [](Sampler& d) { rms_norm(d.weight({})); }},
                    {"eps must be finite and not negative",
                     [](Sampler& d) { rms_norm(d.batch({4}), {}, {.eps = -1}); }}}},
    // A program fuses these, and would then round less in 16 bits.
    {.name = "norms_of_sums",
     .dtypes = {DType::float32},
     .sample = [](Sampler& draw) -> Items { return {draw.batch({draw.width})}; },
     .run = [](const Items& in) -> Items {
       const JaggedTensor x = clone(in[0].batch());
       const JaggedTensor a = x + sin(x);
       const JaggedTensor b = x + cos(x);
       return {layer_norm(x + tanh(x)), rms_norm(x + sigmoid(x)), layer_norm(a), rms_norm(b), a, b};
     },
     .tolerance = 1e-5},
    {.name = "rescalings_of_features",
     .sample = [](Sampler& draw) -> Items {
       return {draw.tokens({draw.width}), draw.tokens({draw.width / 4, 3})};
     },
     .run =
         [](const Items& in) {
           return joined(std::visit([](const auto& x) { return rescalings(x, -1); }, in[0].value),
                         std::visit([](const auto& x) { return rescalings(x, -2); }, in[1].value));
         },
     .bad_inputs = {{"softmax: the input must be f32, f16 or bf16",
                     [](Sampler& d) { softmax(d.batch({4}, DType::int64), -1); }},
                    {"is the batch's", [](Sampler& d) { log_softmax(d.batch({4}), 0); }},
                    {"normalize: eps must be finite",
                     [](Sampler& d) { normalize(d.batch({4}), {.eps = -1}); }}}},
    {.name = "cross_entropy_per_token",
     .sample = logits_and_labels,
     .run =
         [](const Items& in) {
           return in[0].visit([&]<class T>(const T& logits) {
             return cross_entropy_per_token(logits, std::get<T>(in[1].value), {.ignore_index = -1});
           });
         },
     .bad_inputs = {{"cross_entropy: id 4, at token 0 of sequence 0, is out of range",
                     [](Sampler& d) {
                       cross_entropy(d.batch({4}), full_like(d.batch({}), 4, DType::int32));
                     }},
                    {"must be i32 or i64",
                     [](Sampler& d) { cross_entropy(d.batch({4}), d.batch({})); }},
                    {"have no class",
                     [](Sampler& d) { cross_entropy(d.batch({0}), d.batch({}, DType::int32)); }}}},
    {.name = "cross_entropy",
     .dtypes = {DType::float32},
     .sample = logits_and_labels,
     .run =
         [](const Items& in) {
           return in[0].visit([&]<class T>(const T& logits) {
             return cross_entropy(logits, std::get<T>(in[1].value), {.ignore_index = -1});
           });
         },
     .keeps_sequences = false},
    {.name = "binary_cross_entropy",
     .dtypes = {DType::float32},
     .sample = [](Sampler& draw) -> Items {
       return {draw.batch({draw.width}), draw.uniform(draw.batch({draw.width}), 0, 1),
               draw.weight({draw.width})};
     },
     .run = [](const Items& in) -> Items {
       return {binary_cross_entropy_per_logit(in[0].batch(), in[1].batch(),
                                              {.pos_weight = in[2].dense()})};
     },
     .bad_inputs = {{"the targets must have the shape of the logits",
                     [](Sampler& d) {
                       binary_cross_entropy_with_logits(d.weight({4, 1}), d.weight({4}));
                     }}}},
    {.name = "rescalings_of_sequences",
     .sample = batch,
     .run = [](const Items& in) { return rescalings(in[0].batch(), 1); }},
};

}  // namespace
}  // namespace jagged::test

#include "tests/table/record.h"

namespace jagged::test {
namespace {

Items convolution_inputs(Sampler& draw, const Shape& weight) {
  return {draw.batch({2 * draw.width + 2}), draw.uniform(draw.weight(weight), -0.02, 0.02),
          draw.weight({weight[0]})};
}

const Records kLookupRecords = {
    {.name = "gather",
     .dtypes = all_dtypes(),
     .sample = [](Sampler& draw) -> Items {
       return {draw.batch({3, draw.width}),
               draw.uniform(draw.batch({2, draw.width}, DType::int32), 0, 2),
               draw.per_sequence({3, 2, draw.width})};
     },
     .run = [](const Items& in) -> Items {
       const JaggedTensor& x = in[0].batch();
       const JaggedTensor& index = in[1].batch();
       const JaggedTensor earlier = minimum(index, view(position_ids(x), {x.size(0), -1, 1, 1}));
       return {gather(x, 2, index), gather(x, 1, earlier), gather(in[2].dense(), 1, index),
               flip(x, {1, -1})};
     },
     .bad_inputs = {{"gather: id 1, at token 0 of sequence 1, is out of range for 1 rows",
                     [](Sampler& d) {
                       gather(d.batch({}), 1, ones({3, 1}, DType::int64));
                     }},
                    {"gather: index -1, at position 0, is out of range for 4 rows",
                     [](Sampler& d) { gather(d.weight({4}), 0, full({1}, -1, DType::int32)); }},
                    {"must have its rank",
                     [](Sampler& d) { gather(d.batch({4}), 1, d.batch({}, DType::int32)); }},
                    {"does not fit dimension 2",
                     [](Sampler& d) { gather(d.batch({4}), 1, d.batch({5}, DType::int32)); }}},
     .tolerance = 0},
    {.name = "tokens_that_all_sequences_have",
     .dtypes = {DType::float32},
     .sample = [](Sampler& draw) -> Items {
       return {draw.batch({draw.width}),
               draw.uniform(draw.per_sequence({3, draw.width}, DType::int64), 0, 1)};
     },
     .run = [](const Items& in) -> Items {
       const JaggedTensor x = prepend_token(append_token(in[0].batch(), 2), 1);
       return {gather(x, 1, in[1].dense())};
     },
     .bad_inputs = {{"select: it needs 2 tokens, but sequence 1 has 1",
                     [](Sampler& d) { select(d.batch({4}), kRaggedDim, -2); }},
                    {"narrow: it needs 3 tokens, but sequence 1 has 1",
                     [](Sampler& d) { narrow(d.batch({4}), 1, 1, 2); }},
                    {"narrow: start = -1 and length = 2 do not fit",
                     [](Sampler& d) { narrow(d.weight({4}), 0, -1, 2); }}},
     .tolerance = 0},
    {.name = "conv1d_depthwise",
     .sample =
         [](Sampler& draw) {
           return convolution_inputs(draw, {2 * draw.width + 2, 1, 4});
         },
     .run = [](const Items& in) -> Items {
       const Tensor& weight = in[1].dense();
       return {conv1d(in[0].batch(), weight, in[2].dense(),
                      {.padding = {3, 0}, .groups = weight.size(0).value()})};
     },
     .bad_inputs = {{"the weight must be [N, 4 / groups, K]",
                     [](Sampler& d) {
                       conv1d(d.batch({4}), d.weight({2, 3, 1}));
                     }},
                    {"stride = 0 is not from 1",
                     [](Sampler& d) {
                       conv1d(d.batch({4}), d.weight({2, 4, 1}), {}, {.stride = 0});
                     }},
                    {"must be [B, C, j] or [B, j, C]",
                     [](Sampler& d) {
                       conv1d(d.batch({}), d.weight({1, 1, 1}));
                     }}}},
    {.name = "conv1d_in_groups",
     .dtypes = {DType::float32},
     .sample =
         [](Sampler& draw) {
           return convolution_inputs(draw, {4, draw.width + 1, 3});
         },
     .run = [](const Items& in) -> Items {
       return {conv1d(in[0].batch(), in[1].dense(), in[2].dense(),
                      {.stride = 2, .padding = 1, .dilation = 2, .groups = 2})};
     },
     .is_invariant_on_gpu = false,
     // The new lengths size the result.
     .may_synchronize = true},
};

}  // namespace
}  // namespace jagged::test

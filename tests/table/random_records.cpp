#include "tests/table/record.h"

namespace jagged::test {
namespace {

Items tokens_and_seeds(Sampler& draw) {
  return {draw.tokens({draw.width + 1}), draw.per_sequence({}, DType::int64),
          draw.uniform(draw.per_sequence({}, DType::int32), 0, 9)};
}

const Records kRandomRecords = {
    {.name = "random_numbers",
     .sample = tokens_and_seeds,
     .run =
         [](const Items& in) {
           const Tensor& seeds = in[1].dense();
           return std::visit(
               [&](const auto& x) -> Items {
                 return {uniform(x, seeds), normal(x, seeds, {.starts = in[2].dense()}),
                         dropout(x, 0.25, seeds, {.stream = 7})};
               },
               in[0].value);
         },
     .bad_inputs = {{"uniform: ",
                     [](Sampler& d) {
                       uniform(d.batch({4}), {1, 2});
                     }},
                    {"stream = -1 is not from 0",
                     [](Sampler& d) {
                       normal(d.batch({4}), {1, 2, 3}, {.stream = -1});
                     }},
                    {"p = 1.5 is not from 0 to 1",
                     [](Sampler& d) {
                       dropout(d.batch({4}), 1.5, {1, 2, 3});
                     }}}},
    {.name = "sample",
     .dtypes = {DType::float32, DType::bfloat16},
     .sample = tokens_and_seeds,
     .run =
         [](const Items& in) {
           const Tensor& seeds = in[1].dense();
           return std::visit(
               [&](const auto& x) -> Items {
                 return {sample(
                     x, seeds,
                     {.temperature = 0.7, .top_k = 5, .top_p = 0.9, .starts = in[2].dense()})};
               },
               in[0].value);
         },
     .bad_inputs = {{"top_k = 0 is not positive",
                     [](Sampler& d) {
                       sample(d.batch({4}), {1, 2, 3}, {.top_k = 0});
                     }},
                    {"top_p = 2 is not from 0 to 1",
                     [](Sampler& d) {
                       sample(d.batch({4}), {1, 2, 3}, {.top_p = 2});
                     }},
                    {"temperature must be finite",
                     [](Sampler& d) {
                       sample(d.batch({4}), {1, 2, 3}, {.temperature = -1});
                     }},
                    {"the logits must be [B, ..., classes]",
                     [](Sampler& d) { sample(d.weight({4}), {1}); }}},
     .tolerance = 0,
     .has_gradient = false},
};

}  // namespace
}  // namespace jagged::test

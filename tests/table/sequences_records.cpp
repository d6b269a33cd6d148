#include "tests/table/record.h"

namespace jagged::test {
namespace {

const Records kTokenRecords = {
    {.name = "position_ids",
     .dtypes = {DType::int64, DType::int32},
     .sample = [](Sampler& draw) -> Items {
       return {draw.batch({}), draw.uniform(draw.per_sequence({}), 0, 1000)};
     },
     .run = [](const Items& in) -> Items {
       const JaggedTensor& x = in[0].batch();
       return {position_ids(x), position_ids(x, {.starts = in[1].dense(), .dtype = x.dtype()})};
     },
     .bad_inputs =
         {{"starts must not be negative, but starts[1] = -4",
           [](Sampler& draw) {
             position_ids(draw.batch({}), {.starts = on_device({0, -4, 0})});
           }},
          {"there are 3 sequences, but 2 starts",
           [](Sampler& draw) {
             position_ids(draw.batch({}), {.starts = on_device({0, 0})});
           }},
          {"sequence 2 has 2 tokens from position 2147483647",
           [](Sampler& draw) {
             position_ids(draw.batch({}), {on_device({0, INT32_MAX, INT32_MAX}), DType::int32});
           }},
          {"dtype must be i32 or i64, not f32",
           [](Sampler& draw) { position_ids(draw.batch({}), {.dtype = DType::float32}); }}},
     .tolerance = 0},
    {.name = "sequence_ids",
     .dtypes = {DType::int64, DType::int32},
     .sample = one_batch,
     .run = [](const Items& in) -> Items {
       return {sequence_ids(in[0].batch(), {.dtype = in[0].batch().dtype()})};
     },
     .tolerance = 0,
     .keeps_sequences = false},
    {.name = "arange",
     .dtypes = numeric_dtypes(),
     .sample = [](Sampler& draw) -> Items { return {draw.batch({draw.width}).values()}; },
     .run = [](const Items& in) -> Items {
       const Tensor& x = in[0].dense();
       const SymInt end = x.dtype() == DType::float16 ? x.size(0) : x.numel();
       return {arange(end, x.dtype()), arange(7, -end, -3, x.dtype())};
     },
     .bad_inputs = {{"step = 0", [](Sampler&) { arange(0, 4, 0); }},
                    {"not bool", [](Sampler&) { arange(2, DType::boolean); }},
                    {"value = 69999 does not fit in f16",
                     [](Sampler&) { arange(70'000, DType::float16); }},
                    {"value = 2147483648 does not fit in i32",
                     [](Sampler&) { arange(0, int64_t{1} << 32, int64_t{1} << 31, DType::int32); }},
                    {"past the limit of 2^56", [](Sampler&) { arange(INT64_MAX); }}},
     .tolerance = 0,
     .keeps_sequences = false},
    {.name = "first_and_last_token",
     .dtypes = all_dtypes(),
     .sample = [](Sampler& draw) -> Items {
       return {draw.batch({draw.width}), transposed_batch(draw)};
     },
     .run = [](const Items& in) -> Items {
       return {first_token(in[0].batch()), last_token(in[0].batch(), {.fill = 1}),
               first_token(in[1].batch(), {.fill = 1}), last_token(in[1].batch())};
     },
     .bad_inputs = {{"last_token: fill = 0.5 does not fit in i32",
                     [](Sampler& draw) {
                       last_token(draw.batch({}, DType::int32), {.fill = 0.5});
                     }}},
     .tolerance = 0},
};

}  // namespace
}  // namespace jagged::test

// Functions of one kind share a record, since moving the samples about costs more than they do.

#include <cmath>

#include "tests/table/record.h"

namespace jagged::test {
namespace {

// The items that function(in[0], in[1]) gives, for tensors of either kind.
template <class Function>
Items on_two(const Items& in, const Function& function) {
  return std::visit(function, in[0].value, in[1].value);
}

template <class Function>
Items on_one(const Items& in, const Function& function) {
  return std::visit(function, in[0].value);
}

Items one_operand(Sampler& draw) { return {draw.tokens({draw.width})}; }

Items two_operands(Sampler& draw) { return {draw.tokens({draw.width}), draw.tokens({draw.width})}; }

Items subtract_both_ways(const Items& in) {
  return on_two(in, [](const auto& a, const auto& b) { return Items{a - b, b - a}; });
}

Tensor frequencies(Sampler& draw, int64_t pairs) {
  return draw.uniform(draw.weight({std::min<int64_t>(pairs, 512)}, DType::float32), 0, 1).dense();
}

Items rotate_both_ways(const Items& in, RotaryOptions options) {
  return on_one(in, [&](const auto& x) {
    const Item halves = rotary_embedding(x, in[1].dense(), options);
    options.pairing = Pairing::adjacent;
    return Items{halves, rotary_embedding(x, in[1].dense(), options)};
  });
}

const Records kElementwiseRecords = {
    {.name = "arithmetic",
     .dtypes = numeric_dtypes(),
     .sample = two_operands,
     .run =
         [](const Items& in) {
           return on_two(in, [](const auto& a, const auto& b) {
             return Items{a + b,         a - b,         a * b, a / b,  -a,
                          minimum(a, b), maximum(a, b), 2 - a, a * 0.3};
           });
         },
     .bad_inputs =
         {{"add: f32[3, j", [](Sampler& draw) { draw.batch({4}) + draw.batch({3}); }},
          {"f32[2, 3] and f32[2] do not broadcast",
           [](Sampler& draw) {
             draw.weight({2, 3}) * draw.weight({2});
           }},
          {"sequence 0 has length 3",
           [](Sampler& draw) { draw.batch({}) - slice(draw.batch({}), 1, 0, 2); }},
          {"line up their dimensions", [](Sampler& draw) { draw.batch({3}) + draw.batch({}); }},
          {"as in [B, 1, D]",
           [](Sampler& draw) {
             draw.batch({4}) + draw.weight({3, 4});
           }},
          {"do not broadcast",
           [](Sampler& draw) {
             draw.batch({4}) + draw.weight({2, 1, 4});
           }},
          {"must stay first",
           [](Sampler& draw) {
             draw.batch({4}) + draw.weight({1, 1, 1, 4});
           }},
          {"is no single number", [](Sampler& draw) { draw.batch({4}) / draw.batch({4}).size(1); }},
          {"not defined for bools", [](Sampler& draw) { -draw.batch({4}, DType::boolean); }},
          {"4294967296 does not fit in i32",
           [](Sampler& draw) { draw.batch({4}, DType::int32) + (int64_t{1} << 32); }}}},
    {.name = "powers_and_remainders",
     .dtypes = numeric_dtypes(),
     .sample = [](Sampler& draw) -> Items {
       return {draw.tokens({draw.width}), draw.uniform(draw.tokens({draw.width}), 1, 3)};
     },
     .run =
         [](const Items& in) {
           return on_two(in, [](const auto& a, const auto& b) {
             return Items{floor_divide(a, b),
                          floor_divide(a, -b),
                          a % b,
                          a % -b,
                          pow(a, b),
                          pow(b, a),
                          pow(a, 2),
                          div(a, b, {RoundingMode::trunc})};
           });
         },
     .bad_inputs =
         {{"remainder: an integer is divided by zero",
           [](Sampler& draw) { draw.batch({4}, DType::int32) % 0; }},
          {"trunc_divide: an integer is divided by zero",
           [](Sampler& draw) { div(draw.batch({4}, DType::int64), 0, {RoundingMode::trunc}); }},
          {"no negative powers", [](Sampler& draw) { pow(draw.batch({4}, DType::int64), -1); }}}},
    {.name = "comparisons_and_logic",
     .dtypes = compute_dtypes(),
     .sample = two_operands,
     .run =
         [](const Items& in) {
           return on_two(in, [](const auto& a, const auto& b) {
             return Items{a == b,
                          a != b,
                          (a < b),
                          a <= b,
                          (a > b),
                          a >= b,
                          logical_and(a, b > 0),
                          logical_or(a > 0, b),
                          logical_xor(a, b),
                          logical_not(a),
                          isnan(a),
                          isfinite(a)};
           });
         },
     .tolerance = 0},
    {.name = "bitwise",
     .dtypes = {DType::boolean, DType::int32, DType::int64},
     .sample = two_operands,
     .run =
         [](const Items& in) {
           return on_two(in, [](const auto& a, const auto& b) {
             return Items{a & b, a | b, a ^ b, ~a};
           });
         },
     .bad_inputs = {{"for bools and integers, not f32", [](Sampler& draw) { ~draw.batch({4}); }}}},
    {.name = "where_and_clamp",
     .dtypes = numeric_dtypes(),
     .sample = [](Sampler& draw) -> Items {
       return {draw.tokens({1}, DType::boolean), draw.tokens({draw.width}),
               draw.weight({draw.width})};
     },
     .run =
         [](const Items& in) {
           return on_two(in, [&](const auto& is, const auto& x) {
             return Items{where(is, x, in[2].dense()),
                          where(is, 7, x),
                          clamp(x, -1, in[2].dense()),
                          masked_fill(x, x > in[2].dense(), 3),
                          nan_to_num(x),
                          bucketize(x, in[2].dense()),
                          bucketize(x, in[2].dense(), {.right = true})};
           });
         },
     .bad_inputs = {{"the condition must be bool",
                     [](Sampler& draw) { where(draw.batch({}), 1, 0); }},
                    {"masked_fill: the mask, bool[4], does not broadcast",
                     [](Sampler& draw) {
                       masked_fill(draw.batch({1}), draw.weight({4}, DType::boolean), 0);
                     }},
                    {"0.5 does not fit in i32",
                     [](Sampler& draw) {
                       masked_fill(draw.batch({}, DType::int32), draw.batch({}, DType::boolean),
                                   0.5);
                     }},
                    {"the boundaries must be a list",
                     [](Sampler& draw) {
                       bucketize(draw.batch({}), draw.weight({2, 2}));
                     }}},
     .tolerance = 0},
    {.name = "rounding",
     .dtypes = numeric_dtypes(),
     .sample = one_operand,
     .run =
         [](const Items& in) {
           return on_one(in, [](const auto& x) {
             return Items{abs(x), sign(x), floor(x), ceil(x), round(x), trunc(x), relu(x)};
           });
         },
     .tolerance = 0},
    {.name = "maths",
     .dtypes = numeric_dtypes(),
     .sample = one_operand,
     .run =
         [](const Items& in) {
           return on_one(in, [](const auto& x) {
             return Items{exp(x),        expm1(x), log(x), log1p(x), sqrt(x),     rsqrt(x),
                          reciprocal(x), sin(x),   cos(x), erf(x),   softplus(x), logsigmoid(x)};
           });
         },
     .tolerance = 4e-7},
    {.name = "activations",
     .sample = one_operand,
     .run =
         [](const Items& in) {
           return on_one(in, [](const auto& x) {
             return Items{tanh(x), sigmoid(x), silu(x), gelu(x), gelu(x, {Approximate::tanh})};
           });
         },
     .tolerance = 2e-7},
    {.name = "broadcast_per_sequence",
     .sample = [](Sampler& draw) -> Items {
       return {draw.tokens({draw.width}), draw.per_sequence({1, draw.width})};
     },
     .run = subtract_both_ways},
    {.name = "broadcast_across_heads",
     .sample = [](Sampler& draw) -> Items {
       return {draw.tokens({3, 1, 2}), draw.weight({draw.width, 1})};
     },
     .run = subtract_both_ways},
    {.name = "broadcast_with_tokens_last",
     .sample = [](Sampler& draw) -> Items {
       return {transpose(draw.batch({draw.width}), 1, 2), draw.per_sequence({1, 1})};
     },
     .run = subtract_both_ways},
    {.name = "mixed_dtypes",
     .dtypes = compute_dtypes(),
     .sample = [](Sampler& draw) -> Items {
       return {draw.tokens({draw.width}), draw.tokens({1}, DType::int32)};
     },
     .run = subtract_both_ways},
    {.name = "full_like",
     .dtypes = all_dtypes(),
     .sample = one_operand,
     .run =
         [](const Items& in) {
           return on_one(in, [](const auto& x) {
             return Items{zeros_like(x), ones_like(x), full_like(x, 5, DType::int32)};
           });
         },
     .bad_inputs = {{"0.5 does not fit in i32",
                     [](Sampler& draw) { full_like(draw.batch({}), 0.5, DType::int32); }}},
     .tolerance = 0},
    {.name = "rotary_embedding",
     .sample = [](Sampler& draw) -> Items {
       return {draw.tokens({5, draw.width}), frequencies(draw, draw.width / 2)};
     },
     .run = [](const Items& in) { return rotate_both_ways(in, {}); },
     .bad_inputs = {{"turn 6 features, but a head of",
                     [](Sampler& draw) {
                       rotary_embedding(draw.batch({2, 4}), draw.weight({3}));
                     }},
                    {"must be f32[n] or f32[3, n]",
                     [](Sampler& draw) {
                       rotary_embedding(draw.batch({4}), draw.weight({2, 2}));
                     }},
                    {"past the limit of 1024",
                     [](Sampler& draw) {
                       rotary_embedding(draw.batch({1026}), draw.weight({513}));
                     }},
                    {"x must be [B, j, D]",
                     [](Sampler& draw) { rotary_embedding(draw.batch({}), draw.weight({0})); }},
                    {"positions must be i32[B, j]",
                     [](Sampler& draw) {
                       rotary_embedding(draw.batch({4}), draw.weight({2}),
                                        {.positions = draw.batch({})});
                     }},
                    {"not a finite",
                     [](Sampler& draw) {
                       rotary_embedding(draw.batch({4}), draw.weight({2}), {.scale = NAN});
                     }}}},
    {.name = "rotary_embedding_with_options",
     .sample = [](Sampler& draw) -> Items {
       return {transpose(draw.batch({2, draw.width}), 1, 2),
               draw.uniform(draw.per_sequence({draw.width / 6}, DType::float32), 0, 1),
               draw.uniform(draw.batch({}, draw.width % 2 == 0 ? DType::int32 : DType::int64), -100,
                            1e6)};
     },
     .run =
         [](const Items& in) {
           return rotate_both_ways(in, {.positions = in[2].batch(), .scale = 1.2});
         },
     // Such positions turn a change of frequency into many whole turns.
     .is_gentle = false},
};

}  // namespace
}  // namespace jagged::test

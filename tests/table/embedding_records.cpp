#include "tests/table/record.h"

namespace jagged::test {
namespace {

constexpr int64_t kRows = 11;

Items ids_and_table(Sampler& draw) {
  return {draw.uniform(draw.batch({}, DType::int32), 0, kRows - 1),
          draw.weight({kRows, draw.width})};
}

Items look_up(const Items& in) {
  return in[0].visit([&](const auto& ids) { return embedding(ids, in[1].dense()); });
}

// With the sampler's lengths, [3, 1, 2].
JaggedTensor batch_of_ids(const std::vector<int64_t>& ids) {
  return {on_device(ids), Ragged::from_lengths({3, 1, 2})};
}

template <BagMode kMode>
Items reduce_bags(const Items& in) {
  EmbeddingBagOptions options{.mode = kMode};
  if (in.size() > 2) options.per_sample_weights = in[2].batch();
  return {embedding_bag(in[0].batch(), in[1].dense(), options)};
}

// A float32 sum of 1,500 terms near 1 is off by more than the default, where they cancel.
constexpr double kSumTolerance = 5e-5;

const Records kEmbeddingRecords = {
    {.name = "embedding",
     .dtypes = all_dtypes(),
     .sample = [](Sampler& draw) -> Items {
       return {draw.uniform(draw.tokens({}, DType::int64), 0, kRows - 1),
               draw.weight({kRows, draw.width})};
     },
     .run = look_up,
     .bad_inputs = {{"embedding: id 11, at token 1 of sequence 2, is out of range for 11 rows",
                     [](Sampler& draw) {
                       embedding(batch_of_ids({0, 1, 2, 3, 4, 11}), draw.weight({11, 4}));
                     }},
                    {"embedding: index -1, at position 1, is out of range for 11 rows",
                     [](Sampler& draw) {
                       embedding(on_device({0, -1}), draw.weight({11, 0}));
                     }},
                    {"the ids must be i32 or i64, not f32",
                     [](Sampler& draw) {
                       embedding(draw.batch({}), draw.weight({11, 4}));
                     }},
                    {"the table must be [rows, D], not f32[11]",
                     [](Sampler& draw) { embedding(on_device({0}), draw.weight({11})); }},
                    {"past the limit of 8 dimensions",
                     [](Sampler& draw) {
                       embedding(view(on_device({0}), Shape(8, 1)), draw.weight({11, 4}));
                     }}},
     .tolerance = 0},
    {.name = "embedding_of_several_ids_per_token",
     .dtypes = {DType::float32},
     .sample = [](Sampler& draw) -> Items {
       return {draw.uniform(transpose(draw.batch({2, 3}, DType::int32), 1, 2), 0, kRows - 1),
               draw.weight({kRows, draw.width})};
     },
     .run = look_up,
     .tolerance = 0},
    {.name = "embedding_bag_sum",
     .sample =
         [](Sampler& draw) {
           Items items = ids_and_table(draw);
           items.emplace_back(draw.batch({}));
           return items;
         },
     .run = reduce_bags<BagMode::sum>,
     .bad_inputs =
         {{"embedding_bag: id -2, at token 0 of sequence 1, is out of range for 11 rows",
           [](Sampler& draw) {
             embedding_bag(batch_of_ids({0, 1, 2, -2, 4, 5}), draw.weight({11, 4}));
           }},
          {"per_sample_weights need mode = sum",
           [](Sampler& draw) {
             const Items in = ids_and_table(draw);
             embedding_bag(in[0].batch(), in[1].dense(), {.per_sample_weights = draw.batch({})});
           }},
          {"sequence 0 has length 3",
           [](Sampler& draw) {
             const Items in = ids_and_table(draw);
             const JaggedTensor weights(draw.weight({6}), Ragged::from_lengths({2, 2, 2}));
             embedding_bag(in[0].batch(), in[1].dense(), {BagMode::sum, weights});
           }},
          {"the ids must be [B, j]",
           [](Sampler& draw) {
             embedding_bag(draw.batch({1}, DType::int32), draw.weight({11, 4}));
           }},
          {"the table must be f32, f16 or bf16",
           [](Sampler& draw) {
             embedding_bag(draw.batch({}, DType::int32), draw.weight({11, 4}, DType::int32));
           }}},
     .tolerance = kSumTolerance},
    {.name = "embedding_bag_mean", .sample = ids_and_table, .run = reduce_bags<BagMode::mean>},
    {.name = "embedding_bag_max",
     .sample = ids_and_table,
     .run = reduce_bags<BagMode::max>,
     .tolerance = 0},
};

}  // namespace
}  // namespace jagged::test

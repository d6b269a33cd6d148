// Views and conversions. They move no float, so the table is here mostly for their gradients.
#include "tests/table/record.h"

namespace jagged::test {
namespace {

Record of_views(const std::string& name, Items (*views)(const JaggedTensor&)) {
  return {.name = name,
          .dtypes = {DType::float32},
          .sample = [](Sampler& draw) -> Items {
            return {draw.batch({4, draw.width % 9})};
          },
          .run = [=](const Items& in) { return views(in[0].batch()); },
          .tolerance = 0,
          .gives_views = true};
}

Record across_sequences(Record record) {
  record.keeps_sequences = false;
  record.may_synchronize = true;
  return record;
}

Record padding(Record record) {
  record.pads = true;
  return across_sequences(std::move(record));
}

const Records kViewRecords = {
    of_views("views_of_features",
             [](const JaggedTensor& x) -> Items {
               return {flatten(x, 2),
                       unflatten(x, 2, {2, 2}),
                       permute(x, {0, 3, 1, 2}),
                       slice(x, 2, 1, {}, 2),
                       select(x, 2, -1),
                       split(x, 3, 2)[0],
                       expand(unsqueeze(x, 2), {-1, -1, 3, -1, -1})};
             }),
    of_views("slices_of_each_sequence",
             [](const JaggedTensor& x) -> Items {
               return {slice(x, 1, 1), slice(x, 1, 0, 2), slice(transpose(x, 1, 2), 2, -2)};
             }),
    across_sequences(of_views("slices_of_the_batch",
                              [](const JaggedTensor& x) -> Items {
                                return {slice(x, 0, 1), slice(x, 0, 0, {}, 2)};
                              })),
    across_sequences(of_views("dense_views",
                              [](const JaggedTensor& batch) -> Items {
                                const Tensor x = to_padded(batch, {.length = 3, .truncate = true});
                                return {flatten(x, 1),
                                        transpose(x, 0, 2),
                                        slice(x, 1, 0, {}, 2),
                                        select(x, 2, 1),
                                        expand(unsqueeze(x, 0), {2, -1, -1, -1, -1}),
                                        to_dense(from_dense(x))};
                              })),
    padding(of_views("padding",
                     [](const JaggedTensor& x) -> Items {
                       const Tensor left = to_padded(x, {.pad_value = 2, .side = Side::left});
                       const Tensor right = to_padded(x, {.pad_value = 2});
                       return {left, from_padded(right, x.ragged(), {Side::left}),
                               narrow(left, x.lengths()),
                               from_padded_mask(left, padding_mask(x.ragged()))};
                     })),
    across_sequences(of_views("values_and_offsets",
                              [](const JaggedTensor& x) -> Items {
                                const JaggedTensor packed = clone(x);
                                return {JaggedTensor(x.values() * 2, x.ragged()),
                                        JaggedTensor(packed.values(),
                                                     Ragged::from_offsets(packed.offsets()))};
                              })),
};

}  // namespace
}  // namespace jagged::test

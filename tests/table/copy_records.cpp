#include "tests/table/record.h"

namespace jagged::test {
namespace {

const Records kCopyRecords = {
    {.name = "clone",
     .dtypes = all_dtypes(),
     .sample = [](Sampler& draw) -> Items { return {draw.tokens({draw.width})}; },
     .run = [](const Items& in) { return in[0].visit([](const auto& x) { return clone(x); }); },
     .tolerance = 0},
    {.name = "from_padded_of_to_padded",
     .dtypes = all_dtypes(),
     .sample = [](Sampler& draw) -> Items { return {draw.batch({draw.width})}; },
     .run = [](const Items& in) -> Items {
       return {from_padded(to_padded(in[0].batch()), in[0].batch().ragged())};
     },
     .bad_inputs = {{"sequence 0 has 3 tokens, more than length = 2",
                     [](Sampler& draw) { to_padded(draw.batch({4}), {.length = 2}); }}},
     .tolerance = 0,
     .may_synchronize = true,
     .pads = true},
};

}  // namespace
}  // namespace jagged::test

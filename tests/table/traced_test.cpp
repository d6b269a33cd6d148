// Every record again as a compiled program, on other shapes than it was traced with.

#include "tests/support/backends.h"
#include "tests/table/items.h"

namespace jagged::test {
namespace {

class TracedTable : public OnBackend,
                    public testing::WithParamInterface<std::tuple<Record, TestedBackend>> {
 protected:
  void SetUp() override { start(std::get<1>(GetParam())); }

  Random random_{2};
};

TEST_P(TracedTable, EqualsEager) {
  const Record& record = std::get<0>(GetParam());
  // The copies make the record's own results intermediates, which the program lays out itself.
  const auto program = compile([&](const Slots& arguments) {
    Items results = record.run(items_of(arguments));
    for (Item& result : results) result = result.visit([](const auto& x) { return clone(x); })[0];
    return slots_of(results);
  });
  const auto check = [&](const Ints& lengths, int64_t width, DType dtype, bool dense,
                         Layout layout) {
    SCOPED_TRACE(text(dtype) + " " + testing::PrintToString(lengths) + " of " + text(width));
    Sampler sampler(lengths, width, dtype, dense, random_);
    const Items sample = with_context({}, [&] { return record.sample(sampler); });
    const Items arguments = arranged(sample, layout, random_);
    EXPECT_TRUE(
        are_close(items_of(program(slots_of(arguments))), record.run(arguments), record.tolerance));
  };
  const DType first = record.dtypes.front();
  for (const Ints& lengths : {Ints{3, 1, 2}, Ints{0, 4, 0, 17, 1}, Ints{1}, Ints{0, 0}, Ints{}}) {
    check(lengths, 6, first, false, Layout::scattered);
    check(lengths, 6, first, false, Layout::spare_tokens);
  }
  if (record.has_one_trace) {
    EXPECT_THAT(program.stats().retrace_reasons, testing::IsEmpty());
  }
  for (const int64_t width : {19, 1, 0}) {
    check({2, 5}, width, first, false, Layout::packed);
    check({2, 5, 1}, width, first, true, Layout::packed);
  }
  for (const DType dtype : record.dtypes) check({4, 2}, 6, dtype, false, Layout::scattered);
}

INSTANTIATE_TEST_SUITE_P(, TracedTable,
                         testing::Combine(testing::ValuesIn(table()), testing::ValuesIn(devices())),
                         [](const auto& test) {
                           return std::get<0>(test.param).name + "_on_" +
                                  std::get<1>(test.param).name;
                         });

}  // namespace
}  // namespace jagged::test

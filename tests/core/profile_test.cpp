#include <nlohmann/json.hpp>

#include "tests/io/files.h"
#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

using Json = nlohmann::json;

Json written_profile(const Context& context) {
  const Folder folder;
  context.write_profile(folder / "trace.json");
  return Json::parse(folder.read("trace.json"));
}

std::vector<Json> slices_on(const Json& profile, int track) {
  std::vector<Json> slices;
  std::ranges::copy_if(profile["traceEvents"], std::back_inserter(slices), [&](const Json& event) {
    return event["ph"] == "X" && event["tid"] == track;
  });
  return slices;
}

Names names_of(const std::vector<Json>& slices) {
  Names names;
  for (const Json& slice : slices) names.push_back(slice["name"]);
  return names;
}

JAGGED_TEST_ON(devices(), Profiles);

TEST_P(Profiles, HoldEachOperationOnceAndInOrder) {
  const JaggedTensor x = Random(1).normal({3, 2}, {2, 8});
  const auto attend =
      compile([](const JaggedTensor& y) { return scaled_dot_product_attention(y, y, y); });
  attend(x);
  context_->start_profile();
  attend(transpose(exp(x), 2, 2));
  context_->stop_profile();
  tanh(x);

  const Json profile = written_profile(*context_);
  for (const int track : {1, 2}) {
    const std::vector<Json> slices = slices_on(profile, track);
    if (track == 2 && !GetParam().cuda) {
      EXPECT_THAT(slices, testing::IsEmpty());
      continue;
    }
    ASSERT_EQ(names_of(slices), (Names{"exp", "scaled_dot_product_attention"}));
    EXPECT_EQ(slices[0]["args"]["inputs"], text(x.dtype()) + "[5, 2, 8] in 2 sequences");
    EXPECT_GT(slices[0]["dur"].get<double>(), 0);
    EXPECT_GE(slices[1]["ts"].get<double>() + 1,
              slices[0]["ts"].get<double>() + slices[0]["dur"].get<double>());
  }
}

TEST(Profile, StartsAfreshAndNeedsAStart) {
  Context context;
  const ContextScope scope(context);
  EXPECT_INVALID(written_profile(context), "call start_profile() first");
  context.start_profile();
  exp(zeros({1}));
  context.start_profile();
  EXPECT_THAT(slices_on(written_profile(context), 1), testing::IsEmpty());
  EXPECT_FILE_ERROR(context.write_profile("/no/such/folder.json"), "folder.json", "write_profile");
}

TEST(Profile, KeepsOnlyTheLatest) {
  Context context;
  const ContextScope scope(context);
  context.start_profile();
  for (int i = 0; i < 100'003; ++i) zeros({});
  const Folder folder;
  context.write_profile(folder / "trace.json");
  EXPECT_TRUE(folder.read("trace.json").ends_with("{\"dropped\":3}}\n"));
}

}  // namespace
}  // namespace jagged::test

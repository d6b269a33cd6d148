#include "src/io/function/format.h"
#include "tests/io/files.h"
#include "tests/support/programs.h"

namespace jagged::test {
namespace {

JAGGED_TEST_ON(devices(), SavedFunction);

Function saved_and_loaded(const Function& function, const LoadFunctionOptions& options = {}) {
  const Folder folder;
  function.save(folder / "f");
  return load_function(folder / "f", options);
}

JaggedTensor first_output(const Function& function, const Values& inputs) {
  return std::get<JaggedTensor>(function(inputs)[0]);
}

auto fails_with(const std::string& message) {
  return testing::ThrowsMessage<FileError>(HasSubstr(message));
}

TEST_P(SavedFunction, HasTheSameBitsOnAnyBatch) {
  Random random(1);
  const PackedWeight weight = pack_weight(random.normal({24, 8}));
  const auto model = [&](Batch x) {
    const auto qkv = split(unflatten(linear(x, weight), 2, {6, 4}), 2, 2);
    return gelu(scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {.causal = true}) * -0.1);
  };
  const Function loaded = saved_and_loaded(export_function(model, random.normal({2, 3}, {8})));
  EXPECT_THAT(loaded.inputs(), ElementsAre("x"));
  EXPECT_THAT(loaded.outputs(), ElementsAre("y"));
  for (const Ints& lengths : awkward_lengths()) {
    const JaggedTensor x = random.scatter(random.normal(lengths, {8}));
    EXPECT_TRUE(same_bits(first_output(loaded, {x}), compile(model)(x)));
  }
  EXPECT_EQ(loaded.stats().traces, 1);

  const JaggedTensor x = random.normal({2, 5}, {8});
  const auto gradient = [&](const auto& function) {
    const auto [y, pullback] = vjp(function, x);
    return std::get<0>(pullback(y));
  };
  const Function again = saved_and_loaded(loaded);
  EXPECT_TRUE(are_close({gradient([&](Batch own) { return first_output(again, {own}); })},
                        {gradient(model)}, 1e-5));
}

TEST_P(SavedFunction, RunsOnTheCpuWhereverItWasRecorded) {
  const Tensor table = counting({4, 1});
  const auto model = [&](Batch x) { return embedding(position_ids(x), table) * x; };
  const Function loaded =
      saved_and_loaded(export_function(model, counting({2}, {1})), {.device = Device::cpu()});
  const JaggedTensor y = first_output(loaded, {to(counting({1, 2}, {1}), Device::cpu())});
  EXPECT_EQ(y.device(), Device::cpu());
  EXPECT_EQ(sequences(y), (Nested{{1}, {2, 6}}));
}

TEST_P(SavedFunction, KeepsItsOwnCopyOfWhatWasCaptured) {
  const Tensor shift = ones({});
  const JaggedTensor prefix = counting({1, 2}, {});
  const Function function = export_function(
      [&](Batch x) {
        return cat({prefix, x + shift}, 0);
      },
      prefix);
  copy_(shift, full({}, 9));
  EXPECT_EQ(sequences(first_output(saved_and_loaded(function), {counting({1}, {})})),
            (Nested{{1}, {2, 3}, {2}}));
}

TEST_P(SavedFunction, RefusesInputsThatItWasNotRecordedFor) {
  const auto model = [](Batch x, const SymInt& k) {
    return std::map<std::string, JaggedTensor>{{"shifted", x.size(0) > 1 ? x + k : -x}};
  };
  const Function loaded = saved_and_loaded(export_function(model, counting({1, 1}, {}), 3));
  EXPECT_THAT(loaded.outputs(), ElementsAre("shifted"));
  EXPECT_EQ(floats(first_output(loaded, {counting({0, 1, 1}, {}), 10})), (Floats{11, 12}));
  EXPECT_INVALID(loaded({counting({2}, {}), 3}), "but here x0.size(0) = 1");
  EXPECT_INVALID(loaded({counting({1, 1}, {2}), 3}),
                 "x0 is f32 of 3 dimensions, ragged in 1, but must be f32 of 2");
  EXPECT_INVALID(Function({.body = [](const Values& x) { return x; }}).save("f"),
                 "save export_function(");
}

TEST(SavedFunctionOnCpu, TakesTheUsersOperationByName) {
  const auto times = [](float factor) {
    return Operation(
        {.name = "times",
         .shape_rule =
             [](const Values& x) {
               return std::vector<ResultType>{{DType::float32, std::get<Tensor>(x[0]).sizes()}};
             },
         .cpu =
             [=](const Values& x, const Values& y) {
               copy_(std::get<Tensor>(y[0]), std::get<Tensor>(x[0]) * factor);
             }});
  };
  const Operation twice = times(2);
  const auto mapped = vmap([&](const Tensor& x) { return std::get<Tensor>(twice({x})[0]); });
  const Function function = export_function(mapped, counting({1}, {}));
  EXPECT_THAT([&] { saved_and_loaded(function); },
              fails_with("your operation \"times\"; pass that in"));
  const Function loaded = saved_and_loaded(function, {.operations = {times(3)}});
  EXPECT_EQ(sequences(first_output(loaded, {counting({2, 1}, {})})), (Nested{{3, 6}, {9}}));
}

class DamagedFunction : public testing::Test {
 protected:
  void SetUp() override {
    const Tensor weight = counting({3, 2});
    export_function([&](Batch x) { return softmax(linear(x, weight), 2); }, x_).save(folder_ / "f");
  }

  // With a checksum that fits, as a faulty writer would leave it.
  Function with_graph_edited(const std::string& from, const std::string& to) const {
    const Checkpoint file = load_safetensors(folder_ / "f");
    auto metadata = file.metadata();
    std::string& graph = metadata[io::kGraphKey];
    graph.replace(graph.find(from), from.size(), to);
    io::Checksum checksum;
    checksum.add(graph);
    checksum.add(file.tensor("0"));
    metadata[io::kChecksumKey] = checksum.text();
    save_safetensors(folder_ / "edited", {{"0", file.tensor("0")}}, {metadata});
    return load_function(folder_ / "edited");
  }

  const Folder folder_;
  const JaggedTensor x_ = counting({2, 1}, {2});
};

TEST_F(DamagedFunction, AnyChangedByteIsAnError) {
  const std::string bytes = folder_.read("f");
  for (size_t i = 0; i < bytes.size(); i += i + 40 < bytes.size() ? 7 : 1) {
    std::string changed = bytes;
    changed[i] ^= 1;
    EXPECT_THROW(load_function(folder_.write("g", changed)), FileError) << "byte " << i;
  }
  EXPECT_THROW(load_function(folder_.write("g", bytes.substr(0, bytes.size() - 1))), FileError);
}

TEST_F(DamagedFunction, AGraphThatBreaksARecordIsAnError) {
  EXPECT_THAT([&] { with_graph_edited("softmax", "hardmax"); },
              fails_with("\"hardmax\", which this library lacks"));
  EXPECT_THAT([&] { with_graph_edited("\"integer\":2", "\"bool\":true"); },
              fails_with("such an attribute dim"));
  EXPECT_THAT([&] { with_graph_edited("\"integer\":2", R"("choice":[7,"relu"])"); },
              fails_with("an option has an unknown value"));
  EXPECT_THAT([&] { with_graph_edited("\"arguments\":[0]", "\"arguments\":[70]"); },
              fails_with("70 names nothing"));
  EXPECT_THAT([&] { with_graph_edited("\"steps\"", "\"stops\""); }, fails_with("not valid"));
  EXPECT_INVALID(with_graph_edited("\"integer\":2", "\"integer\":9")({x_}), "dimension 9");
  EXPECT_INVALID(with_graph_edited("\"inputs\":[0,", "\"inputs\":[null,")({x_}),
                 "wrong kind of input");
}

TEST_F(DamagedFunction, OtherFilesAreNamed) {
  save_safetensors(folder_ / "plain", {{"x", x_}});
  EXPECT_THAT([&] { load_function(folder_ / "plain"); }, fails_with("holds no function"));
  save_safetensors(folder_ / "newer", {}, {{{io::kVersionKey, "2"}}});
  EXPECT_THAT([&] { load_function(folder_ / "newer"); }, fails_with("version \"2\""));
}

}  // namespace
}  // namespace jagged::test

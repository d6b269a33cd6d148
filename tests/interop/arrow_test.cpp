#include <jagged/interop/arrow.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <numeric>

#include "tests/support/backends.h"
#include "tests/support/gpu.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

// Another library's column. Each buffer has its exact size, so that the sanitizer sees an overrun.
class ForeignColumn {
 public:
  using Bytes = std::vector<uint8_t>;

  // An empty buffer is passed as null.
  ForeignColumn(const char* format, int64_t length, std::vector<Bytes> buffers,
                std::unique_ptr<ForeignColumn> child = nullptr)
      : buffers_(std::move(buffers)), child_(std::move(child)) {
    pointers.reserve(buffers_.size());
    for (const Bytes& buffer : buffers_) pointers.push_back(buffer.data());
    schema.format = format;
    array.length = length;
    array.null_count = -1;
    array.n_buffers = std::ssize(pointers);
    array.buffers = pointers.data();
    if (child_) {
      child_schema_ = &child_->schema;
      child_array_ = &child_->array;
      schema.n_children = array.n_children = 1;
      schema.children = &child_schema_;
      array.children = &child_array_;
    }
    count_releases(schema, schema_releases);
    count_releases(array, array_releases);
  }

  template <class Struct>
  static void count_releases(Struct& target, int& counter) {
    target.private_data = &counter;
    target.release = [](Struct* self) {
      ++*static_cast<int*>(self->private_data);
      self->release = nullptr;
    };
  }

  ForeignColumn& child() { return *child_; }
  JaggedTensor read(const FromArrowOptions& options = {}) {
    return std::get<JaggedTensor>(from_arrow(&schema, &array, options));
  }

  ArrowSchema schema = {};
  ArrowArray array = {};
  std::vector<const void*> pointers;
  int schema_releases = 0;
  int array_releases = 0;

 private:
  std::vector<Bytes> buffers_;
  std::unique_ptr<ForeignColumn> child_;
  ArrowSchema* child_schema_ = nullptr;
  ArrowArray* child_array_ = nullptr;
};

template <class T>
ForeignColumn::Bytes buffer_of(const std::vector<T>& numbers, size_t lead = 0) {
  ForeignColumn::Bytes bytes(lead + numbers.size() * sizeof(T));
  if (!numbers.empty()) std::memcpy(bytes.data() + lead, numbers.data(), bytes.size() - lead);
  return bytes;
}

// 0, 1, 2, ...
std::unique_ptr<ForeignColumn> float_column(int64_t length, size_t lead = 0) {
  Floats numbers(length);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  return std::make_unique<ForeignColumn>(
      "f", length, std::vector<ForeignColumn::Bytes>{{}, buffer_of(numbers, lead)});
}

// Lists over six floats.
ForeignColumn list_column(const std::vector<int32_t>& offsets, ForeignColumn::Bytes validity = {}) {
  return {
      "+l", std::ssize(offsets) - 1, {std::move(validity), buffer_of(offsets)}, float_column(6)};
}

ForeignColumn view_column(const Ints& offsets, const Ints& sizes) {
  return {"+vL", std::ssize(sizes), {{}, buffer_of(offsets), buffer_of(sizes)}, float_column(6)};
}

// Gives its chunks, and then `last_code`.
struct ForeignStream {
  ForeignStream(ForeignColumn& type, std::vector<ForeignColumn*> given, int code = 0)
      : type(type), chunks(std::move(given)), last_code(code) {}

  static ForeignStream& of(ArrowArrayStream* stream) {
    return *static_cast<ForeignStream*>(stream->private_data);
  }

  ForeignColumn& type;
  std::vector<ForeignColumn*> chunks;
  int last_code;
  size_t next = 0;
  int releases = 0;
  ArrowArrayStream stream = {
      .get_schema =
          [](ArrowArrayStream* self, ArrowSchema* out) {
            *out = of(self).type.schema;
            return 0;
          },
      .get_next =
          [](ArrowArrayStream* self, ArrowArray* out) {
            ForeignStream& state = of(self);
            if (state.next == state.chunks.size()) {
              out->release = nullptr;
              return state.last_code;
            }
            *out = state.chunks[state.next++]->array;
            return 0;
          },
      .get_last_error = [](ArrowArrayStream*) -> const char* { return nullptr; },
      .release =
          [](ArrowArrayStream* self) {
            ++of(self).releases;
            self->release = nullptr;
          },
      .private_data = this};
};

TEST(ArrowIn, SharesTheValuesOfItsRowsUntilTheLastViewIsGone) {
  ForeignColumn column = list_column({0, 1, 3, 3, 4});
  column.array.offset = 1;
  column.array.length = 3;
  column.child().array.offset = 2;
  column.child().array.length = 4;
  {
    const Tensor values = column.read().values();
    EXPECT_EQ(floats(values), (Floats{3, 4, 5}));
    EXPECT_EQ(values.data(), static_cast<const float*>(column.child().pointers[1]) + 3);
    EXPECT_FALSE(values.is_writable());
    EXPECT_EQ(column.schema_releases, 1);
    EXPECT_EQ(column.array_releases, 0);
  }
  EXPECT_EQ(column.array_releases, 1);
  EXPECT_EQ(column.child().array_releases, 0);
  EXPECT_INVALID(column.read(), "the schema is null, or was released");
}

TEST(ArrowIn, AnErrorReleasesBothStructsOnce) {
  for (const char* format : {"+l", "u"}) {
    ForeignColumn column = list_column({0, 1, 3}, {0b01});
    column.schema.format = format;
    EXPECT_THROW(column.read(), InvalidArgument);
    EXPECT_EQ(column.schema_releases, 1);
    EXPECT_EQ(column.array_releases, 1);
    EXPECT_EQ(column.array.release, nullptr);
  }
}

TEST(ArrowIn, FindsAnUncountedNullAtEveryBit) {
  for (int row = 3; row < 131; ++row) {
    ForeignColumn::Bytes validity(17, 0xff);
    validity[row / 8] ^= 1 << row % 8;
    validity[0] ^= 0b100;
    ForeignColumn column = list_column(std::vector<int32_t>(132), validity);
    column.array.offset = 3;
    column.array.length = 128;
    EXPECT_INVALID(column.read(), "from_arrow: row " + std::to_string(row - 3) + " is null");
  }
}

TEST(ArrowIn, LeavesOutWhatANullHides) {
  ForeignColumn column = list_column({0, 1, 4, 6}, {0b101});
  const JaggedTensor x = column.read({.null_lists_as_empty = true});
  EXPECT_EQ(sequences(x), (Nested{{0}, {}, {4, 5}}));
  EXPECT_EQ(floats(x.values()), (Floats{0, 4, 5}));
  EXPECT_EQ(column.array_releases, 1);
}

TEST(ArrowIn, ViewsMayOverlapAndComeInAnyOrder) {
  EXPECT_EQ(sequences(view_column({4, 6, 0, 1}, {2, 0, 3, 1}).read()),
            (Nested{{4, 5}, {}, {0, 1, 2}, {1}}));
}

TEST(ArrowIn, CopiesUnalignedBuffers) {
  ForeignColumn column("+L", 2, {{}, buffer_of(Ints{0, 1, 3}, 1)}, float_column(3, 1));
  for (const void** buffer : {&column.pointers[1], &column.child().pointers[1]}) {
    *buffer = static_cast<const char*>(*buffer) + 1;
  }
  EXPECT_EQ(sequences(column.read()), (Nested{{0}, {1, 2}}));
}

TEST(ArrowIn, AnEmptyArrayNeedsNoBuffers) {
  ForeignColumn column("+l", 0, {{}, {}}, float_column(0));
  EXPECT_EQ(column.read().size(0), 0);
}

TEST(ArrowIn, MalformedOffsetsAreNamedByRow) {
  EXPECT_INVALID(list_column({0, 4, 2, 6}).read(), "row 1 has offset 4 and length -2");
  EXPECT_INVALID(list_column({-1, 2}).read(), "row 0 has offset -1");
  EXPECT_INVALID(list_column({0, 2, 7}).read(), "row 1 has offset 2 and length 5 in a child of");
  EXPECT_INVALID(view_column({0, 1}, {1, INT64_MAX}).read(), "row 1 has offset 1");
  EXPECT_INVALID(view_column({2, 4}, {2, 3}).read(), "row 1 has offset 4 and length 3");
  EXPECT_INVALID(view_column({-1, 1}, {2, 3}).read(), "row 0 has offset -1");
  ForeignColumn wrapping("+L", 2, {{}, buffer_of(Ints{0, INT64_MAX, INT64_MIN})}, float_column(6));
  EXPECT_INVALID(wrapping.read(), "row 0 has offset 0");
}

TEST(ArrowIn, MalformedStructsAreErrors) {
  const std::pair<void (*)(ForeignColumn&), const char*> faults[] = {
      {[](ForeignColumn& x) { x.array.length = -1; }, "its length or offset"},
      {[](ForeignColumn& x) { x.array.n_buffers = 1; }, "its number of buffers"},
      {[](ForeignColumn& x) { x.array.null_count = 1; }, "no validity bitmap"},
      {[](ForeignColumn& x) { x.array.n_children = 0; }, "a child is missing"},
      {[](ForeignColumn& x) { x.array.release = nullptr; }, "the array is null, or was released"},
      {[](ForeignColumn& x) { x.child().pointers[1] = nullptr; }, "a buffer is missing"},
      {[](ForeignColumn& x) { x.schema.n_children = 0; }, "its list has no child"},
      {[](ForeignColumn& x) { x.schema.format = "+w:x"; }, "the unknown format '+w:x'"}};
  for (const auto& fault : faults) {
    ForeignColumn column = list_column({0, 2});
    fault.first(column);
    EXPECT_INVALID(column.read(), fault.second);
  }
  ForeignColumn pairs("+w:2", 3, {{}}, float_column(5));
  EXPECT_INVALID(pairs.read(), "its child is too short");
  EXPECT_INVALID(from_arrow(nullptr), "the stream is null");
}

TEST(ArrowIn, ATensorsParametersMustSuitItsStorage) {
  for (const std::vector<int64_t>& shape : {Ints{2, 2}, Ints{-2, -3}, Ints{INT64_MAX, 4}}) {
    const std::string metadata = detail::arrow::tensor_metadata(shape);
    ForeignColumn column("+w:6", 1, {{}}, float_column(6));
    column.schema.metadata = metadata.data();
    EXPECT_INVALID(column.read(), "does not describe a fixed_shape_tensor of 6 elements");
  }
}

// Large batches take over the lists of earlier ones.
TEST(ArrowIn, ALargeColumnKeepsNothingOfTheOneBefore) {
  for (const auto& [rows, tokens] : {std::pair{150000, 4}, {140000, 6}, {145000, 1}}) {
    std::vector<int32_t> offsets(rows + 1, 6);
    offsets[0] = 6 - tokens;
    ForeignColumn column = list_column(offsets);
    const JaggedTensor x = column.read();
    Ints expected(rows + 1, tokens);
    expected[0] = 0;
    EXPECT_TRUE(ints(x.offsets()) == expected);
    EXPECT_EQ(ints(sum(x.lengths(), 0)), Ints{tokens});
  }
}

TEST(ArrowStream, JoinsItsChunksAndReleasesEverything) {
  ForeignColumn first = list_column({0, 2});
  ForeignColumn none = list_column({0});
  ForeignColumn last = list_column({2, 3, 5});
  ForeignStream source(first, {&first, &none, &last});
  const auto x = std::get<JaggedTensor>(from_arrow(&source.stream));
  EXPECT_EQ(sequences(x), (Nested{{0, 1}, {2}, {3, 4}}));
  EXPECT_THAT((std::array{source.releases, first.schema_releases, first.array_releases,
                          none.array_releases, last.array_releases}),
              testing::Each(1));

  ForeignStream no_chunks(first, {});
  EXPECT_EQ(std::get<JaggedTensor>(from_arrow(&no_chunks.stream)).size(0), 0);
}

TEST(ArrowStream, AFailureReleasesWhatCameBefore) {
  ForeignColumn chunk = list_column({0, 2});
  ForeignStream source(chunk, {&chunk}, EIO);
  EXPECT_THAT([&] { from_arrow(&source.stream); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("failed: Input/output error")));
  EXPECT_THAT((std::array{source.releases, chunk.schema_releases, chunk.array_releases}),
              testing::Each(1));
}

TEST(ArrowOut, AChildThatIsMovedOutOutlivesItsParent) {
  Floats memory(6);
  bool is_freed = false;
  ArrowSchema schema;
  ArrowArray array;
  to_arrow(JaggedTensor(Tensor::borrow(memory, {3, 2}, {.deleter = [&] { is_freed = true; }}),
                        Ragged::from_lengths({1, 2})),
           &schema, &array);
  EXPECT_STREQ(schema.format, "+L");
  EXPECT_STREQ(schema.children[0]->format, "+w:2");
  EXPECT_STREQ(schema.children[0]->children[0]->format, "f");
  schema.release(&schema);
  EXPECT_EQ(schema.release, nullptr);
  const auto* offsets = static_cast<const int64_t*>(array.buffers[1]);
  EXPECT_EQ(Ints(offsets, offsets + array.length + 1), (Ints{0, 1, 3}));

  ArrowArray tokens = *array.children[0];
  array.children[0]->release = nullptr;
  array.release(&array);
  EXPECT_FALSE(is_freed);
  EXPECT_EQ(tokens.children[0]->length, 6);
  EXPECT_EQ(tokens.children[0]->buffers[1], memory.data());
  tokens.release(&tokens);
  EXPECT_TRUE(is_freed);
}

TEST(ArrowOut, EveryDTypeComesBackWithoutItsHoles) {
  Random random(1);
  for (const DType dtype : kAllDTypes) {
    if (dtype == DType::bfloat16) continue;
    const JaggedTensor x = to(counting({3, 0, 9}, {2}), dtype);
    ArrowSchema schema;
    ArrowArray array;
    to_arrow(random.scatter(x), &schema, &array);
    EXPECT_EQ(array.children[0]->length, 12);
    EXPECT_TRUE(same_bits(std::get<JaggedTensor>(from_arrow(&schema, &array)), x));
  }
}

TEST(ArrowOut, RefusesOffsetsThatARequestedListCannotHold) {
  const int64_t tokens = int64_t{1} << 31;
  const JaggedTensor x(zeros({tokens, 0}), Ragged::from_lengths({tokens}));
  const ForeignColumn requested(
      "+l", 0, {},
      std::make_unique<ForeignColumn>("+w:0", 0, std::vector<ForeignColumn::Bytes>{},
                                      float_column(0)));
  ArrowSchema schema = {};
  ArrowArray array = {};
  EXPECT_INVALID(to_arrow(x, &schema, &array, {.requested_schema = &requested.schema}),
                 "cannot count 2147483648 values; request a large list");
  EXPECT_EQ(schema.release, nullptr);
}

JAGGED_TEST_ON(devices(), Arrow);

TEST_P(Arrow, ColumnsAreOnTheCpuUnderAnyContext) {
  ForeignColumn column = list_column({0, 1, 4, 6}, {0b101});
  const JaggedTensor x =
      column.read({.dtype = DType::float16, .fill_value = 0, .null_lists_as_empty = true});
  EXPECT_EQ(x.device(), Device::cpu());
  if (!current_device().is_cuda()) return;
  ArrowArray array;
  EXPECT_INVALID(to_arrow(to(x, current_device()), nullptr, &array), "move it to the CPU");
}

}  // namespace
}  // namespace jagged::test

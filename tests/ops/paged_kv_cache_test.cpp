#include <map>

#include "tests/trace/programs.h"

namespace jagged::test {
namespace {

JAGGED_TEST_ON(devices(), KVCache);

// Two layers with one number to a token, beside plain lists of what each sequence should hold.
class MirroredCache {
 public:
  explicit MirroredCache(int64_t pages)
      : cache({.layers = 2, .pages = pages, .page_size = 4, .kv_heads = 1, .head_size = 1}) {}

  void extend(const Ints& ids, const Ints& counts) {
    const PagedKV kv = cache.extend(ids, counts);
    const JaggedTensor x = counting(counts, {1, 1}) + next_;
    next_ += 100;
    for (int layer = 0; layer < 2; ++layer) append_kv(kv.layer(layer), x + layer, -x);
    const Nested added = sequences(x);
    for (size_t i = 0; i < ids.size(); ++i) {
      std::ranges::copy(added[i], std::back_inserter(expected[ids[i]]));
    }
  }

  void expect_intact() {
    for (const auto& [id, tokens] : expected) {
      ASSERT_EQ(cache.length(id), std::ssize(tokens));
      const PagedKV kv = cache.extend({id}, {0}).layer(1);
      const auto read = [&](const Tensor& pool) {
        const Tensor pages = index_select(pool, 0, std::get<JaggedTensor>(kv.page_table).values());
        return slice(flatten(pages), 0, 0, tokens.size());
      };
      ASSERT_EQ(floats(read(kv.keys) - 1), tokens);
      ASSERT_EQ(floats(-read(kv.values)), tokens);
    }
  }

  PagedKVCache cache;
  std::map<int64_t, Floats> expected;

 private:
  int next_ = 0;
};

TEST_P(KVCache, RandomUseKeepsEverySequenceAndLosesNoPage) {
  Random random(1);
  MirroredCache mirrored(12);
  PagedKVCache& cache = mirrored.cache;
  auto& expected = mirrored.expected;
  int refusals = 0;
  for (int step = 0; step < 150 && !HasFailure(); ++step) {
    if (expected.empty() || random.one_in(8)) expected[cache.add()];
    const int64_t id =
        std::next(expected.begin(), random.between(0, std::ssize(expected) - 1))->first;
    if (random.one_in(3) && expected.size() < 6) {
      expected[cache.fork(id)] = expected[id];
    } else if (random.one_in(4)) {
      expected[id].resize(random.between(0, cache.length(id)));
      cache.truncate(id, std::ssize(expected[id]));
    } else if (random.one_in(3)) {
      cache.release(id);
      expected.erase(id);
    } else {
      Ints ids;
      Ints counts;
      for (const auto& entry : expected) {
        ids.push_back(entry.first);
        counts.push_back(random.pick({0, 1, 1, 6}));
      }
      const int64_t free = cache.free_pages();
      try {
        mirrored.extend(ids, counts);
      } catch (const OutOfPages&) {
        ++refusals;
        EXPECT_EQ(cache.free_pages(), free);
      }
    }
    if (step % 3 == 0) mirrored.expect_intact();
  }
  EXPECT_GT(refusals, 3);
  for (const auto& entry : expected) cache.release(entry.first);
  EXPECT_EQ(cache.free_pages(), 12);
}

TEST_P(KVCache, ForksTakeNoMorePagesThanTheyMust) {
  MirroredCache mirrored(4);
  PagedKVCache& cache = mirrored.cache;
  const int64_t first = cache.add();
  mirrored.extend({first}, {6});
  const Ints ids = {first, cache.fork(first), cache.fork(first)};
  for (const int64_t id : ids) mirrored.expected[id] = mirrored.expected[first];
  EXPECT_EQ(cache.free_pages(), 2);
  EXPECT_THAT(
      [&] {
        mirrored.extend(ids, {1, 1, 3});
      },
      testing::ThrowsMessage<OutOfPages>(
          "PagedKVCache::extend: 3 pages are needed, but only 2 of 4 are free"));
  mirrored.extend(ids, {1, 1, 2});
  EXPECT_EQ(cache.free_pages(), 0);
  mirrored.expect_intact();
}

TEST_P(KVCache, MisuseIsNamedAndChangesNothing) {
  MirroredCache mirrored(2);
  PagedKVCache& cache = mirrored.cache;
  const int64_t gone = cache.add();
  cache.release(gone);
  const int64_t id = cache.add();
  mirrored.extend({id}, {3});
  EXPECT_INVALID(cache.release(gone), "release: sequence 0 has been released");
  EXPECT_INVALID(cache.fork(2), "fork: sequence 2 was never added");
  EXPECT_INVALID(cache.truncate(id, 4), "length = 4 is out of range for sequence 1, which has 3");
  EXPECT_INVALID(cache.extend({id, id}, {2, 1}), "sequence 1 is named twice");
  EXPECT_INVALID(cache.extend({id}, {-1}), "counts[0] = -1 is negative");
  EXPECT_INVALID(cache.extend({id}, {1, 1}), "there are 1 sequences, but 2 counts");
  EXPECT_THROW(cache.extend({id}, Ints{INT64_MAX}), OutOfPages);
  EXPECT_TRACE_ERROR(compile([&](const Tensor&) { cache.extend({id}, {1}); })(ones({1})),
                     "extend the cache outside");
  EXPECT_EQ(cache.free_pages(), 1);
  mirrored.expect_intact();

  EXPECT_INVALID(PagedKVCache({.pages = 1, .kv_heads = 1}), "head_size = 0 must be at least 1");
  EXPECT_INVALID(PagedKVCache({.pages = 1, .page_size = 12, .kv_heads = 1, .head_size = 1}),
                 "page_size = 12 is not a power of two");
  EXPECT_INVALID(
      PagedKVCache({.pages = 1, .page_size = int64_t{1} << 31, .kv_heads = 1, .head_size = 1}),
      "up to 2^30");
}

}  // namespace
}  // namespace jagged::test

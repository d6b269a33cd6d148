// What a process that runs for months needs.

#include <malloc.h>
#include <sys/wait.h>

#include <chrono>
#include <ctime>
#include <thread>

#include "src/core/ragged/registry.h"
#include "tests/core/forking.h"
#include "tests/io/files.h"
#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

using namespace std::chrono_literals;

// Not the resident size, which grows as the system gathers an earlier test's pages into huge ones.
int64_t allocated_bytes() {
  const auto heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

TEST(Endurance, AMillionBatchesLeaveMemoryAndTheRegistryFlat) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the sanitizer holds on to freed memory";
#endif
  Context context;
  const ContextScope scope(context);
  Random random(1);
  const Tensor tokens = random.normal({64, 1, 4});
  const auto attend =
      compile([](const JaggedTensor& x) { return scaled_dot_product_attention(x, x, x); });
  const auto serve = [&](int batches) {
    for (int i = 0; i < batches; ++i) {
      // There are millions of such lists, so most are new to the registry.
      Ints lengths(random.between(6, 12));
      for (int64_t& length : lengths) length = random.between(0, 4);
      const JaggedTensor x(tokens, Ragged::from_lengths(lengths));
      ASSERT_EQ(attend(x).nested_int(), Ragged::from_lengths(lengths).nested_int());
      if (i % 8 == 0) sum(x, kRaggedDim);
    }
  };
  serve(20'000);
  const int64_t bytes = allocated_bytes();
  const size_t entries = registry::size();
  ASSERT_GT(bytes, 0);
  serve(1'000'000);
  // Less than half a byte for each batch.
  EXPECT_LT(allocated_bytes() - bytes, 500'000);
  EXPECT_EQ(registry::size(), entries);
  EXPECT_EQ(attend.stats().traces, 1);
}

TEST(Endurance, AnIdleContextUsesNoCpu) {
  Context context({.threads = 8});
  const ContextScope scope(context);
  const JaggedTensor x = Random(1).normal(Ints{400}, {2, 16});
  scaled_dot_product_attention(x, x, x);
  std::this_thread::sleep_for(300ms);
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(500ms);
  // One thread that spun would take a hundred times this.
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 200);
}

TEST_F(ForkDeathTest, AChildForkedAfterLoadingWeightsMakesAContextAndRuns) {
  const Folder folder;
  Context parent({.threads = 3});
  const ContextScope scope(parent);
  save_safetensors(folder / "model.safetensors", {{"weight", Random(1).normal({64, 64})}});
  const Tensor weight = load_safetensors(folder.path()).tensor("weight");
  const auto model = compile([&](const JaggedTensor& x) {
    const JaggedTensor heads = unflatten(linear(x, weight), 2, {2, 32});
    return scaled_dot_product_attention(heads, heads, heads);
  });
  const JaggedTensor x = Random(2).normal({300, 7}, {64});
  const JaggedTensor expected = model(x);
  // GCC 12's sanitizer can deadlock in a child if another thread was allocating during the fork.
  std::this_thread::sleep_for(200ms);

  // By hand, since a death test may start the program afresh instead.
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const JaggedTensor y = with_context({.threads = 3}, [&] { return model(x); });
    std::_Exit(same_bits(y, expected) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace jagged::test

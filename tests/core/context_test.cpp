#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <latch>
#include <thread>

#include "src/core/runtime/thread_pool.h"
#include "tests/core/forking.h"
#include "tests/support/allocator.h"
#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

JaggedTensor attend(const JaggedTensor& x) { return scaled_dot_product_attention(x, x, x); }

TEST(Context, AWarmLoopAsksTheSystemForNothing) {
  const JaggedTensor x = Random(1).normal({200, 3, 40}, {4, 32});
  Context context({.threads = 2});
  const ContextScope scope(context);
  to_padded(attend(x));
  EXPECT_GT(context.counters().system_allocations, 0);
  context.reset_counters();
  for (int i = 0; i < 3; ++i) to_padded(attend(x));
  EXPECT_EQ(context.counters().system_allocations, 0);
  EXPECT_EQ(context.counters().kernel_launches, 6);
  EXPECT_EQ(context.counters().bytes_in_use, 0);
  EXPECT_GT(context.counters().bytes_cached, 0);
  context.release_memory();
  EXPECT_EQ(context.counters().bytes_cached, 0);
}

TEST(Context, ThePoolStaysBoundedAsSizesGrow) {
  Context context;
  const ContextScope scope(context);
  for (int64_t megabytes = 1; megabytes <= 64; ++megabytes)
    empty({megabytes << 20}, DType::boolean);
  EXPECT_LE(context.counters().bytes_cached, (2 * 64 + 64 + 64) << 20);
}

TEST(Context, TensorsOutliveTheirContextAndKeepTheAllocator) {
  auto allocator = std::make_shared<LimitedAllocator>();
  const std::weak_ptr<LimitedAllocator> watched = allocator;
  Tensor x = with_context({.allocator = allocator}, [] { return full({2}, 7); });
  allocator.reset();
  EXPECT_EQ(watched.lock()->live, 1);
  EXPECT_EQ(floats(x), (Floats{7, 7}));
  x = Tensor();
  EXPECT_TRUE(watched.expired());
  EXPECT_EQ(floats(with_context({}, [] { return full({1}, 7); })), Floats{7});
}

TEST(Context, EachFailedAllocationThrowsAndLeaksNothing) {
  const JaggedTensor query = Random(1).normal({1, 9}, {2, 16});
  const JaggedTensor key = Random(2).normal({1500, 9}, {2, 16});
  const JaggedTensor expected = scaled_dot_product_attention(query, key, key);
  const auto allocator = std::make_shared<LimitedAllocator>();
  Context context({.threads = 2, .allocator = allocator});
  const ContextScope scope(context);
  for (int grants = 0;; ++grants) {
    allocator->grants_left = grants;
    try {
      EXPECT_TRUE(same_bits(scaled_dot_product_attention(query, key, key), expected));
      EXPECT_GT(grants, 3);
      break;
    } catch (const OutOfMemory& error) {
      EXPECT_THAT(error.what(),
                  testing::StartsWith("scaled_dot_product_attention: cannot allocate"));
      ASSERT_EQ(allocator->live, 0);
    }
  }
}

TEST(Context, RunsOnTheHostsThreads) {
  const JaggedTensor x = Random(1).normal(Ints{400}, {1, 64});
  int widest = 0;
  const ParallelFor host = [&](int count, const std::function<void(int)>& body) {
    widest = std::max(widest, count);
    std::vector<std::jthread> threads(count);
    for (int i = 0; i < count; ++i) threads[i] = std::jthread(body, i);
  };
  EXPECT_TRUE(same_bits(
      with_context({.threads = 4, .parallel_for = host}, [&] { return attend(x); }), attend(x)));
  EXPECT_EQ(widest, 4);
}

TEST(Context, ScopesNestAndBelongToOneThread) {
  Context outer;
  Context inner;
  const ContextScope outer_scope(outer);
  {
    const ContextScope inner_scope(inner);
    zeros({1});
  }
  zeros({1});
  zeros({1});
  EXPECT_EQ(inner.counters().kernel_launches, 1);
  EXPECT_EQ(outer.counters().kernel_launches, 2);
  std::thread([&] {
    EXPECT_INVALID(ContextScope{outer}, "another thread is using this context");
    EXPECT_NO_THROW(ContextScope{inner});
  }).join();
  EXPECT_INVALID(Context({.threads = 0}), "threads = 0");
}

TEST(ThreadPool, UseEveryThreadAndSurviveAnException) {
  ThreadPool workers(3, {});
  EXPECT_THROW(workers.parallel_for(9,
                                    [](int64_t task, int) {
                                      if (task == 4) throw Error("planted");
                                    }),
               Error);
  // No task can end until all three run at once.
  std::latch together(3);
  std::atomic<int> seen = 0;
  workers.parallel_for(3, [&](int64_t, int worker) {
    seen |= 1 << worker;
    together.arrive_and_wait();
  });
  EXPECT_EQ(seen, 0b111);
}

TEST(ThreadPool, ComputeInTheCallersFloatingPointMode) {
  ThreadPool workers(2, {});
  std::latch together(2);
  std::fesetround(FE_UPWARD);
  workers.parallel_for(2, [&](int64_t, int) {
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
    together.arrive_and_wait();
  });
  std::fesetround(FE_TONEAREST);
}

// Runs `child` in a forked process, which must exit with 0 within ten seconds.
void expect_child_succeeds(const std::function<void()>& child) {
  EXPECT_EXIT((alarm(10), child(), std::_Exit(1)), testing::ExitedWithCode(0), "");
}

TEST_F(ForkDeathTest, AForkedChildCanUseAndDestroyWhatItInherited) {
  const JaggedTensor x = Random(1).normal(Ints{400}, {1, 64});
  auto context = std::make_unique<Context>(ContextOptions{.threads = 3});
  auto unused = std::make_unique<Context>(ContextOptions{.threads = 3});
  const auto run = [&] {
    const ContextScope scope(*context);
    return attend(x);
  };
  const JaggedTensor expected = run();
  // GCC 12's sanitizer can deadlock in a child if another thread was allocating during the fork.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  expect_child_succeeds([&] {
    const bool same = same_bits(run(), expected);
    context.reset();
    unused.reset();
    std::_Exit(same ? 0 : 1);
  });
}

TEST_F(ForkDeathTest, OperationsWorkInStaticDestructors) {
  expect_child_succeeds([] {
    zeros({1000});
    std::atexit([] { std::_Exit(floats(full({1000}, 7)).back() == 7 ? 0 : 1); });
    std::exit(1);
  });
}

TEST_F(ForkDeathTest, ThreadsThatCannotStartAreAnError) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the sanitizer cannot run with little address space";
#endif
  expect_child_succeeds([] {
    const rlimit limit{300 << 20, 300 << 20};
    setrlimit(RLIMIT_AS, &limit);
    try {
      const Context context({.threads = 1024});
    } catch (const Error&) {
      std::_Exit(0);
    }
  });
}

TEST(Context, TheFreeReleaseMemoryReachesTheContextInUse) {
  Context context;
  const ContextScope scope(context);
  empty({1000});
  release_memory();
  EXPECT_EQ(context.counters().bytes_cached, 0);
}

}  // namespace
}  // namespace jagged::test

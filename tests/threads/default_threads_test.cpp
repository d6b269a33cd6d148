#include <jagged/detail/interrupts.h>

#include <atomic>
#include <thread>

#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

class DefaultThreads : public testing::Test {
 protected:
  void TearDown() override {
    set_num_threads(1);
    detail::set_interrupt_check(nullptr);
  }
};

TEST_F(DefaultThreads, ThreadsShareThePoolWhileItsSizeChanges) {
  const Tensor x = counting({1 << 18});
  const Floats expected = floats(cumsum(sin(x), 0));
  std::vector<std::jthread> callers;
  callers.reserve(3);
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&, caller] {
      for (const int threads : {2 + caller, 1, 5}) {
        set_num_threads(threads);
        EXPECT_EQ(floats(cumsum(sin(x), 0)), expected);
      }
    });
  }
  callers.clear();
  EXPECT_THROW(set_num_threads(0), InvalidArgument);
  EXPECT_EQ(get_num_threads(), 5);
}

struct Stopped {};
std::atomic<int> checks_left = 0;

void stop_in_time() {
  if (checks_left-- == 0) throw Stopped();
}

TEST_F(DefaultThreads, AnInterruptEndsAnOperationButNoWriteInPlace) {
  const JaggedTensor x = Random(1).normal({40, 60, 50}, {2, 8});
  const JaggedTensor expected = scaled_dot_product_attention(x, x, x);
  const JaggedTensor copy = zeros_like(x);
  for (const int threads : {1, 3}) {
    set_num_threads(threads);
    detail::set_interrupt_check(stop_in_time);
    checks_left = 0;
    copy_(copy, x);
    EXPECT_THROW(scaled_dot_product_attention(x, x, x), Stopped);
    detail::set_interrupt_check(nullptr);
    EXPECT_TRUE(same_bits(copy, x));
    EXPECT_TRUE(same_bits(scaled_dot_product_attention(x, x, x), expected));
  }
}

TEST_F(DefaultThreads, AnInterruptEndsAKernelThatIsOneTask) {
  const JaggedTensor x = Random(1).normal({1500}, {1, 8});
  const JaggedTensor tokens = select(x, 2, 0);
  const auto attend = [](const JaggedTensor& q) { return scaled_dot_product_attention(q, q, q); };
  const auto pullback = vjp(attend, x).second;
  const auto interrupted = [](const auto& call) {
    // More than the kernels that any of them launches.
    checks_left = 20;
    call();
  };
  detail::set_interrupt_check(stop_in_time);
  EXPECT_THROW(interrupted([&] { pullback(x); }), Stopped);
  EXPECT_THROW(interrupted([&] { maxsim(tokens, tokens); }), Stopped);
  EXPECT_THROW(interrupted([&] { linear(tokens, ones({4096, 8})); }), Stopped);
}

}  // namespace
}  // namespace jagged::test

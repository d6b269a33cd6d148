#pragma once

#include <gtest/gtest.h>

namespace jagged::test {

class ForkDeathTest : public testing::Test {
#ifdef JAGGED_UNDER_QEMU
  void SetUp() override {
    GTEST_SKIP() << "under qemu-user, a forked child can neither start threads nor run a program";
  }
#endif
};

}  // namespace jagged::test

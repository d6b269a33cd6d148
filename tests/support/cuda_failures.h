#pragma once

#ifdef JAGGED_EMULATED

#include <gtest/gtest.h>
#include <jagged/jagged.h>

#include "tests/emulator/emulator.h"

namespace jagged::test {

// Makes the CUDA call after `calls` others fail within `body`, which may throw for that reason
// alone. False if it made too few calls.
template <class Body>
bool with_failing_call(int calls, const Body& body) {
  emulator::fail_call(calls);
  try {
    body();
  } catch (const Error& error) {
    EXPECT_TRUE(emulator::call_failed()) << error.what();
  }
  const bool failed = emulator::call_failed();
  emulator::fail_call(-1);
  return failed;
}

}  // namespace jagged::test

#endif

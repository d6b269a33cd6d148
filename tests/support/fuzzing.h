#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <string>

namespace jagged::test {

// Runs `cases` seeds from 0, or JAGGED_FUZZ_CASES of them from JAGGED_FUZZ_SEED, up to the first
// that fails. Gives how many it was to run.
inline uint64_t for_each_seed(uint64_t cases, const std::function<void(uint64_t)>& run_case) {
  const auto setting = [](const char* name, uint64_t otherwise) -> uint64_t {
    const char* text = std::getenv(name);
    return text != nullptr ? std::stoull(text) : otherwise;
  };
  cases = setting("JAGGED_FUZZ_CASES", cases);
  const uint64_t first = setting("JAGGED_FUZZ_SEED", 0);
  for (uint64_t seed = first; seed < first + cases && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("JAGGED_FUZZ_SEED=" + std::to_string(seed));
    EXPECT_NO_THROW(run_case(seed));
  }
  return cases;
}

}  // namespace jagged::test

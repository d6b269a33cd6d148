#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "kernels/interface/elementwise/activations.h"
#include "kernels/interface/kernel.h"

namespace jagged::kernels {

using RandomWords = std::array<uint32_t, 4>;

// Philox4x32-10, from Salmon and others, "Parallel Random Numbers: As Easy as 1, 2, 3" (2011).
inline constexpr int kPhiloxRounds = 10;
inline constexpr uint32_t kPhiloxFactor0 = 0xD2511F53;
inline constexpr uint32_t kPhiloxFactor1 = 0xCD9E8D57;
inline constexpr uint32_t kPhiloxStep0 = 0x9E3779B9;
inline constexpr uint32_t kPhiloxStep1 = 0xBB67AE85;

constexpr RandomWords philox(RandomWords x, uint32_t key0, uint32_t key1) {
  for (int round = 0; round < kPhiloxRounds; ++round, key0 += kPhiloxStep0, key1 += kPhiloxStep1) {
    const uint64_t first = uint64_t{kPhiloxFactor0} * x[0];
    const uint64_t second = uint64_t{kPhiloxFactor1} * x[2];
    x = {static_cast<uint32_t>(second >> 32) ^ x[1] ^ key0, static_cast<uint32_t>(second),
         static_cast<uint32_t>(first >> 32) ^ x[3] ^ key1, static_cast<uint32_t>(first)};
  }
  return x;
}

// Fills [rows, width]. Each block of four elements comes from one counter.
struct RandomArgs {
  // One for each row.
  const int64_t* seeds = nullptr;
  const int64_t* positions = nullptr;
  int64_t rows = 0;
  int64_t width = 0;
  uint32_t stream = 0;
  bool is_normal = false;
  // Of a uniform number: as many as the caller's dtype holds, so that none rounds up to 1.
  int bits = 24;
  float* result = nullptr;

  constexpr int64_t blocks_per_row() const { return (width + 3) / 4; }
  constexpr RandomWords counter(int64_t row, int64_t block) const {
    const auto position = static_cast<uint64_t>(positions[row]);
    return {static_cast<uint32_t>(block), stream, static_cast<uint32_t>(position),
            static_cast<uint32_t>(position >> 32)};
  }
  constexpr uint32_t key(int64_t row, int half) const {
    return static_cast<uint32_t>(static_cast<uint64_t>(seeds[row]) >> (32 * half));
  }

  // Element `i` of a block, computed in T. Normal ones are pairs by Box and Muller's method, from a
  // radius and an angle of 24 bits each.
  template <std::floating_point T>
  JAGGED_HOST_DEVICE T element(const RandomWords& words, int i) const {
    const auto fraction = [](uint32_t word, int kept) {
      return static_cast<T>(word >> (32 - kept)) / static_cast<T>(1 << kept);
    };
    if (!is_normal) return fraction(words[i], bits);
    const T radius = std::sqrt(-2 * std::log(1 - fraction(words[i & 2], 24)));
    const T angle = (2 * fraction(words[i | 1], 24) - 1) * std::numbers::pi_v<T>;
    return radius * (i % 2 == 0 ? std::cos(angle) : std::sin(angle));
  }
};
JAGGED_DECLARE_KERNEL(draw_random, RandomArgs);

// For each row of probabilities [rows, width], the largest number such that those at or above it
// add up to `mass`, or else 0. The tuned kernels find it bit by bit, which is much sooner than a
// sort.
struct NucleusArgs {
  // A probability is below 2, so its two highest bits are 0.
  static constexpr uint32_t kFirstBit = 1U << 29;

  const float* probabilities = nullptr;
  int64_t rows = 0;
  int64_t width = 0;
  float mass = 1;
  float* least = nullptr;
};
JAGGED_DECLARE_KERNEL(find_nucleus, NucleusArgs);

}  // namespace jagged::kernels

// Each instruction set's int8 tiles against plain loops: those that this processor has, and x86's
// on SIMDe, which computes their instructions in portable code.

// Before any header that brings the compiler's own intrinsics.
#if __has_include(<simde/x86/avx512/dpbusd.h>)
#define JAGGED_WITH_SIMDE
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/set1.h>
#endif

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <bit>
#include <random>

#include "kernels/cpu/int8/tile.h"

#ifdef JAGGED_WITH_SIMDE
#define JAGGED_BEGIN_TARGET(features)
#define JAGGED_END_TARGET

namespace jagged::kernels::cpu::simulated {
// SIMDe's own aliases are global, and collide with the compiler's.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
using __m128i = simde__m128i;
using __m256i = simde__m256i;
using __m512i = simde__m512i;
constexpr auto _mm_set1_epi16 = simde_mm_set1_epi16;
constexpr auto _mm_madd_epi16 = simde_mm_madd_epi16;
constexpr auto _mm_maddubs_epi16 = simde_mm_maddubs_epi16;
constexpr auto _mm256_set1_epi16 = simde_mm256_set1_epi16;
constexpr auto _mm256_madd_epi16 = simde_mm256_madd_epi16;
constexpr auto _mm256_maddubs_epi16 = simde_mm256_maddubs_epi16;
constexpr auto _mm256_dpbusd_avx_epi32 = simde_mm256_dpbusd_epi32;
constexpr auto _mm512_set1_epi16 = simde_mm512_set1_epi16;
constexpr auto _mm512_madd_epi16 = simde_mm512_madd_epi16;
constexpr auto _mm512_maddubs_epi16 = simde_mm512_maddubs_epi16;
constexpr auto _mm512_dpbusd_epi32 = simde_mm512_dpbusd_epi32;
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

#include "kernels/cpu/int8/x86.h"
}  // namespace jagged::kernels::cpu::simulated
#endif

namespace jagged::kernels::cpu {
namespace {

constexpr int64_t kGroups = 3;
constexpr int64_t kDepth = kGroups * kGroupSize;
constexpr int64_t kPitch = kMaxInt8Columns + 16;

// `draw(most)` gives an integer from -most to most.
template <class Draw>
void check_tile(const Int8Tiles& tiles, int64_t rows, int64_t panels, const Draw& draw) {
  std::vector<QuantizedGroup> x(rows * kGroups);
  for (QuantizedGroup& group : x) {
    group.scale = static_cast<float>(draw(1000)) / 77;
    for (int8_t& q : group.q) {
      q = static_cast<int8_t>(draw(kLargestActivation));
      group.start -= kWeightOffset * q;
    }
  }
  std::vector<std::byte> weight(panels * kPanelWidth * kDepth);
  std::vector<float> expected(kMaxInt8Rows * kPitch, 1);
  std::vector<float> sums = expected;
  for (int64_t n = 0; n < panels * kPanelWidth; ++n) {
    std::array<int, kMaxInt8Rows> products = {};
    for (int64_t k = 0; k < kDepth; ++k) {
      const int w = draw(127);
      const int64_t quad = (n / kPanelWidth * kDepth + k) / kQuadSize;
      weight[(quad * kPanelWidth + n % kPanelWidth) * kQuadSize + k % kQuadSize] =
          static_cast<std::byte>(w + kWeightOffset);
      for (int64_t m = 0; m < rows; ++m) {
        const QuantizedGroup& group = x[m * kGroups + k / kGroupSize];
        products[m] += w * group.q[k % kGroupSize];
        if (k % kGroupSize < kGroupSize - 1) continue;
        expected[m * kPitch + n] += static_cast<float>(std::exchange(products[m], 0)) * group.scale;
      }
    }
  }
  tiles.multiply[rows - 1]({.x = x.data(),
                            .groups = kGroups,
                            .panels = weight.data(),
                            .panels_left = panels,
                            .sums = sums.data(),
                            .sums_pitch = kPitch});
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    const bool is_repeated = i % kPitch >= panels * kPanelWidth && i % kPitch < tiles.columns;
    if (!is_repeated) {
      ASSERT_EQ(sums[i], expected[i]) << "row " << i / kPitch << ", column " << i % kPitch;
    }
  }
}

void check_tiles(const Int8Tiles& tiles) {
  std::mt19937 engine(1);
  for (int64_t rows = 1; rows <= tiles.most_rows; ++rows) {
    for (int64_t panels = 1; panels <= tiles.columns / kPanelWidth; ++panels) {
      SCOPED_TRACE(std::to_string(rows) + " of " + std::to_string(tiles.most_rows) + " rows, " +
                   std::to_string(panels) + " panels");
      check_tile(tiles, rows, panels,
                 [&](int most) { return std::uniform_int_distribution(-most, most)(engine); });
      // What would saturate, if anything did.
      check_tile(tiles, rows, panels, [](int most) { return most; });
      check_tile(tiles, rows, panels, [](int most) { return most == 127 ? most : -most; });
    }
  }
}

TEST(Int8Tiles, OfThisProcessorAreExact) {
  const int64_t best =
      int64_t{1} << std::countr_zero(static_cast<uint64_t>(hwy::SupportedTargets()));
  const std::vector<Int8Tiles> all = int8_tiles_within(best);
  ASSERT_FALSE(all.empty());
  for (const Int8Tiles& tiles : all) check_tiles(tiles);
}

TEST(Int8Tiles, OfEveryX86AreExactOnSimde) {
#ifdef JAGGED_WITH_SIMDE
  check_tiles(simulated::avx512_vnni::kTiles);
  check_tiles(simulated::avx512::kTiles);
  check_tiles(simulated::avx_vnni::kTiles);
  check_tiles(simulated::avx2::kTiles);
#else
  GTEST_SKIP() << "SIMDe is not installed";
#endif
}

}  // namespace
}  // namespace jagged::kernels::cpu

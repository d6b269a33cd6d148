#include "kernels/interface/random.h"

#include <algorithm>

#include "kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/random.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/elementwise/maths-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

// The blocks that are drawn together, with a lane for each. They run on from row to row.
constexpr int64_t kBlocks = 64;

struct Batch {
  uint32_t words[4][kBlocks] = {};
  uint32_t keys[2][kBlocks] = {};
  float elements[4][kBlocks] = {};
};

// As philox, on vectors.
HWY_INLINE void scramble(Bits (&x)[4], Bits key0, Bits key1) {
  const auto high_half = [](Bits a, uint32_t factor) JAGGED_INLINE {
#if HWY_TARGET == HWY_SCALAR
    return bits(static_cast<uint32_t>(uint64_t{factor} * hn::GetLane(a) >> 32));
#else
    const hn::RepartitionToWide<decltype(kBits)> wide;
    const Bits odd_lanes = hn::BitCast(kBits, hn::ShiftRight<32>(hn::BitCast(wide, a)));
    const auto even = hn::ShiftRight<32>(hn::MulEven(a, bits(factor)));
    return hn::OddEven(hn::BitCast(kBits, hn::MulEven(odd_lanes, bits(factor))),
                       hn::BitCast(kBits, even));
#endif
  };
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const Bits first = x[0];
    const Bits second = x[2];
    x[0] = hn::Xor(high_half(second, kPhiloxFactor1), hn::Xor(x[1], key0));
    x[2] = hn::Xor(high_half(first, kPhiloxFactor0), hn::Xor(x[3], key1));
    x[1] = hn::Mul(second, bits(kPhiloxFactor1));
    x[3] = hn::Mul(first, bits(kPhiloxFactor0));
    key0 = hn::Add(key0, bits(kPhiloxStep0));
    key1 = hn::Add(key1, bits(kPhiloxStep1));
  }
}

HWY_INLINE Vec fraction(Bits words, int kept) {
  const Vec whole =
      hn::ConvertTo(kFloats, hn::BitCast(kInts, hn::ShiftRightSame(words, 32 - kept)));
  return hn::Mul(whole, splat(1 / static_cast<float>(1 << kept)));
}

// As RandomArgs::element.
void draw(const RandomArgs& args, Batch& batch, int64_t count) {
  for (int64_t at = 0; at < count; at += kLanes) {
    Bits x[4];
    for (int i = 0; i < 4; ++i) x[i] = hn::LoadU(kBits, batch.words[i] + at);
    scramble(x, hn::LoadU(kBits, batch.keys[0] + at), hn::LoadU(kBits, batch.keys[1] + at));
    for (int i = 0; i < 4 && !args.is_normal; ++i) {
      store(fraction(x[i], args.bits), batch.elements[i] + at);
    }
    for (int i = 0; i < 4 && args.is_normal; i += 2) {
      const Vec radius = hn::Sqrt(hn::Mul(log(hn::Sub(splat(1), fraction(x[i], 24))), splat(-2)));
      const Vec angle = hn::Mul(hn::MulSub(fraction(x[i + 1], 24), splat(2), splat(1)),
                                splat(std::numbers::pi_v<float>));
      store(hn::Mul(radius, cos(angle)), batch.elements[i] + at);
      store(hn::Mul(radius, sin(angle)), batch.elements[i + 1] + at);
    }
  }
}

float mass_at_or_above(const float* probabilities, int64_t count, float least) {
  constexpr int kChains = 4;
  const auto kept = [&](Vec x)
                        JAGGED_INLINE { return hn::IfThenElseZero(hn::Ge(x, splat(least)), x); };
  Vec sums[kChains];
  unrolled<kChains>([&](int v) JAGGED_INLINE { sums[v] = splat(0); });
  int64_t i = 0;
  for (; i + kChains * kLanes <= count; i += kChains * kLanes) {
    unrolled<kChains>([&](int v) JAGGED_INLINE {
      sums[v] = hn::Add(sums[v], kept(load(probabilities + i + v * kLanes)));
    });
  }
  Vec total = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
  for (; i < count; i += kLanes)
    total = hn::Add(total, kept(load_some(probabilities + i, 1, count - i)));
  return hn::GetLane(hn::SumOfLanes(kFloats, total));
}

}  // namespace

void draw_blocks(const RandomArgs& args, Span blocks) {
  const int64_t per_row = args.blocks_per_row();
  Batch batch;
  for (int64_t first = blocks.begin; first < blocks.end; first += kBlocks) {
    const int64_t count = std::min(kBlocks, blocks.end - first);
    // Calls body(row, first block there, first lane, lanes) for each row's part of the batch.
    const auto for_each_row = [&](const auto& body) JAGGED_INLINE {
      int64_t row = first / per_row;
      int64_t block = first - row * per_row;
      for (int64_t lane = 0; lane < count; lane += per_row - block, block = 0) {
        body(row++, block, lane, std::min(per_row - block, count - lane));
      }
    };
    for_each_row([&](int64_t row, int64_t block, int64_t lane, int64_t lanes) JAGGED_INLINE {
      const RandomWords counter = args.counter(row, block);
      for (int64_t i = 0; i < lanes; ++i) batch.words[0][lane + i] = counter[0] + i;
      for (int i = 1; i < 4; ++i) std::fill_n(batch.words[i] + lane, lanes, counter[i]);
      for (int i = 0; i < 2; ++i) std::fill_n(batch.keys[i] + lane, lanes, args.key(row, i));
    });
    draw(args, batch, count);
    float in_order[4 * kBlocks];
    for (int64_t lane = 0; lane < kBlocks; ++lane) {
      for (int i = 0; i < 4; ++i) in_order[4 * lane + i] = batch.elements[i][lane];
    }
    for_each_row([&](int64_t row, int64_t block, int64_t lane, int64_t lanes) JAGGED_INLINE {
      std::copy_n(in_order + 4 * lane, std::min(4 * lanes, args.width - 4 * block),
                  args.result + row * args.width + 4 * block);
    });
  }
}

void find_least(const NucleusArgs& args, Span rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    uint32_t found = 0;
    for (uint32_t bit = NucleusArgs::kFirstBit; bit != 0; bit /= 2) {
      const auto trial = std::bit_cast<float>(found | bit);
      if (mass_at_or_above(args.probabilities + row * args.width, args.width, trial) >= args.mass) {
        found |= bit;
      }
    }
    args.least[row] = std::bit_cast<float>(found);
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(draw_blocks);
HWY_EXPORT(find_least);

void draw_random(const RandomArgs& args, Resources& resources) {
  // A block takes about as long as moving this much.
  constexpr int64_t kBytesEach = 64;
  parallel_spans(resources, args.rows * args.blocks_per_row(), kBytesEach, [&](Span blocks) {
    HWY_DYNAMIC_DISPATCH(draw_blocks)(args, blocks);
  });
}

void find_nucleus(const NucleusArgs& args, Resources& resources) {
  const int64_t bytes_for_all_passes = args.width * std::bit_width(NucleusArgs::kFirstBit);
  parallel_spans(resources, args.rows, bytes_for_all_passes, [&](Span some_rows) {
    HWY_DYNAMIC_DISPATCH(find_least)(args, some_rows);
  });
}

}  // namespace jagged::kernels::cpu
#endif

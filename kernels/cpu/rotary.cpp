#include "kernels/interface/attention/rotary.h"

#include <cmath>
#include <numbers>

#include "kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rotary.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

// One token's cosines and sines, scaled, which all its heads share.
class Turns {
 public:
  Turns(const RotaryArgs& args, int64_t sequence) : pairs_(args.pairs()), scale_(args.scale) {
    read_row(args.frequency(sequence, 0), args.frequencies.strides[1], pairs_, frequencies_);
  }

  void set_position(float position) {
    // Highway's sine holds only up to 39,000, so whole turns are first taken off, in float64.
    constexpr double kTurn = 2 * std::numbers::pi;
    constexpr double kRounder = 0x1.8p52;
    for (int64_t i = 0; i < whole_vectors(pairs_); ++i) {
      const double angle = position * frequencies_[i];
      const double turns = angle * (1 / kTurn) + kRounder - kRounder;
      sines_[i] = static_cast<float>(angle - turns * kTurn);
    }
    for (int64_t i = 0; i < pairs_; i += kLanes) {
      const Vec angle = load(sines_ + i);
      const Vec scale = keep_nan(angle, splat(scale_));
      store(hn::Mul(hn::Cos(kFloats, without_nan(angle)), scale), cosines_ + i);
      store(hn::Mul(hn::Sin(kFloats, without_nan(angle)), scale), sines_ + i);
    }
  }

  HWY_INLINE void turn(int64_t pair, Vec& a, Vec& b) const {
    const Vec cosine = load(cosines_ + pair);
    const Vec sine = load(sines_ + pair);
    const Vec turned = hn::NegMulAdd(b, sine, hn::Mul(a, cosine));
    b = hn::MulAdd(a, sine, hn::Mul(b, cosine));
    a = turned;
  }

 private:
  const int64_t pairs_;
  const float scale_;
  HWY_ALIGN float frequencies_[kMaxRotatedPairs];
  HWY_ALIGN float cosines_[kMaxRotatedPairs];
  HWY_ALIGN float sines_[kMaxRotatedPairs];
};

template <class T>
HWY_INLINE void rotate_halves(const Turns& turns, int64_t pairs, const T* from, int64_t stride,
                              T* to) {
  for (int64_t i = 0; i < pairs; i += kLanes) {
    Vec a = load_some(from + i * stride, stride, pairs - i);
    Vec b = load_some(from + (pairs + i) * stride, stride, pairs - i);
    turns.turn(i, a, b);
    store_some(a, to + i, 1, pairs - i);
    store_some(b, to + pairs + i, 1, pairs - i);
  }
}

template <class T>
HWY_INLINE void rotate_adjacent(const Turns& turns, int64_t pairs, const T* from, int64_t stride,
                                T* to) {
  for (int64_t i = 0; i < 2 * pairs; i += 2 * kLanes) {
    const int64_t count = std::min(2 * kLanes, 2 * pairs - i);
    HWY_ALIGN float mixed[2 * kLanes] = {};
    read_row(from + i * stride, stride, count, mixed);
    Vec a;
    Vec b;
    hn::LoadInterleaved2(kFloats, mixed, a, b);
    turns.turn(i / 2, a, b);
    hn::StoreInterleaved2(a, b, kFloats, mixed);
    write_row(mixed, 1, count, to + i, 1);
  }
}

}  // namespace

void rotate_tokens(const RotaryArgs& args, int64_t sequence, Span tokens) {
  Turns turns(args, sequence);
  const Strided& source = args.source.rows;
  const Strided& destination = args.destination.rows;
  visit_float_dtype(source.dtype, [&]<class T>(T) JAGGED_INLINE {
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      turns.set_position(args.position(sequence, token));
      const T* from = reinterpret_cast<const T*>(source.at(args.source.offset(sequence, token)));
      T* to = reinterpret_cast<T*>(destination.at(args.destination.offset(sequence, token)));
      for (int64_t head = 0; head < args.heads(); ++head) {
        const T* in = from + head * source.strides[1];
        T* out = to + head * destination.strides[1];
        if (args.pairs_adjacent) {
          rotate_adjacent(turns, args.pairs(), in, source.strides[2], out);
        } else {
          rotate_halves(turns, args.pairs(), in, source.strides[2], out);
        }
      }
    }
  });
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(rotate_tokens);

void rotary(const RotaryArgs& args, Resources& resources) {
  if (args.destination.rows.numel() == 0) return;
  const int64_t bytes = 4 * args.heads() * args.pairs() * element_size(args.source.rows.dtype);
  parallel_tokens(resources, args.lengths, bytes, [&](int64_t sequence, Span tokens) {
    HWY_DYNAMIC_DISPATCH(rotate_tokens)(args, sequence, tokens);
  });
}

}  // namespace jagged::kernels::cpu
#endif

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cpu/reductions/tiles.h"
#include "kernels/interface/reductions/reductions.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reductions/layer_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/reductions/runs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

// The means of x - center and of its square.
struct Moments {
  double first = 0;
  double second = 0;
};

// `y` is where the row's result will go. Without kShifts, `center` is 0.
template <bool kCenters, bool kShifts>
HWY_INLINE Moments moments(const Tile<const float>& x, const float* y, float center,
                           double one_over_size) {
  // Sums move from float32 to float64 after this many elements, to stay accurate.
  constexpr int64_t kBlock = kLanes * kChains * 32;
  const Vec centers = splat(center);
  Moments total;
  for (int64_t i = 0; i < x.rows;) {
    const int64_t end = std::min(i + kBlock, x.rows);
    Vec sums[kChains];
    Vec squares[kChains];
    unrolled<kChains>([&](int v) JAGGED_INLINE { sums[v] = squares[v] = splat(0); });
    const auto add = [&](int v, Vec next) JAGGED_INLINE {
      if constexpr (kShifts) next = hn::Sub(next, centers);
      if constexpr (kCenters) sums[v] = hn::Add(sums[v], next);
      squares[v] = hn::MulAdd(next, next, squares[v]);
    };
    for (; i + kChains * kLanes <= end; i += kChains * kLanes) {
      prefetch_run(y, i);
      unrolled<kChains>([&](int v) JAGGED_INLINE { add(v, load(x.data + i + v * kLanes)); });
    }
    for (; i < end; i += kLanes) {
      add(0, load_first(kFloats, x.data + i, end - i, x.reach - i, centers));
    }
    const auto sum_of = [](const Vec(&v)[kChains]) JAGGED_INLINE {
      return sum_of_lanes(kFloats, hn::Add(hn::Add(v[0], v[1]), hn::Add(v[2], v[3])));
    };
    if constexpr (kCenters) total.first += sum_of(sums);
    total.second += sum_of(squares);
  }
  return {total.first * one_over_size, total.second * one_over_size};
}

// The mean is center + offset, which keeps what one float would round off.
struct Statistics {
  float center;
  double offset;
  double variance;

  // Whether the squares stayed within float32's range.
  bool is_in_range(double eps) const { return variance + eps > 0x1p-100 && variance < 0x1p100; }
};

// For the rare row whose squares do not.
HWY_NOINLINE void write_in_float64(const LayerNormArgs& args, const float* x, const float* weight,
                                   const float* bias, float* y) {
  const int64_t size = args.x.length;
  const auto count = static_cast<double>(size);
  const double mean = args.centers ? std::accumulate(x, x + size, 0.0) / count : 0;
  double squares = 0;
  for (int64_t i = 0; i < size; ++i) squares += (x[i] - mean) * (x[i] - mean);
  const double factor = 1 / std::sqrt(squares / count + args.eps);
  for (int64_t i = 0; i < size; ++i) {
    y[i] = static_cast<float>((x[i] - mean) * factor) * (weight != nullptr ? weight[i] : 1) +
           (bias != nullptr ? bias[i] : 0);
  }
}

template <bool kCenters>
HWY_INLINE Statistics measure(const Tile<const float>& x, const float* y, double one_over_size) {
  float center = 0;
  Moments about_center = moments<kCenters, false>(x, y, center, one_over_size);
  // A mean that is large beside the spread would cancel, so the row is measured again from there.
  if (kCenters && 4 * about_center.first * about_center.first > about_center.second) {
    center = static_cast<float>(about_center.first);
    about_center = moments<true, true>(x, y, center, one_over_size);
  }
  const auto [offset, square] = about_center;
  return {center, offset, kCenters ? square - offset * offset : square};
}

// The normalised x is (x - center) * factor + shift.
struct Standardizer {
  float center;
  float factor;
  float shift;

  static Standardizer of(const Statistics& row, double eps) {
    const double factor = 1 / std::sqrt(row.variance + eps);
    return {row.center, static_cast<float>(factor), static_cast<float>(-row.offset * factor)};
  }
};

// A weight or a bias as contiguous floats. Null if it is absent.
class Parameter {
 public:
  Parameter(const std::optional<Strided>& list, Resources& resources)
      : copy_(resources, !list || (list->dtype == DType::float32 && list->strides[0] == 1)
                             ? 0
                             : list->sizes[0] * element_size(DType::float32)) {
    if (copy_.data() != nullptr) {
      convert_run(list->dtype, DType::float32)(list->data, list->strides[0], copy_.data(), 1,
                                               list->sizes[0]);
      data_ = copy_.as<float>();
    } else if (list) {
      data_ = reinterpret_cast<const float*>(list->data);
    }
  }

  const float* data() const { return data_; }

 private:
  Scratch copy_;
  const float* data_ = nullptr;
};

template <bool kCenters>
HWY_INLINE void write(const Tile<const float> x, const Standardizer& s, const float* weight,
                      const float* bias, const Tile<float> y, int64_t read_next) {
  const Vec center = splat(s.center);
  const Vec factor = splat(s.factor);
  const Vec shift = splat(s.shift);
  const auto result = [&](Vec next, const auto& parameter) JAGGED_INLINE {
    next = kCenters ? hn::MulAdd(hn::Sub(next, center), factor, shift) : hn::Mul(next, factor);
    if (!kCenters || bias == nullptr) {
      return weight == nullptr ? next : hn::Mul(next, parameter(weight));
    }
    return hn::MulAdd(next, weight == nullptr ? splat(1) : parameter(weight), parameter(bias));
  };
  int64_t i = 0;
  for (; i + kChains * kLanes <= x.rows; i += kChains * kLanes) {
    prefetch_run(x.data, i + read_next);
    unrolled<kChains>([&](int v) JAGGED_INLINE {
      const auto whole = [&](const float* from)
                             JAGGED_INLINE { return load(from + i + v * kLanes); };
      store(result(whole(x.data), whole), y.data + i + v * kLanes);
    });
  }
  for (; i < x.rows; i += kLanes) {
    const int64_t count = x.rows - i;
    const Vec next = result(load_first(kFloats, x.data + i, count, x.reach - i, center),
                            [&](const float* from) JAGGED_INLINE {
                              return load_first(kFloats, from + i, count, count, center);
                            });
    store_first(kFloats, next, y.data + i, count, y.reach - i);
  }
}

// Leaves a row's sum with its residual in `y`, which is about to be written anyway.
HWY_INLINE void add_residual(const LayerNormArgs& args, int64_t row, const float* x, float* y) {
  const int64_t size = args.x.length;
  const std::byte* stored = args.residual + row * size * element_size(args.x.dtype);
  const auto* residual = reinterpret_cast<const float*>(stored);
  if (args.x.dtype != DType::float32) {
    convert_run(args.x.dtype, DType::float32)(stored, 1, reinterpret_cast<std::byte*>(y), 1, size);
    residual = y;
  }
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) store(hn::Add(load(x + i), load(residual + i)), y + i);
  for (; i < size; ++i) y[i] = x[i] + residual[i];
  if (args.sum == nullptr) return;
  std::byte* kept = args.sum + (stored - args.residual);
  auto* sums = reinterpret_cast<std::byte*>(y);
  convert_run(DType::float32, args.x.dtype)(sums, 1, kept, 1, size);
  if (args.x.dtype != DType::float32)
    convert_run(args.x.dtype, DType::float32)(kept, 1, sums, 1, size);
}

template <bool kCenters>
void standardize(const LayerNormArgs& args, Resources& resources) {
  const PiecePlan plan(args.x, {args.x.length}, resources);
  const TileReader<float> reader(plan);
  const TileWriter<float> writer(plan, args.result, args.x.dtype);
  const Parameter weight(args.weight, resources);
  const Parameter bias(args.bias, resources);
  const double one_over_size = 1 / static_cast<double>(args.x.length);
  const int64_t group = reader.reads_in_place()
                            ? std::clamp<int64_t>(kGroupFloats / args.x.length, 1, kGroupRuns)
                            : 1;
  plan.run([&](const Pieces& pieces, int worker) HWY_ATTR {
    Tile<const float> x[kGroupRuns];
    Tile<float> y[kGroupRuns];
    Statistics statistics[kGroupRuns];
    Standardizer standardizers[kGroupRuns];
    Pieces piece = pieces;
    for (int64_t count = group; count == group;) {
      for (count = 0; count < group && piece.next(); ++count) {
        x[count] = reader.read(piece, worker);
        y[count] = writer.open(piece, worker, args.residual == nullptr);
        if (args.residual != nullptr) {
          add_residual(args, piece.segment, x[count].data, y[count].data);
          x[count] = y[count].read_only();
        }
        statistics[count] = measure<kCenters>(x[count], y[count].data, one_over_size);
      }
      for (int64_t i = 0; i < count; ++i)
        standardizers[i] = Standardizer::of(statistics[i], args.eps);
      for (int64_t i = 0; i < count; ++i) {
        if (HWY_LIKELY(statistics[i].is_in_range(args.eps))) {
          write<kCenters>(x[i], standardizers[i], weight.data(), bias.data(), y[i],
                          group * args.x.stride);
        } else {
          write_in_float64(args, x[i].data, weight.data(), bias.data(), y[i].data);
        }
      }
      if (count > 0) writer.close(piece, worker);
    }
  });
}

}  // namespace

void normalize_rows(const LayerNormArgs& args, Resources& resources) {
  args.centers ? standardize<true>(args, resources) : standardize<false>(args, resources);
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(normalize_rows);

void layer_norm(const LayerNormArgs& args, Resources& resources) {
  if (args.x.row_bound() == 0) return;
  HWY_DYNAMIC_DISPATCH(normalize_rows)(args, resources);
}

}  // namespace jagged::kernels::cpu
#endif

// The matrices of the backward call: their way in and out of a workspace, and their product.
#if defined(JAGGED_CPU_ATTENTION_BACKWARD_MATRICES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_BACKWARD_MATRICES_INL_H
#undef JAGGED_CPU_ATTENTION_BACKWARD_MATRICES_INL_H
#else
#define JAGGED_CPU_ATTENTION_BACKWARD_MATRICES_INL_H
#endif

#include "kernels/cpu/attention/lookahead.h"
#include "kernels/cpu/attention/read_ahead.h"
#include "kernels/cpu/shuffle-inl.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

// Rows of one KV head, each of whose tokens has `group` heads.
struct HeadRows {
  int64_t kv_head;
  int64_t group;
  Span rows;

  // Calls body(the row's index among these, its token, its head).
  template <class Body>
  HWY_INLINE void for_each(const Body& body) const {
    const int64_t first_head = kv_head * group;
    const int64_t end_head = first_head + group;
    int64_t token = rows.begin / group;
    int64_t head = first_head + rows.begin % group;
    for (int64_t i = 0, count = rows.size(); i < count; ++i) {
      body(i, token, head);
      if (++head < end_head) continue;
      head = first_head;
      ++token;
    }
  }
};

// As floats in whole vectors.
HWY_NOINLINE inline void read_rows(SequenceHeads x, HeadRows rows, Rows<float> to) {
  visit_float_dtype(x.dtype, [&]<class T>(T) JAGGED_INLINE {
    rows.for_each([&](int64_t i, int64_t token, int64_t head) JAGGED_INLINE {
      read_row(x.at<T>(token, head), x.feature_stride, x.size, to[i]);
    });
  });
}

HWY_NOINLINE inline void write_rows(Rows<const float> from, float factor, HeadRows rows,
                                    SequenceHeads x) {
  visit_float_dtype(x.dtype, [&]<class T>(T) JAGGED_INLINE {
    rows.for_each([&](int64_t i, int64_t token, int64_t head) JAGGED_INLINE {
      write_row(from[i], factor, x.size, x.at<T>(token, head), x.feature_stride);
    });
  });
}

// to[feature][row] = from[row][feature] * factor. Spare lanes repeat the last row, so that they
// compute with ordinary numbers.
HWY_NOINLINE inline void transpose(Rows<const float> from, int64_t count, int64_t size,
                                   float factor, Rows<float> to) {
  for (int64_t first = 0; first < count; first += kLanes) {
    const float* rows[kLanes];
    unrolled<kLanes>([&](int i) JAGGED_INLINE { rows[i] = from[std::min(first + i, count - 1)]; });
    transpose_scaled(rows, 0, size, splat(factor), to.from(0, first));
  }
}

// The left matrix of a product, which may lie either way round.
struct LeftMatrix {
  const float* data;
  int64_t rows;
  int64_t depth;
  int64_t row_stride;
  int64_t depth_stride = 1;

  LeftMatrix transposed() const { return {data, depth, rows, depth_stride, row_stride}; }
};

inline constexpr int kProductRows = 6;
inline constexpr int kProductVectors = kAccumulators / kProductRows;

// Where a product goes: it is added to `rows`, or else replaces them after it is scaled.
struct Destination {
  Rows<float> rows;
  bool adds = false;
  float factor = 1;
};

// `Ahead` is a Lookahead or a ReadAhead.
template <class Ahead>
HWY_NOINLINE void multiply(LeftMatrix left, Rows<const float> right, int64_t columns,
                           Destination to, Ahead& ahead) {
  in_steps<kProductVectors>(
      whole_vectors(columns) / kLanes, [&](int64_t vector, auto width) JAGGED_INLINE {
        in_steps<kProductRows>(left.rows, [&](int64_t row, auto height) JAGGED_INLINE {
          Tile<decltype(height)::value, decltype(width)::value> tile(
              left.data + row * left.row_stride, left.row_stride, left.depth_stride,
              right.from(0, vector * kLanes), left.depth, ahead.during(left.depth));
          const Rows<float> corner = to.rows.from(row, vector * kLanes);
          if (to.adds) {
            tile.for_each([&](int m, int v, Vec& sum)
                              JAGGED_INLINE { sum = hn::Add(sum, load(corner[m] + v * kLanes)); });
          } else if (to.factor != 1) {
            tile.for_each([&](int, int, Vec& sum)
                              JAGGED_INLINE { sum = hn::Mul(sum, splat(to.factor)); });
          }
          tile.for_each([&](int m, int v, Vec& sum)
                            JAGGED_INLINE { store(sum, corner[m] + v * kLanes); });
        });
      });
}

inline int64_t product_tiles(int64_t rows, int64_t columns) {
  return (rows + kProductRows - 1) / kProductRows *
         ((columns + kProductVectors * kLanes - 1) / (kProductVectors * kLanes));
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

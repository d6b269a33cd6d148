#pragma once

#include "kernels/cuda/reductions/quad.h"

// The norms' two ways to move a piece of a row.
namespace jagged::kernels::cuda {

inline constexpr int kPieceElements = 8;

struct Piece {
  float at[kPieceElements];
};

template <class T>
JAGGED_DEVICE float widened(T x) {
  return to_number<GpuHalves>(x);
}

struct Source {
  const std::byte* data = nullptr;
  DType dtype = DType::float32;
  int64_t stride = 1;
};

// For contiguous T, in rows of whole and aligned pieces. It has no branch, so that all of a lane's
// loads are under way together.
template <class T>
struct InVectors {
  using Stored = Vector<T, kPieceElements>;

  static bool suits(const Source& x) {
    return x.data == nullptr || (x.dtype == dtype_of<T> && x.stride == 1 &&
                                 reinterpret_cast<uintptr_t>(x.data) % sizeof(Stored) == 0);
  }

  // The piece at `column` of the `width` elements from `first`.
  static JAGGED_DEVICE Piece load(const Source& x, int64_t first, int column, int /*width*/) {
    const T* row = reinterpret_cast<const T*>(x.data) + first;
    const Stored stored = *reinterpret_cast<const Stored*>(row + column);
    Piece piece;
    JAGGED_UNROLL
    for (int i = 0; i < kPieceElements; ++i) piece.at[i] = widened(stored.elements[i]);
    return piece;
  }
  static JAGGED_DEVICE void store(const Piece& piece, std::byte* data, DType /*dtype*/,
                                  int64_t first, int column, int /*width*/) {
    T* row = reinterpret_cast<T*>(data) + first;
    *reinterpret_cast<Stored*>(row + column) = rounded_to<T>(piece.at);
  }
  static JAGGED_DEVICE float rounded(float x, DType /*dtype*/) { return widened(narrowed<T>(x)); }
  static JAGGED_DEVICE bool has(int column, int /*element*/, int width) { return column < width; }
};

// For any other.
struct InElements {
  static JAGGED_DEVICE Piece load(const Source& x, int64_t first, int column, int width) {
    return visit_like<float>(x.dtype, [&]<class T>(T) -> Piece {
      const T* start = reinterpret_cast<const T*>(x.data) + (first + column) * x.stride;
      Piece piece;
      JAGGED_UNROLL
      for (int i = 0; i < kPieceElements; ++i) {
        piece.at[i] = widened(start[has(column, i, width) ? i * x.stride : 0]);
      }
      return piece;
    });
  }
  static JAGGED_DEVICE void store(const Piece& piece, std::byte* data, DType dtype, int64_t first,
                                  int column, int width) {
    visit_like<float>(dtype, [&]<class T>(T) -> void {
      T* start = reinterpret_cast<T*>(data) + first + column;
      JAGGED_UNROLL
      for (int i = 0; i < kPieceElements; ++i) {
        if (has(column, i, width)) start[i] = narrowed<T>(piece.at[i]);
      }
    });
  }
  static JAGGED_DEVICE float rounded(float x, DType dtype) {
    return visit_like<float>(dtype,
                             [&]<class T>(T) -> float { return InVectors<T>::rounded(x, dtype); });
  }
  static JAGGED_DEVICE bool has(int column, int element, int width) {
    return column + element < width;
  }
};

}  // namespace jagged::kernels::cuda

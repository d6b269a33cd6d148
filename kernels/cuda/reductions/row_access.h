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

  // `left` is the number of the row's elements from `offset` on, and at least 1.
  static JAGGED_DEVICE Piece load(const Source& x, int64_t offset, int64_t /*left*/) {
    const Stored stored = *reinterpret_cast<const Stored*>(x.data + offset * int{sizeof(T)});
    Piece piece;
    JAGGED_UNROLL
    for (int i = 0; i < kPieceElements; ++i) piece.at[i] = widened(stored.elements[i]);
    return piece;
  }
  static JAGGED_DEVICE void store(const Piece& piece, std::byte* data, DType /*dtype*/,
                                  int64_t offset, int64_t /*left*/) {
    Stored stored;
    JAGGED_UNROLL
    for (int i = 0; i < kPieceElements; ++i) stored.elements[i] = narrowed<T>(piece.at[i]);
    *reinterpret_cast<Stored*>(data + offset * int{sizeof(T)}) = stored;
  }
  static JAGGED_DEVICE float rounded(float x, DType /*dtype*/) { return widened(narrowed<T>(x)); }
  static JAGGED_DEVICE bool has(int /*element*/, int64_t left) { return left > 0; }
};

// For any other.
struct InElements {
  static JAGGED_DEVICE Piece load(const Source& x, int64_t offset, int64_t left) {
    return visit_like<float>(x.dtype, [&]<class T>(T) -> Piece {
      const T* first = reinterpret_cast<const T*>(x.data) + offset * x.stride;
      Piece piece;
      JAGGED_UNROLL
      for (int i = 0; i < kPieceElements; ++i) {
        piece.at[i] = widened(first[i < left ? i * x.stride : 0]);
      }
      return piece;
    });
  }
  static JAGGED_DEVICE void store(const Piece& piece, std::byte* data, DType dtype, int64_t offset,
                                  int64_t left) {
    visit_like<float>(dtype, [&]<class T>(T) -> void {
      JAGGED_UNROLL
      for (int i = 0; i < kPieceElements; ++i) {
        if (i < left) reinterpret_cast<T*>(data)[offset + i] = narrowed<T>(piece.at[i]);
      }
    });
  }
  static JAGGED_DEVICE float rounded(float x, DType dtype) {
    return visit_like<float>(dtype,
                             [&]<class T>(T) -> float { return InVectors<T>::rounded(x, dtype); });
  }
  static JAGGED_DEVICE bool has(int element, int64_t left) { return element < left; }
};

}  // namespace jagged::kernels::cuda

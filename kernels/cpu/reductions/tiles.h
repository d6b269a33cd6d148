#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/convert.h"
#include "kernels/cpu/reductions/pieces.h"
#include "kernels/interface/scratch.h"

// Pieces as matrices of float or int64_t. Other dtypes pass through a buffer for each thread, so
// that the arithmetic exists once.
namespace jagged::kernels::cpu {

template <class T>
struct Tile {
  T* data;
  int64_t rows;
  int64_t columns;
  int64_t pitch;
  // The elements from `data` on that may be read, or written, though some are not the tile's. They
  // let a partial vector move in one instruction.
  int64_t reach;
  // Whether the segments' width is 1, so that vectors lie along the rows.
  bool is_run;

  T* row(int64_t index) const { return data + index * pitch; }
  Tile<const T> read_only() const { return {data, rows, columns, pitch, reach, is_run}; }
};

// The tile with its layout as a constant, which removes the loops over columns from a run's path.
template <bool kIsRun, class T>
[[gnu::always_inline]] inline Tile<T> laid_out(const Tile<T>& x) {
  return {x.data, x.rows, kIsRun ? 1 : x.columns, x.pitch, x.reach, kIsRun};
}

// What a reader and a writer have in common.
template <class T>
class Staging {
 protected:
  Staging(const PiecePlan& plan, DType dtype, ConvertRun convert)
      : x_(plan.x()),
        element_size_(element_size(dtype)),
        convert_(convert),
        capacity_(convert == nullptr ? 0 : (plan.largest_piece() / kPadding + 2) * kPadding),
        buffers_(plan.resources(), plan.workers() * capacity_ * static_cast<int64_t>(sizeof(T))) {}

  Tile<T> buffer(const Piece& piece, int worker) const {
    return {buffers_.as<T>() + worker * capacity_,
            piece.rows,
            piece.columns,
            piece.columns,
            capacity_,
            x_.width == 1};
  }
  template <class Element>
  Tile<Element> in_place(Element* data, const Piece& piece, bool is_packed) const {
    const int64_t rows = piece.rows + (is_packed ? piece.rows_ahead : 0);
    return {data, piece.rows, piece.columns, x_.width, x_.width == 1 ? rows : 0, x_.width == 1};
  }
  // Calls body(row, elements) for each run that is contiguous in the segments.
  template <class Body>
  void for_each_run(const Piece& piece, const Body& body) const {
    if (piece.rows > 0 && piece.columns == x_.width) return body(0, piece.rows * piece.columns);
    for (int64_t row = 0; row < piece.rows; ++row) body(row, piece.columns);
  }

  // A vector of any target, and a cache line.
  static constexpr int64_t kPadding = 16;

  const Segments& x_;
  int64_t element_size_;
  // Null if the dtype is T's.
  ConvertRun convert_;
  int64_t capacity_;
  Scratch buffers_;
};

template <class T>
class TileReader : Staging<T> {
 public:
  explicit TileReader(const PiecePlan& plan)
      : Staging<T>(
            plan, plan.x().dtype,
            plan.x().dtype == dtype_of<T> ? nullptr : convert_run(plan.x().dtype, dtype_of<T>)),
        is_packed_(plan.x().is_packed()) {}

  // If not, a tile lasts only until its worker reads another.
  bool reads_in_place() const { return this->convert_ == nullptr; }

  [[gnu::always_inline]] Tile<const T> read(const Piece& piece, int worker) const {
    const int64_t offset = this->x_.offset(piece.segment, piece.first_row) + piece.first_column;
    if (this->convert_ != nullptr) {
      convert(piece, offset, worker);
      return this->buffer(piece, worker).read_only();
    }
    return this->in_place(reinterpret_cast<const T*>(this->x_.data) + offset, piece, is_packed_);
  }

 private:
  [[gnu::noinline]] void convert(const Piece piece, int64_t offset, int worker) const {
    const Tile<T> tile = this->buffer(piece, worker);
    this->for_each_run(piece, [&](int64_t row, int64_t count) {
      this->convert_(this->x_.data + (offset + row * this->x_.width) * this->element_size_, 1,
                     reinterpret_cast<std::byte*>(tile.row(row)), 1, count);
    });
  }

  bool is_packed_;
};

// For a packed result of the input's shape.
template <class T>
class TileWriter : Staging<T> {
 public:
  TileWriter(const PiecePlan& plan, std::byte* result, DType dtype)
      : Staging<T>(plan, dtype, dtype == dtype_of<T> ? nullptr : convert_run(dtype_of<T>, dtype)),
        result_(result) {}

  bool writes_in_place() const { return this->convert_ == nullptr; }

  // `writes_ahead` says that the task's later pieces are all still to be written.
  [[gnu::always_inline]] Tile<T> open(const Piece& piece, int worker, bool writes_ahead) const {
    if (this->convert_ != nullptr) return this->buffer(piece, worker);
    return this->in_place(reinterpret_cast<T*>(result_) + offset(piece), piece, writes_ahead);
  }
  [[gnu::always_inline]] void close(const Piece& piece, int worker) const {
    if (this->convert_ != nullptr) convert_back(piece, worker);
  }

 private:
  int64_t offset(const Piece& piece) const {
    return (piece.rows_before + piece.first_row) * this->x_.width + piece.first_column;
  }
  [[gnu::noinline]] void convert_back(const Piece piece, int worker) const {
    const Tile<T> tile = this->buffer(piece, worker);
    this->for_each_run(piece, [&](int64_t row, int64_t count) {
      this->convert_(reinterpret_cast<const std::byte*>(tile.row(row)), 1,
                     result_ + (offset(piece) + row * this->x_.width) * this->element_size_, 1,
                     count);
    });
  }

  std::byte* result_;
};

}  // namespace jagged::kernels::cpu

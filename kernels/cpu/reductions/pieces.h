#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "kernels/interface/reductions/segments.h"
#include "kernels/interface/resources.h"

// How segments are cut into pieces, and those dealt to threads.
namespace jagged::kernels::cpu {

// Wider segments go in strips, so that a value for each column fits on the stack.
inline constexpr int64_t kMaxColumns = 1024;

// One chunk of one segment, in one strip of columns.
struct Piece {
  int64_t segment = 0;
  int64_t chunk = 0;
  // The whole segment's.
  int64_t length = 0;
  int64_t rows_before = 0;
  // The piece's own.
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
  // The packed rows after it that the same task will come to.
  int64_t rows_ahead = 0;

  bool is_whole() const { return rows == length; }
};

// A task's pieces, in the order of memory: for (Pieces piece = ...; piece.next();).
class Pieces : public Piece {
 public:
  // A piece's position is the number of rows and segments before it, so that empty ones count as
  // work.
  Pieces(const Segments& x, int64_t chunk_rows, Span positions, int64_t strip);

  [[gnu::always_inline]] bool next() {
    first_row += chunk_rows_;
    ++chunk;
    if (first_row >= length) {
      if (++segment == x_.count) return false;
      rows_before += length;
      length = x_.length_of(segment);
      first_row = chunk = 0;
    }
    rows = std::min(length - first_row, chunk_rows_);
    rows_ahead = end_row_ - (rows_before + first_row + rows);
    return rows_before + segment + first_row < end_position_;
  }

 private:
  const Segments& x_;
  int64_t chunk_rows_;
  int64_t end_position_;
  int64_t end_row_;
};

class PiecePlan {
 public:
  using Task = std::function<void(Pieces pieces, int worker)>;

  PiecePlan(const Segments& x, Chunking chunking, Resources& resources);

  const Segments& x() const { return x_; }
  const Chunking& chunking() const { return chunking_; }
  Resources& resources() const { return resources_; }
  int workers() const { return workers_; }
  int64_t largest_piece() const {
    return std::min(x_.length, chunking_.rows) * std::min(x_.width, kMaxColumns);
  }
  bool splits() const { return chunking_.splits(x_); }

  // Partial results are an array [slots, width].
  int64_t partials() const { return chunking_.slots(x_) * x_.width; }
  int64_t partial(const Piece& piece, int64_t chunk) const {
    return chunking_.slot(piece.rows_before, chunk) * x_.width + piece.first_column;
  }

  template <class Body>
  void run(const Body& body) const {
    run_tasks(std::cref(body));
  }
  // Calls body(piece, worker) with the first chunk of each segment that has several.
  template <class Body>
  void for_each_split(const Body& body) const {
    if (!splits()) return;
    run([&](Pieces piece, int worker) {
      while (piece.next()) {
        if (piece.chunk == 0 && !piece.is_whole()) body(piece, worker);
      }
    });
  }

 private:
  void run_tasks(const Task& task) const;

  const Segments& x_;
  Chunking chunking_;
  Resources& resources_;
  int64_t strips_;
  int64_t positions_;
  int64_t positions_per_task_;
  int64_t tasks_;
  int workers_;
};

// Chunks of about that many elements, yet long enough to dwarf their partial results.
inline Chunking chunks_of(int64_t elements, const Segments& x) {
  constexpr int64_t kMinRows = 64;
  return {std::max(elements / std::min(x.width, kMaxColumns), kMinRows)};
}

}  // namespace jagged::kernels::cpu

#include <algorithm>

#include "kernels/cpu/reductions/tiles.h"
#include "kernels/interface/reductions/reductions.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reductions/reduce.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/reductions/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kChunkElements = 32 << 10;

// Writes value_of(column), a T, for each column of a piece.
template <class T>
class ResultWriter {
 public:
  ResultWriter(const ReduceArgs& args, DType dtype)
      : result_(args.result),
        width_(args.x.width),
        element_size_(element_size(dtype)),
        convert_(dtype == dtype_of<T> ? nullptr : convert_run(dtype_of<T>, dtype)) {}

  template <class ValueOf>
  HWY_INLINE void write(const Piece& piece, int64_t columns, const ValueOf& value_of) const {
    T staged[kMaxColumns];
    std::byte* result = result_ + (piece.segment * width_ + piece.first_column) * element_size_;
    T* values = convert_ == nullptr ? reinterpret_cast<T*>(result) : staged;
    if (columns == 1) {
      values[0] = value_of(0);
    } else {
      for (int64_t i = 0; i < columns; ++i) values[i] = value_of(i);
    }
    if (convert_ == nullptr) return;
    convert_(reinterpret_cast<const std::byte*>(staged), 1, result, 1, columns);
  }

 private:
  std::byte* result_;
  int64_t width_;
  int64_t element_size_;
  ConvertRun convert_;
};

// A sum, a mean or a product.
template <class T, class Reducer, bool kIsRun>
void accumulate(const ReduceArgs& args, const PiecePlan& plan) {
  using State = typename Reducer::State;
  const TileReader<T> reader(plan);
  const ResultWriter<T> writer(args, result_dtype(args.reduction, args.x.dtype));
  const Scratch scratch(plan.resources(), plan.partials() * static_cast<int64_t>(sizeof(State)));
  auto* partials = scratch.as<State>();

  const bool averages = args.reduction == Reduction::mean;
  const auto finish = [&](const Piece& piece, int64_t columns, State* sums) JAGGED_INLINE {
    if (averages) {
      const State factor = 1 / static_cast<State>(piece.length);
      for (int64_t i = 0; i < columns; ++i) sums[i] *= factor;
    }
    writer.write(piece, columns, [&](int64_t i) JAGGED_INLINE { return static_cast<T>(sums[i]); });
  };
  plan.run([&](const Pieces& pieces, int worker) HWY_ATTR {
    State sums[kIsRun ? 1 : kMaxColumns];
    for (Pieces piece = pieces; piece.next();) {
      const Tile<const T> x = laid_out<kIsRun>(reader.read(piece, worker));
      fold<Reducer>(x, sums);
      if (piece.is_whole()) {
        finish(piece, x.columns, sums);
      } else {
        std::copy_n(sums, x.columns, partials + plan.partial(piece, piece.chunk));
      }
    }
  });
  plan.for_each_split([&](const Piece& piece, int /*worker*/) HWY_ATTR {
    State* sums = partials + plan.partial(piece, 0);
    for (int64_t chunk = 1; chunk < plan.chunking().chunks(piece.length); ++chunk) {
      const State* next = partials + plan.partial(piece, chunk);
      for (int64_t i = 0, count = piece.columns; i < count; ++i)
        sums[i] = Reducer::merge(sums[i], next[i]);
    }
    finish(piece, piece.columns, sums);
  });
}

// The first row in which each column has its extreme, or -1 if there are no rows.
template <class T>
HWY_INLINE void find_rows(const Tile<const T>& x, const T* HWY_RESTRICT extremes,
                          int32_t* HWY_RESTRICT rows) {
  if constexpr (std::same_as<T, float>) {
    if (x.is_run) {
      rows[0] = static_cast<int32_t>(find_in_run(x, extremes[0]));
      return;
    }
  }
  std::fill_n(rows, x.columns, -1);
  for (auto row = static_cast<int32_t>(x.rows) - 1; row >= 0; --row) {
    const T* HWY_RESTRICT from = x.row(row);
    for (int64_t i = 0; i < x.columns; ++i) {
      const int32_t unless_nan = from[i] == extremes[i] ? row : rows[i];
      rows[i] = is_nan(from[i]) ? row : unless_nan;
    }
  }
}

template <class T, bool kLargest>
void extreme(const ReduceArgs& args, const PiecePlan& plan) {
  using Reducer = Extreme<T, kLargest>;
  struct Found {
    T value;
    int64_t row;
  };
  const bool wants_rows = gives_index(args.reduction);
  const TileReader<T> reader(plan);
  const ResultWriter<T> value_writer(args, args.x.dtype);
  const ResultWriter<int64_t> row_writer(args, DType::int64);
  const Scratch scratch(plan.resources(), plan.partials() * static_cast<int64_t>(sizeof(Found)));
  auto* partials = scratch.as<Found>();

  plan.run([&](Pieces piece, int worker) HWY_ATTR {
    T values[kMaxColumns];
    int32_t rows[kMaxColumns];
    while (piece.next()) {
      const Tile<const T> x = reader.read(piece, worker);
      fold<Reducer>(x, values);
      // Conversion saturates the other integers' limits, but would make the lowest bool true.
      if (x.rows == 0 && kLargest && args.x.dtype == DType::boolean)
        std::fill_n(values, x.columns, 0);
      if (wants_rows) find_rows(x, values, rows);
      if (!piece.is_whole()) {
        Found* found = partials + plan.partial(piece, piece.chunk);
        for (int64_t i = 0; i < x.columns; ++i) {
          found[i] = {values[i], wants_rows ? piece.first_row + rows[i] : 0};
        }
      } else if (wants_rows) {
        row_writer.write(piece, piece.columns, [&](int64_t i) JAGGED_INLINE { return rows[i]; });
      } else {
        value_writer.write(piece, piece.columns,
                           [&](int64_t i) JAGGED_INLINE { return values[i]; });
      }
    }
  });
  plan.for_each_split([&](const Piece& piece, int /*worker*/) HWY_ATTR {
    Found* best = partials + plan.partial(piece, 0);
    for (int64_t chunk = 1; chunk < plan.chunking().chunks(piece.length); ++chunk) {
      const Found* next = partials + plan.partial(piece, chunk);
      for (int64_t i = 0; i < piece.columns; ++i) {
        const T value = best[i].value;
        if (!is_nan(value) && Reducer::merge(value, next[i].value) != value) best[i] = next[i];
      }
    }
    if (wants_rows) {
      row_writer.write(piece, piece.columns, [&](int64_t i) JAGGED_INLINE { return best[i].row; });
    } else {
      value_writer.write(piece, piece.columns,
                         [&](int64_t i) JAGGED_INLINE { return best[i].value; });
    }
  });
}

template <class T, class Reducer>
void accumulate(const ReduceArgs& args, const PiecePlan& plan) {
  args.x.width == 1 ? accumulate<T, Reducer, true>(args, plan)
                    : accumulate<T, Reducer, false>(args, plan);
}

template <class T>
void reduce_as(const ReduceArgs& args, const PiecePlan& plan) {
  if (is_sum(args.reduction)) return accumulate<T, Sum<T>>(args, plan);
  if (args.reduction == Reduction::prod) return accumulate<T, Product<T>>(args, plan);
  seeks_largest(args.reduction) ? extreme<T, true>(args, plan) : extreme<T, false>(args, plan);
}

}  // namespace

void reduce_segments(const ReduceArgs& args, Resources& resources) {
  const PiecePlan plan(args.x, chunks_of(kChunkElements, args.x), resources);
  visit_accumulator(args.x.dtype, [&]<class T>(T) HWY_ATTR { reduce_as<T>(args, plan); });
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(reduce_segments);

void reduce(const ReduceArgs& args, Resources& resources) {
  if (args.x.count == 0 || args.x.width == 0) return;
  HWY_DYNAMIC_DISPATCH(reduce_segments)(args, resources);
}

}  // namespace jagged::kernels::cpu
#endif

// softmax, log_softmax and normalize: measure each column, then rescale it.

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/reductions/tiles.h"
#include "kernels/interface/reductions/reductions.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reductions/rescale.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/reductions/passes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

// Merging costs an exponential for each column of each chunk, so chunks are large.
constexpr int64_t kChunkElements = 128 << 10;

// For one column of a chunk: the maximum, and the sum of exp(x - maximum); or 0, and that of
// squares.
struct Partial {
  float top;
  double sum;
  // In a segment's first chunk, which takes the merged sum.
  float merged_top;
  bool is_finished;

  void merge(const Partial& next) {
    const float ratio = std::exp(-std::abs(next.top - merged_top));
    sum = next.top > merged_top ? sum * ratio + next.sum : sum + next.sum * ratio;
    merged_top = std::max(merged_top, next.top);
  }
};

template <Rescaling kRescaling, bool kIsRun>
class Rescaler {
 public:
  Rescaler(const RescaleArgs& args, const PiecePlan& plan)
      : plan_(plan),
        eps_(args.eps),
        reader_(plan),
        writer_(plan, args.result, args.x.dtype),
        partials_(plan.resources(), plan.partials() * static_cast<int64_t>(sizeof(Partial))) {}

  void run() const {
    plan_.run([&](const Pieces& pieces, int worker) HWY_ATTR { start(pieces, worker); });
    if (!plan_.splits()) return;
    plan_.for_each_split([&](const Piece& piece, int /*worker*/) HWY_ATTR {
      if (!partials(piece, 0)->is_finished) merge(piece);
    });
    plan_.run([&](Pieces piece, int worker) HWY_ATTR {
      while (piece.next()) {
        if (!piece.is_whole() && !partials(piece, 0)->is_finished) finish_chunk(piece, worker);
      }
    });
  }

 private:
  Partial* partials(const Piece& piece, int64_t chunk) const {
    return partials_.as<Partial>() + plan_.partial(piece, chunk);
  }

  // Gives `a` and `sums` as in Partial. The softmaxes leave their exponentials in y.
  static HWY_INLINE void measure(const Tile<const float>& x, const Tile<float>& y,
                                 Columns<kIsRun>& columns) {
    first_pass<kRescaling>(x, columns);
    if constexpr (kRescaling != Rescaling::normalize) map<Formula::exponential>(x, y, columns);
  }

  static HWY_INLINE void rescale(const Tile<const float>& x, const Tile<float>& y,
                                 Columns<kIsRun>& columns) {
    map<kLastPass<kRescaling>>(kRescaling == Rescaling::softmax ? y.read_only() : x, y, columns);
  }

  // Finishes whole segments, and split ones that the task has to itself while they are still
  // cached.
  void start(const Pieces& pieces, int worker) const {
    Columns<kIsRun> columns;
    ShortRuns<kRescaling> short_runs(eps_);
    int64_t last_begun = -1;
    for (Pieces piece = pieces; piece.next();) {
      if (piece.rows == 0) continue;
      const Tile<const float> x = laid_out<kIsRun>(reader_.read(piece, worker));
      const Tile<float> y = laid_out<kIsRun>(writer_.open(piece, worker, true));
      if constexpr (kIsRun) {
        if (reader_.reads_in_place() && short_runs.takes(piece.length)) {
          short_runs.add(x, y);
          continue;
        }
        short_runs.flush();
      }
      measure(x, y, columns);
      if (HWY_LIKELY(piece.is_whole())) {
        for (int64_t i = 0; i < x.columns; ++i) set_last_operands<kRescaling>(columns, i, eps_);
        rescale(x, y, columns);
        writer_.close(piece, worker);
        continue;
      }
      Partial* own = partials(piece, piece.chunk);
      for (int64_t i = 0; i < x.columns; ++i) {
        own[i] = {columns.a[i], columns.sums[i], columns.a[i], false};
      }
      if (piece.chunk == 0) last_begun = piece.segment;
      if (piece.segment == last_begun && piece.first_row + piece.rows == piece.length) {
        finish_segment(piece, worker);
      }
    }
    if constexpr (kIsRun) short_runs.flush();
  }

  void merge(const Piece& piece) const {
    Partial* all = partials(piece, 0);
    for (int64_t chunk = 1; chunk < plan_.chunking().chunks(piece.length); ++chunk) {
      const Partial* next = partials(piece, chunk);
      for (int64_t i = 0; i < piece.columns; ++i) all[i].merge(next[i]);
    }
  }

  // From its last chunk, backwards.
  HWY_NOINLINE void finish_segment(Piece piece, int worker) const {
    merge(piece);
    partials(piece, 0)->is_finished = true;
    for (; piece.chunk >= 0; --piece.chunk) {
      finish_chunk(piece, worker);
      piece.rows = plan_.chunking().rows;
      piece.first_row -= piece.rows;
    }
  }

  HWY_NOINLINE void finish_chunk(const Piece& piece, int worker) const {
    const Tile<const float> x = laid_out<kIsRun>(reader_.read(piece, worker));
    const Tile<float> y = laid_out<kIsRun>(writer_.open(piece, worker, false));
    const Partial* all = partials(piece, 0);
    const Partial* own = partials(piece, piece.chunk);
    Columns<kIsRun> columns;
    if (kRescaling == Rescaling::softmax && !writer_.writes_in_place()) measure(x, y, columns);
    for (int64_t i = 0; i < x.columns; ++i) {
      columns.a[i] = all[i].merged_top;
      columns.sums[i] = all[i].sum;
      set_last_operands<kRescaling>(columns, i, eps_);
      if (kRescaling == Rescaling::softmax)
        columns.b[i] *= std::exp(own[i].top - all[i].merged_top);
    }
    rescale(x, y, columns);
    writer_.close(piece, worker);
  }

  const PiecePlan& plan_;
  double eps_;
  TileReader<float> reader_;
  TileWriter<float> writer_;
  Scratch partials_;
};

template <Rescaling kRescaling>
void rescale_by(const RescaleArgs& args, const PiecePlan& plan) {
  args.x.width == 1 ? Rescaler<kRescaling, true>(args, plan).run()
                    : Rescaler<kRescaling, false>(args, plan).run();
}

}  // namespace

void rescale_segments(const RescaleArgs& args, Resources& resources) {
  const PiecePlan plan(args.x, chunks_of(kChunkElements, args.x), resources);
  switch (args.rescaling) {
    case Rescaling::softmax: return rescale_by<Rescaling::softmax>(args, plan);
    case Rescaling::log_softmax: return rescale_by<Rescaling::log_softmax>(args, plan);
    case Rescaling::normalize: return rescale_by<Rescaling::normalize>(args, plan);
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(rescale_segments);

void rescale(const RescaleArgs& args, Resources& resources) {
  if (args.x.row_bound() == 0 || args.x.width == 0) return;
  HWY_DYNAMIC_DISPATCH(rescale_segments)(args, resources);
}

}  // namespace jagged::kernels::cpu
#endif

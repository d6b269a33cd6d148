// layer_norm and rms_norm. A team of threads holds a row in its registers, so that memory is read
// once. The team is a part of a warp or, for a wide row, a whole block. Its size follows from the
// width alone, so a row has the same bits in any batch.

#include <cmath>
#include <limits>

#include "kernels/cuda/reductions/fold.h"
#include "kernels/cuda/reductions/row_access.h"
#include "kernels/interface/reductions/reductions.h"

namespace jagged::kernels::cuda {
namespace {

constexpr int kMaxHeldPieces = 4;
constexpr int kLargestTeam = 512;

struct NormJob {
  Source x;
  Source residual;
  Source weight;
  Source bias;
  std::byte* sum;
  std::byte* result;
  int64_t rows;
  int64_t width;
  int64_t row_stride;
  float one_over_width;
  float root_of_eps;
  bool centers;
  // A power of two.
  int team_size;

  constexpr int block_size() const { return team_size > kLanes ? team_size : kLoopThreads; }
};

struct Sums {
  float numbers;
  float squares;

  JAGGED_DEVICE Sums operator+(const Sums& other) const {
    return {numbers + other.numbers, squares + other.squares};
  }
};

// Every thread of a team gets the same bits.
JAGGED_DEVICE Sums sum_over_team(Sums sums, int team_size) {
  for (int distance = 1; distance < team_size && distance < kLanes; distance *= 2) {
    sums = sums + from_lane(sums, lane_index() ^ distance);
  }
  if (team_size <= kLanes) return sums;
  const auto slot = [](int warp) { return shared_memory() + warp * int{sizeof(Sums)}; };
  sync_block();
  if (lane_index() == 0) store_shared(slot(warp_index()), sums);
  sync_block();
  sums = {0, 0};
  for (int warp = 0; warp < team_size / kLanes; ++warp) sums = sums + load_shared<Sums>(slot(warp));
  return sums;
}

// A row's numbers are x * scale - center. Their mean, `offset`, keeps what `center` rounds off.
struct Frame {
  float scale = 1;
  float center = 0;
  float offset = 0;
  float variance = 0;

  JAGGED_DEVICE float of(float x) const { return fma(x, scale, -center); }
};

JAGGED_DEVICE float reciprocal_deviation(const Frame& frame, float root_of_eps) {
  const float root = root_of_eps * frame.scale;
  const float square = fma(root, root, frame.variance);
  if (square > 0x1p-100F && square < 0x1p100F) return reciprocal_root(square);
  const float deviation = std::hypot(frame.variance < 0 ? 0 : std::sqrt(frame.variance), root);
  // Scaling may have flushed eps to zero.
  return 1 / (root_of_eps > 0 ? std::max(deviation, std::numeric_limits<float>::min()) : deviation);
}

// One thread's share of a row. Data and Parameters are ways to access them.
template <class Data, class Parameters, int kHeldPieces>
class HeldRow {
 public:
  JAGGED_DEVICE HeldRow(const NormJob& job, int64_t row)
      : job_(job), row_(std::min(row, job.rows - 1)), exists_(row < job.rows) {
    start_part(0);
  }

  // The first frame nearly always serves. If the squares leave float32's range, or a large mean
  // would cancel them, the row is measured again in a better one.
  JAGGED_DEVICE Frame measure() {
    constexpr int kMaxAttempts = 5;
    Frame frame;
    for (int attempt = 1;; ++attempt) {
      const Sums sums = sum_in(frame);
      frame.offset = job_.centers ? sums.numbers * job_.one_over_width : 0;
      frame.variance = sums.squares * job_.one_over_width - frame.offset * frame.offset;
      const float scale = attempt == 1
                              ? scale_for(sums.squares + job_.root_of_eps * job_.root_of_eps)
                              : frame.scale;
      const bool rescales = scale != frame.scale;
      // Up to here, subtracting the offset's square costs the variance under half a bit.
      const bool recenters = !rescales && 3 * frame.offset * frame.offset > frame.variance &&
                             frame.center + frame.offset != frame.center;
      if (attempt == kMaxAttempts || !any_lane(rescales || recenters)) return frame;
      frame.scale = scale;
      if (recenters) frame.center += frame.offset;
    }
  }

  JAGGED_DEVICE void write(const Frame& frame) {
    const float factor = reciprocal_deviation(frame, job_.root_of_eps);
    const float shift = -frame.offset * factor;
    for_each_part([&] {
      if (job_.sum != nullptr) store(job_.sum);
      update([&](float x) { return fma(frame.of(x), factor, shift); });
      combine<Parameters>(job_.weight, 0, [](float x, float weight) { return x * weight; });
      combine<Parameters>(job_.bias, 0, [](float x, float bias) { return x + bias; });
      store(job_.result);
    });
  }

 private:
  // The columns that the team holds at once.
  JAGGED_DEVICE int span() const { return job_.team_size * kHeldPieces * kPieceElements; }
  // Within the part.
  JAGGED_DEVICE int column_of(int piece) const {
    const int member = thread_index() & (job_.team_size - 1);
    return (piece * job_.team_size + member) * kPieceElements;
  }

  // A row that is wider than the span is read again for each pass, a part at a time.
  template <class Body>
  JAGGED_DEVICE void for_each_part(const Body& body) {
    for (int64_t first = 0; first < job_.width; first += span()) {
      if (first != part_start_) start_part(first);
      body();
    }
  }

  JAGGED_DEVICE void start_part(int64_t first) {
    part_start_ = first;
    part_width_ = static_cast<int>(std::min<int64_t>(job_.width - first, span()));
    read<Data>(job_.x, row_ * job_.row_stride, [](float /*old*/, float x) { return x; });
    combine<Data>(job_.residual, row_ * job_.width, [](float x, float y) { return x + y; });
    if (job_.sum != nullptr) update([&](float x) { return Data::rounded(x, job_.x.dtype); });
  }

  // Each held x becomes function(x, the source's element). A piece past the row's end reads the
  // first one, and is never used.
  template <class Access, class Function>
  JAGGED_DEVICE void read(const Source& source, int64_t offset, const Function& function) {
    JAGGED_UNROLL
    for (int piece = 0; piece < kHeldPieces; ++piece) {
      const int column = column_of(piece) < part_width_ ? column_of(piece) : 0;
      const Piece other = Access::load(source, offset + part_start_, column, part_width_);
      JAGGED_UNROLL
      for (int i = 0; i < kPieceElements; ++i) {
        held_[piece].at[i] = function(held_[piece].at[i], other.at[i]);
      }
    }
  }
  template <class Access, class Function>
  JAGGED_DEVICE void combine(const Source& source, int64_t offset, const Function& function) {
    if (source.data != nullptr) read<Access>(source, offset, function);
  }
  template <class Function>
  JAGGED_DEVICE void update(const Function& function) {
    JAGGED_UNROLL
    for (Piece& piece : held_) {
      JAGGED_UNROLL
      for (float& x : piece.at) x = function(x);
    }
  }

  JAGGED_DEVICE void store(std::byte* data) const {
    JAGGED_UNROLL
    for (int piece = 0; piece < kHeldPieces; ++piece) {
      if (!exists_ || column_of(piece) >= part_width_) continue;
      Data::store(held_[piece], data, job_.x.dtype, row_ * job_.width + part_start_,
                  column_of(piece), part_width_);
    }
  }

  JAGGED_DEVICE Sums sum_in(const Frame& frame) {
    Compensated numbers{0};
    Compensated squares{0};
    for_each_part([&] {
      Sums part = {0, 0};
      JAGGED_UNROLL
      for (int piece = 0; piece < kHeldPieces; ++piece) {
        Sums own = {0, 0};
        JAGGED_UNROLL
        for (int i = 0; i < kPieceElements; ++i) {
          if (!Data::has(column_of(piece), i, part_width_)) continue;
          const float x = frame.of(held_[piece].at[i]);
          own = {own.numbers + x, fma(x, x, own.squares)};
        }
        part = part + own;
      }
      numbers = numbers + Compensated{part.numbers};
      squares = squares + Compensated{part.squares};
    });
    return sum_over_team({numbers.value(), squares.value()}, job_.team_size);
  }

  const NormJob& job_;
  const int64_t row_;
  // A team without a row repeats the last, since it must join in its warp's shuffles.
  const bool exists_;
  int64_t part_start_ = 0;
  int part_width_ = 0;
  Piece held_[kHeldPieces] = {};
};

template <class Data, class Parameters, int kHeldPieces>
JAGGED_KERNEL(kLargestTeam, 1)
void norm_kernel(JAGGED_PARAMETER NormJob job) {
  const int teams = job.block_size() / job.team_size;
  for (int64_t first = int64_t{block_index()} * teams; first < job.rows;
       first += int64_t{block_count()} * teams) {
    HeldRow<Data, Parameters, kHeldPieces> row(job, first + thread_index() / job.team_size);
    row.write(row.measure());
  }
}

using NormKernel = void (*)(NormJob);

// Null unless the job has those dtypes, and can move in vectors.
template <class T, class Parameter>
NormKernel in_vectors(const NormJob& job) {
  const bool suits =
      (job.width | job.row_stride) % kPieceElements == 0 && InVectors<T>::suits(job.x) &&
      InVectors<T>::suits(job.residual) && InVectors<T>::suits({job.result, job.x.dtype}) &&
      InVectors<T>::suits({job.sum, job.x.dtype}) && InVectors<Parameter>::suits(job.weight) &&
      InVectors<Parameter>::suits(job.bias);
  if (!suits) return nullptr;
  // As at the widths 384, 768 and 1536.
  const bool needs_three = job.width <= int64_t{3} * kPieceElements * job.team_size;
  return needs_three ? norm_kernel<InVectors<T>, InVectors<Parameter>, 3>
                     : norm_kernel<InVectors<T>, InVectors<Parameter>, kMaxHeldPieces>;
}

NormKernel kernel_for(const NormJob& job) {
  for (const NormKernel kernel :
       {in_vectors<float, float>(job), in_vectors<Float16, Float16>(job),
        in_vectors<Float16, float>(job), in_vectors<BFloat16, BFloat16>(job),
        in_vectors<BFloat16, float>(job)}) {
    if (kernel != nullptr) return kernel;
  }
  return norm_kernel<InElements, InElements, kMaxHeldPieces>;
}

Source source_of(const std::optional<Strided>& list) {
  return list ? Source{list->data, list->dtype, list->strides[0]} : Source{};
}

}  // namespace

void layer_norm(const LayerNormArgs& args, Resources& resources) {
  const Segments& x = args.x;
  if (x.row_bound() == 0) return;
  const int64_t threads = ceil_div(x.length, int64_t{kMaxHeldPieces} * kPieceElements);
  const NormJob job{
      .x = {x.data, x.dtype},
      .residual = {args.residual, x.dtype},
      .weight = source_of(args.weight),
      .bias = source_of(args.bias),
      .sum = args.sum,
      .result = args.result,
      .rows = x.count,
      .width = x.length,
      .row_stride = x.stride,
      .one_over_width = 1 / static_cast<float>(x.length),
      .root_of_eps = static_cast<float>(std::min(std::sqrt(args.eps), 0x1p127)),
      .centers = args.centers,
      .team_size = static_cast<int>(std::bit_ceil(std::min<uint64_t>(threads, kLargestTeam)))};
  launch_blocks(kernel_for(job), ceil_div(job.rows, job.block_size() / job.team_size),
                job.block_size(), kLargestTeam / kLanes * int{sizeof(Sums)}, resources.gpu(), job);
}

}  // namespace jagged::kernels::cuda

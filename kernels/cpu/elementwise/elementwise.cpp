// Feeds the runs: an array is used in place where it has the run's dtype and adjacent
// elements, and otherwise goes through a buffer that stays in the first cache.

#include "kernels/interface/elementwise/elementwise.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "kernels/cpu/convert.h"
#include "kernels/cpu/elementwise/chain.h"
#include "kernels/cpu/parallel.h"
#include "kernels/interface/elementwise/loop_nest.h"

namespace jagged::kernels::cpu {
namespace {

constexpr int kResult = ElementwiseArgs::kResult;
constexpr int64_t kBufferBytes = 4096;

constexpr int64_t whole_grains(int64_t count) { return count / kGrain * kGrain; }

// Whether bfloat16 holds every element of input k exactly.
bool fits_bfloat16(const ElementwiseArgs& args, int k) {
  const Strided& x = args.arrays[k].rows;
  if (!args.is_number[k]) return x.dtype == DType::bfloat16;
  return (std::bit_cast<uint32_t>(*reinterpret_cast<const float*>(x.data)) & 0xFFFF) == 0;
}

// What the run takes and gives.
DType run_dtype(const ElementwiseArgs& args) {
  bool stays_narrow = args.result().dtype == DType::bfloat16 && args.arithmetic == DType::float32 &&
                      args.chain.empty() && bfloat16_run(args.function) != nullptr;
  for (int k = 0; k < args.inputs; ++k) stays_narrow = stays_narrow && fits_bfloat16(args, k);
  return stays_narrow ? DType::bfloat16 : args.arithmetic;
}

class Evaluator {
 public:
  explicit Evaluator(const ElementwiseArgs& args)
      : args_(args), nest_(args), dtype_(run_dtype(args)), bytes_each_(element_size(dtype_)) {
    if (dtype_ == DType::bfloat16) run_ = bfloat16_run(args.function);
    if (dtype_ == DType::float32) run_ = vector_run(args.function);
    if (run_ == nullptr) run_ = plain_run(args.function, dtype_);
    for (int k = 0; k < args.inputs; ++k) convert_[k] = convert_run(rows(k).dtype, dtype_);
    convert_[kResult] = convert_run(dtype_, args.result().dtype);
    for (int k = 0; k <= kResult; ++k) is_flat_[k] = nest_.is_flat(k);
  }

  bool divided_by_zero() const { return divided_by_zero_; }

  // `elements` count in row-major order from `origin`.
  void operator()(const LoopNest::Offsets& origin, Span elements) {
    std::array<Buffer, kResult + 1> buffers;
    ChainRun chain(args_.chain, whole_grains(elements.size() + kGrain - 1));
    for (int64_t first = elements.begin; first < elements.end;) {
      const Piece piece = next_piece({first, elements.end});
      const LoopNest::Offsets at = nest_.locate(first);
      std::array<std::byte*, kResult + 1> data = {};
      for (int k = 0; k < args_.inputs; ++k) {
        data[k] = rows(k).at(origin[k] + at[k]);
        if (!is_in_place(k, piece)) data[k] = read(k, origin[k], data[k], piece, buffers[k]);
      }
      if (args_.divides_integers() && has_zero(data[1], piece.count)) divided_by_zero_ = true;
      const auto run = [&](std::byte* to, int64_t count) {
        args_.chain.empty() ? run_(data.data(), to, count) : chain(data, to, count);
      };
      std::byte* result = rows(kResult).at(origin[kResult] + at[kResult]);
      if (is_in_place(kResult, piece)) {
        run(result, piece.count);
      } else {
        std::byte* computed = buffers[kResult].bytes;
        run(computed, piece.padded_count());
        for_each_row(kResult, origin[kResult], result, piece,
                     [&](std::byte* row, int64_t done, int64_t count) {
                       convert_[kResult](computed + done * bytes_each_, 1, row, stride(kResult),
                                         count);
                     });
      }
      first += piece.count;
    }
  }

 private:
  struct Buffer {
    alignas(64) std::byte bytes[kBufferBytes];
    // The evenly spaced elements that it holds. A number or a shared row is converted only once.
    const std::byte* source = nullptr;
    int64_t count = 0;
  };

  struct Piece {
    int64_t first;
    int64_t count;
    // The elements from `first` to the end of the innermost loop.
    int64_t left_in_row;

    int64_t padded_count() const { return whole_grains(count + kGrain - 1); }
  };

  const Strided& rows(int k) const { return args_.arrays[k].rows; }
  int64_t stride(int k) const { return nest_.strides[0][k]; }
  int64_t capacity() const { return kBufferBytes >> std::countr_zero<uint64_t>(bytes_each_); }

  // Long rows are taken one by one, so that they can be used in place, and short ones together.
  Piece next_piece(Span left) const {
    const int64_t width = nest_.sizes[0];
    const int64_t left_in_row = nest_.rank == 1 ? left.size() : width - left.begin % width;
    int64_t count = std::min(left.size(), capacity());
    if (width >= 4 * kGrain) count = std::min(count, std::max(left_in_row, kGrain));
    return {left.begin, count < kGrain ? count : whole_grains(count), left_in_row};
  }

  bool is_evenly_spaced(int k, const Piece& piece) const {
    return is_flat_[k] || piece.count <= piece.left_in_row;
  }

  bool is_in_place(int k, const Piece& piece) const {
    return rows(k).dtype == dtype_ && stride(k) == 1 && piece.count >= kGrain &&
           is_evenly_spaced(k, piece);
  }

  std::byte* read(int k, int64_t origin, std::byte* first, const Piece& piece,
                  Buffer& buffer) const {
    const bool is_even = is_evenly_spaced(k, piece);
    if (is_even && buffer.source == first && piece.count <= buffer.count) return buffer.bytes;
    for_each_row(k, origin, first, piece, [&](std::byte* row, int64_t done, int64_t count) {
      convert_[k](row, stride(k), buffer.bytes + done * bytes_each_, 1, count);
    });
    std::fill(buffer.bytes + piece.count * bytes_each_,
              buffer.bytes + piece.padded_count() * bytes_each_, std::byte{0});
    buffer.source = first;
    buffer.count = is_even ? piece.count : 0;
    return buffer.bytes;
  }

  // Calls body(data, elements before it, count) for the evenly spaced parts of a piece of array k.
  template <class Body>
  void for_each_row(int k, int64_t origin, std::byte* first, const Piece& piece,
                    const Body& body) const {
    int64_t count = is_evenly_spaced(k, piece) ? piece.count : piece.left_in_row;
    body(first, 0, count);
    int64_t offset = 0;
    int64_t rows_in_plane = 0;
    for (int64_t done = count; done < piece.count; done += count) {
      if (rows_in_plane == 0) {
        offset = origin + nest_.locate(piece.first + done)[k];
        rows_in_plane = nest_.sizes[1] - (piece.first + done) / nest_.sizes[0] % nest_.sizes[1];
      }
      count = std::min(nest_.sizes[0], piece.count - done);
      body(rows(k).at(offset), done, count);
      offset += nest_.strides[1][k];
      --rows_in_plane;
    }
  }

  bool has_zero(const std::byte* integers, int64_t count) const {
    const auto has = [count](const auto* x) { return std::count(x, x + count, 0) > 0; };
    return bytes_each_ == 4 ? has(reinterpret_cast<const int32_t*>(integers))
                            : has(reinterpret_cast<const int64_t*>(integers));
  }

  const ElementwiseArgs& args_;
  const LoopNest nest_;
  const DType dtype_;
  const int64_t bytes_each_;
  ElementwiseRun run_ = nullptr;
  std::array<ConvertRun, kResult + 1> convert_ = {};
  std::array<bool, kResult + 1> is_flat_ = {};
  std::atomic<bool> divided_by_zero_ = false;
};

}  // namespace

void elementwise(const ElementwiseArgs& args, Resources& resources) {
  const int64_t elements = args.result().numel();
  if (elements == 0) return;
  Evaluator evaluate(args);
  const int64_t bytes_each = (args.inputs + 1) * element_size(args.arithmetic);
  if (args.lengths) {
    const int64_t width = elements / args.result().sizes[0];
    parallel_tokens(resources, *args.lengths, width * bytes_each, [&](int64_t sequence, Span span) {
      LoopNest::Offsets origin = {};
      for (int k = 0; k <= kResult; ++k) origin[k] = args.arrays[k].offset(sequence, 0);
      evaluate(origin, {span.begin * width, span.end * width});
    });
  } else {
    const int64_t grains = (elements + kGrain - 1) / kGrain;
    parallel_spans(resources, grains, kGrain * bytes_each, [&](Span span) {
      evaluate({}, {span.begin * kGrain, std::min(span.end * kGrain, elements)});
    });
  }
  if (evaluate.divided_by_zero()) *args.fault = {Problem::division_by_zero};
}

}  // namespace jagged::kernels::cpu

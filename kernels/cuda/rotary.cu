#include "kernels/interface/attention/rotary.h"

#include <cmath>

#include "kernels/cuda/element.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/guard.h"

namespace jagged::kernels::cuda {
namespace {

// A thread finds its sines once for this many heads. More would leave a decoding step few threads.
constexpr int kHeadsEach = 4;
// The pairs that a thread takes where they are adjacent and aligned.
constexpr int kWide = 4;

struct Rotation {
  RotaryArgs args;
  CapacityGuard guard;
};

template <class T, int kPairs>
JAGGED_DEVICE void rotate(const RotaryArgs& args, int64_t sequence, int64_t token,
                          int64_t first_head, int64_t first_pair) {
  using Part = Vector<T, kPairs>;
  const auto part = [&](const Tokens& x, int head, int second) {
    const int64_t feature = args.pairs_adjacent ? 2 * first_pair + int64_t{second} * kPairs
                                                : first_pair + second * args.pairs();
    return reinterpret_cast<Part*>(reinterpret_cast<T*>(x.rows.data) + x.offset(sequence, token) +
                                   (first_head + head) * x.rows.strides[1] +
                                   feature * x.rows.strides[2]);
  };
  Part parts[kHeadsEach][2] = {};
  JAGGED_UNROLL
  for (int head = 0; head < kHeadsEach; ++head) {
    if (first_head + head >= args.heads()) continue;
    parts[head][0] = *part(args.source, head, 0);
    parts[head][1] = *part(args.source, head, 1);
  }
  JAGGED_UNROLL
  for (int i = 0; i < kPairs; ++i) {
    const float angle = args.position(sequence, token) * *args.frequency(sequence, first_pair + i);
    const float cosine = std::cos(angle) * args.scale;
    const float sine = std::sin(angle) * args.scale;
    const auto turn = [&](T& first, T& second) {
      const auto a = convert_with<float, GpuHalves>(first);
      const auto b = convert_with<float, GpuHalves>(second);
      first = convert_with<T, GpuHalves>(fma(-b, sine, a * cosine));
      second = convert_with<T, GpuHalves>(fma(a, sine, b * cosine));
    };
    JAGGED_UNROLL
    for (auto& own : parts) {
      const auto element = [&](int at) -> T& { return own[at / kPairs].elements[at % kPairs]; };
      if (args.pairs_adjacent) {
        turn(element(2 * i), element(2 * i + 1));
      } else {
        turn(element(i), element(kPairs + i));
      }
    }
  }
  JAGGED_UNROLL
  for (int head = 0; head < kHeadsEach; ++head) {
    if (first_head + head >= args.heads()) continue;
    *part(args.destination, head, 0) = parts[head][0];
    *part(args.destination, head, 1) = parts[head][1];
  }
}

constexpr int64_t threads_per_token(const RotaryArgs& args, int pairs_each) {
  return ceil_div(args.heads(), kHeadsEach) * (args.pairs() / pairs_each);
}

template <class T, int kPairs>
JAGGED_KERNEL(kLoopThreads, 4)
void rotary_kernel(JAGGED_PARAMETER Rotation rotation) {
  if (!rotation.guard.passes()) return;
  const RotaryArgs& args = rotation.args;
  const int64_t* offsets = args.lengths.packed_offsets;
  const int64_t per_head = args.pairs() / kPairs;
  const int64_t per_token = threads_per_token(args, kPairs);
  for (int64_t i = loop_thread(); i < args.lengths.total() * per_token; i += loop_threads()) {
    const int64_t token = i / per_token;
    const int64_t within = i - token * per_token;
    const int64_t sequence = sequence_of(offsets, token, 0, args.lengths.count - 1);
    rotate<T, kPairs>(args, sequence, token - offsets[sequence], within / per_head * kHeadsEach,
                      within % per_head * kPairs);
  }
}

bool can_be_wide(const Strided& rows) {
  const int64_t first = reinterpret_cast<intptr_t>(rows.data) / element_size(rows.dtype);
  return rows.strides[2] == 1 &&
         (first | rows.strides[0] | rows.strides[1] | rows.sizes[2] / 2) % kWide == 0;
}

}  // namespace

void rotary(const RotaryArgs& args, Resources& resources) {
  const Gpu& gpu = resources.gpu();
  Rotation rotation{args, CapacityGuard(gpu.faults)};
  rotation.guard.add(args.lengths, {&args.source, &args.destination,
                                    args.positions ? &*args.positions : &args.source});
  if (args.destination.rows.numel() == 0 && !rotation.guard.is_needed()) return;
  const bool is_wide = can_be_wide(args.source.rows) && can_be_wide(args.destination.rows);
  FloatDTypes::visit(args.source.rows.dtype, [&]<class T>(T) {
    launch_loop(is_wide ? rotary_kernel<T, kWide> : rotary_kernel<T, 1>,
                args.lengths.token_bound * threads_per_token(args, is_wide ? kWide : 1), gpu,
                rotation);
  });
}

}  // namespace jagged::kernels::cuda

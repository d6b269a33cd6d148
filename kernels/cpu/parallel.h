#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/interface/resources.h"
#include "kernels/interface/strided.h"

namespace jagged::kernels::cpu {

// Calls body(span) on pieces that cover 0 to `count`, for work that is bound by memory.
template <class Body>
void parallel_spans(Resources& resources, int64_t count, int64_t bytes_each, const Body& body) {
  // Less than this is done sooner than another thread wakes.
  constexpr int64_t kMinBytes = 256 << 10;
  constexpr int64_t kPiecesPerThread = 8;
  // An operation can be interrupted only between its pieces.
  constexpr int64_t kMaxBytes = 64 << 20;
  const auto items_in = [&](int64_t bytes) {
    return std::max<int64_t>(bytes / std::max<int64_t>(bytes_each, 1), 1);
  };
  const int64_t least = items_in(resources.threads() == 1 ? kMaxBytes : kMinBytes);
  if (count < 2 * least) return body(Span{0, count});
  const int64_t size =
      std::clamp(count / (resources.threads() * kPiecesPerThread), least, items_in(kMaxBytes));
  resources.parallel_for((count + size - 1) / size, [&](int64_t piece, int /*worker*/) {
    body(Span{piece * size, std::min(count, (piece + 1) * size)});
  });
}

// The same over a batch's tokens: calls body(sequence, tokens), with no span empty.
template <class Body>
void parallel_tokens(Resources& resources, const Lengths& batch, int64_t bytes_each,
                     const Body& body) {
  const int64_t* offsets = batch.packed_offsets;
  parallel_spans(resources, batch.total(), bytes_each, [&](Span span) {
    int64_t sequence = std::upper_bound(offsets, offsets + batch.count, span.begin) - offsets - 1;
    for (sequence = std::max<int64_t>(sequence, 0); offsets[sequence] < span.end; ++sequence) {
      const int64_t first = offsets[sequence];
      const Span tokens =
          Span{span.begin - first, span.end - first}.within({0, batch.lengths[sequence]});
      if (!tokens.empty()) body(sequence, tokens);
    }
  });
}

}  // namespace jagged::kernels::cpu

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/interface/fault.h"
#include "kernels/interface/integer_list.h"
#include "kernels/interface/kernel.h"
#include "kernels/interface/strided.h"

namespace jagged::kernels {

// Which pages of a pool hold each sequence's tokens. With one, a Tokens describes the pool: `rows`
// is its first page, `sequence_stride` steps from page to page, and there are no `starts`.
struct PageTable {
  // Its stride steps along a row.
  IntegerList entries;
  // Of a jagged table. Null for a dense one, which has the next two instead.
  const int64_t* starts = nullptr;
  const int64_t* counts = nullptr;
  int64_t row_stride = 0;
  int64_t width = 0;
  // For starts on a GPU alone: the entries that there are, which the last start might pass.
  std::optional<int64_t> unchecked_capacity = {};

  // A page has 2^shift tokens.
  int shift = 0;
  int64_t pool_pages = 0;

  constexpr IntegerList row(int64_t sequence) const {
    const int64_t first =
        starts != nullptr ? starts[sequence] * entries.stride : sequence * row_stride;
    const int64_t bytes =
        IndexDTypes::visit(entries.dtype, []<class T>(T) { return int64_t{sizeof(T)}; });
    return {static_cast<const std::byte*>(entries.data) + first * bytes, entries.dtype,
            entries.stride};
  }
  constexpr int64_t count(int64_t sequence) const {
    return starts != nullptr ? counts[sequence] : width;
  }

  constexpr int64_t page_size() const { return int64_t{1} << shift; }
  constexpr int64_t slot_of(int64_t token) const { return token & (page_size() - 1); }
  // The entries of a row that hold these tokens.
  constexpr Span entries_of(Span tokens) const {
    return tokens.empty() ? Span{} : Span{tokens.begin >> shift, ((tokens.end - 1) >> shift) + 1};
  }
  constexpr bool is_page(int64_t id) const { return id >= 0 && id < pool_pages; }

  // In elements from the pool's data, for a token whose entry is known to be a page.
  constexpr int64_t offset(const Tokens& pool, int64_t sequence, int64_t token) const {
    return row(sequence)[token >> shift] * pool.sequence_stride +
           slot_of(token) * pool.rows.strides[0];
  }
};

}  // namespace jagged::kernels

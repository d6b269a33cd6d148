#pragma once

#include <array>
#include <cstdint>

#include "kernels/interface/attention/attention.h"
#include "kernels/interface/attention/page_table.h"
#include "kernels/interface/fault.h"
#include "kernels/interface/kernel.h"

namespace jagged::kernels {

// The entries of a page table that a call follows, and what makes them invalid. The others may hold
// anything, as those do whose pages a server has dropped behind a window. The host checks this
// before a launch. A GPU checks it by a kernel, and the kernels that follow skip what is invalid.
struct PageUse {
  PageTable table;
  Lengths lengths;
  // The queries, or the tokens to append. Any number of queries may share one row of the table.
  Lengths newest;
  // By default each touches its own slot alone.
  Visibility seen = {.left = 0, .right = 0};
  bool appends = false;

  constexpr int64_t row_of(int64_t sequence) const {
    return lengths.count == newest.count ? sequence : 0;
  }
  constexpr Span tokens(int64_t sequence) const {
    return seen.keys_of_sequence(newest.lengths[sequence], lengths.lengths[row_of(sequence)]);
  }

  constexpr Fault check_sequence(int64_t sequence) const {
    const int64_t length = lengths.lengths[row_of(sequence)];
    if (appends && newest.lengths[sequence] > length) {
      return {Problem::more_appended_than_length, {sequence, newest.lengths[sequence], length}};
    }
    const int64_t needed = table.entries_of({0, length}).end;
    const int64_t pages = table.count(row_of(sequence));
    if (needed <= pages) return {};
    return {Problem::too_few_pages, {row_of(sequence), length, needed, table.page_size(), pages}};
  }

  // The first fault of a sequence among every `step`th entry that it uses, from the `first`.
  constexpr Fault check(int64_t sequence, int64_t first = 0, int64_t step = 1) const {
    if (const Fault fault = check_sequence(sequence)) return fault;
    const Span used = table.entries_of(tokens(sequence));
    const IntegerList row = table.row(row_of(sequence));
    for (int64_t i = used.begin + first; i < used.end; i += step) {
      if (!table.is_page(row[i])) {
        return {Problem::page_out_of_range, {row_of(sequence), i, row[i], table.pool_pages}};
      }
    }
    return {};
  }
};
// On a GPU only.
JAGGED_DECLARE_KERNEL(check_pages, PageUse);

// Copies [tokens, heads, size] to the last positions of each sequence, in a pool of its dtype.
struct AppendArgs {
  struct Copy {
    Tokens source;
    Tokens pool;
  };

  PageUse use;
  // Keys and values.
  std::array<Copy, 2> copies;
};
JAGGED_DECLARE_KERNEL(append_kv, AppendArgs);

}  // namespace jagged::kernels

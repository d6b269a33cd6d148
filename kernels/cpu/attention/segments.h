#pragma once

#include <cstdint>
#include <memory_resource>
#include <vector>

#include "kernels/interface/attention/attention.h"

namespace jagged::kernels::cpu {

// Neighbouring queries of a sequence that the kernels take as if they were all of it.
struct Segment {
  int64_t sequence;
  Span tokens;
  // They see no others.
  Span keys;
  // What chooses their kernel.
  int64_t key_count;
};

// Each sequence is one segment, unless its ranges part it into documents that share no key. Those
// then run as fast as sequences of their own.
class Segments {
 public:
  Segments(const AttentionArgs& args, std::pmr::memory_resource* memory);

  int64_t size() const {
    return args_.variant.key_ranges ? std::ssize(documents_) : args_.query_lengths.count;
  }
  Segment operator[](int64_t i) const {
    if (args_.variant.key_ranges) return documents_[i];
    const int64_t queries = args_.query_lengths.lengths[i];
    const int64_t keys = args_.key_count(i);
    const Span seen = args_.variant.visibility.keys_of_sequence(queries, keys);
    return {i, {0, queries}, seen, seen.empty() ? 0 : keys};
  }

 private:
  const AttentionArgs& args_;
  std::pmr::vector<Segment> documents_;
};

// About how many of `keys` a query sees.
int64_t count_visible(const AttentionArgs& args, int64_t sequence, int64_t token, Span keys);

}  // namespace jagged::kernels::cpu

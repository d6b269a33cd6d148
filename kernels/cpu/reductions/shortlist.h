#pragma once

#include <cstdint>
#include <span>

#include "kernels/interface/reductions/ranking.h"

namespace jagged::kernels::cpu {

// The best k of those offered, in time linear in their number: candidates gather until the list is
// full, and then all but k are dropped.
class Shortlist {
 public:
  static int64_t room_for(int64_t k) { return 2 * k; }

  // `entries` has room for that many. Among equal keys, candidates come in the order of their rows.
  Shortlist(Ranked* entries, int64_t k) : entries_(entries), k_(k) {}

  // What a candidate must precede to stand a chance.
  const Ranked& bar() const { return bar_; }

  void offer(const Ranked& candidate) {
    if (!candidate.precedes(bar_)) return;
    if (k_ <= kLongestSorted) return insert(candidate);
    entries_[size_++] = candidate;
    if (size_ == room_for(k_)) cut();
  }
  std::span<const Ranked> sorted();

 private:
  // Up to this k, the list is kept in order instead, and its bar rises at once.
  static constexpr int64_t kLongestSorted = 32;

  void insert(const Ranked& candidate) {
    int64_t position = size_ < k_ ? size_++ : k_ - 1;
    for (; position > 0 && candidate.precedes(entries_[position - 1]); --position) {
      entries_[position] = entries_[position - 1];
    }
    entries_[position] = candidate;
    if (size_ == k_) bar_ = entries_[k_ - 1];
  }
  void cut();
  void radix_sort();

  Ranked* entries_;
  int64_t k_;
  int64_t size_ = 0;
  Ranked bar_;
};

}  // namespace jagged::kernels::cpu

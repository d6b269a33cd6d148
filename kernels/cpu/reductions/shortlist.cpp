#include "kernels/cpu/reductions/shortlist.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/interface/interrupts.h"

namespace jagged::kernels::cpu {
namespace {

constexpr int64_t kShortestToInterrupt = 1 << 16;

constexpr auto kPrecedes = [](const Ranked& a, const Ranked& b) { return a.precedes(b); };

}  // namespace

void Shortlist::cut() {
  std::nth_element(entries_, entries_ + k_ - 1, entries_ + size_, kPrecedes);
  size_ = k_;
  bar_ = entries_[k_ - 1];
}

// Byte by byte, between the two halves of the room. Equal keys stay in the order of their rows.
void Shortlist::radix_sort() {
  uint64_t differing = 0;
  for (int64_t i = 1; i < size_; ++i) differing |= entries_[i].key ^ entries_[0].key;
  Ranked* spare = entries_ + size_;
  for (int shift = 0; shift < 64; shift += 8) {
    if ((differing >> shift & 0xFF) == 0) continue;
    if (size_ >= kShortestToInterrupt) check_for_interrupt();
    const auto digit = [&](const Ranked& entry) { return ~entry.key >> shift & 0xFF; };
    std::array<int64_t, 256> next = {};
    for (const Ranked& entry : std::span(entries_, size_)) ++next[digit(entry)];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), int64_t{0});
    for (const Ranked& entry : std::span(entries_, size_)) spare[next[digit(entry)]++] = entry;
    std::swap(entries_, spare);
  }
}

std::span<const Ranked> Shortlist::sorted() {
  // Below this, clearing the counts costs more than comparing.
  constexpr int64_t kShortestForRadix = 48;
  if (size_ > k_) cut();
  if (k_ <= kLongestSorted) return {entries_, entries_ + size_};
  const bool is_as_offered = !bar_.is_element();
  if (is_as_offered && size_ >= kShortestForRadix) {
    radix_sort();
  } else {
    std::sort(entries_, entries_ + size_, kPrecedes);
  }
  return {entries_, entries_ + size_};
}

}  // namespace jagged::kernels::cpu

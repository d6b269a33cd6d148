// The best few rows of many columns at once, with a column in each lane.
#if defined(JAGGED_CPU_REDUCTIONS_TOP_COLUMNS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_REDUCTIONS_TOP_COLUMNS_INL_H
#undef JAGGED_CPU_REDUCTIONS_TOP_COLUMNS_INL_H
#else
#define JAGGED_CPU_REDUCTIONS_TOP_COLUMNS_INL_H
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

using Ints = hn::Vec<decltype(kInts)>;

// One entry of a sorted list, in each lane.
struct Entry {
  int32_t keys[kLanes];
  int32_t rows[kLanes];
};

// The sorted lists of one vector of columns. Of equal elements, the earlier row comes first.
class LaneLists {
 public:
  // An insertion takes k steps.
  static constexpr int64_t kLargestK = 32;
  // The most rows that `offer` takes.
  static constexpr int64_t kBlockRows = 16;

  LaneLists(Entry* entries, int64_t k, bool largest)
      : entries_(entries), k_(k), sign_(largest ? 0 : -1) {}

  // Rows `first` to `first + count`, after all those before them. Meanwhile it prefetches as many
  // bytes as it reads, from `ahead` on.
  template <class T>
  HWY_INLINE void offer(const T* column, int64_t pitch, int64_t first, int64_t count,
                        uintptr_t ahead) const {
    const Ints bar = first >= k_ ? get(entries_[k_ - 1].keys) : all(kNothing);
    // Rows that beat no lane's bar are dropped without a branch, which would often be mispredicted.
    Entry candidates[kBlockRows];
    int64_t kept = 0;
    for (int64_t row = first; row < first + count; ++row, ahead += kLanes * sizeof(T)) {
      prefetch(ahead);
      const Ints key = key_of(load(column + row * pitch));
      put(key, candidates[kept].keys);
      put(all(static_cast<int32_t>(row)), candidates[kept].rows);
      kept += hn::AllFalse(kInts, hn::Gt(key, bar)) ? 0 : 1;
    }
    for (int64_t i = 0; i < kept; ++i) insert(candidates[i], first + i);
  }

  const int32_t* rows(int64_t rank) const { return entries_[rank].rows; }

  // Writes the elements of a rank, unless one is a zero or NaN, whose bits a key does not keep.
  template <class T>
  HWY_INLINE bool write(int64_t rank, T* to) const {
    const Ints key = with_sign(get(entries_[rank].keys), all(sign_));
    if (!hn::AllFalse(kInts, hn::Or(hn::Eq(key, all(0)), hn::Eq(key, all(INT32_MAX)))))
      return false;
    store(hn::BitCast(kFloats, hn::Or(hn::Abs(key), hn::And(key, all(INT32_MIN)))), to);
    return true;
  }

 private:
  // Below every key.
  static constexpr int32_t kNothing = INT32_MIN;

  static HWY_INLINE Ints all(int32_t x) { return hn::Set(kInts, x); }
  static HWY_INLINE Ints get(const int32_t* from) { return hn::LoadU(kInts, from); }
  static HWY_INLINE void put(Ints x, int32_t* to) { hn::StoreU(x, kInts, to); }
  // Negates the lanes in which `sign` is -1.
  static HWY_INLINE Ints with_sign(Ints x, Ints sign) { return hn::Sub(hn::Xor(x, sign), sign); }

  // In the order of Ranked: the two zeros are equal, and NaN is the largest.
  HWY_INLINE Ints key_of(Vec x) const {
    const Ints bits = hn::BitCast(kInts, x);
    const Ints magnitude = hn::And(bits, all(INT32_MAX));
    const Ints number = with_sign(magnitude, hn::ShiftRight<31>(bits));
    return with_sign(hn::IfThenElse(hn::Gt(magnitude, all(0x7F800000)), all(INT32_MAX), number),
                     all(sign_));
  }

  // Into lists of `size`, or full ones. Each entry takes the new element, its neighbour or neither.
  HWY_INLINE void insert(const Entry& candidate, int64_t size) const {
    Entry* const entries = entries_;
    const Ints key = get(candidate.keys);
    const Ints row = get(candidate.rows);
    int64_t at = std::min(size, k_ - 1);
    Ints own_key = size < k_ ? all(kNothing) : get(entries[at].keys);
    Ints own_row =
        size < k_ ? row : hn::IfThenElse(hn::Gt(key, own_key), row, get(entries[at].rows));
    for (; at > 0; --at) {
      const Ints above_key = get(entries[at - 1].keys);
      const Ints above_row = get(entries[at - 1].rows);
      const auto passes = hn::Gt(key, above_key);
      put(hn::Max(own_key, hn::Min(key, above_key)), entries[at].keys);
      put(hn::IfThenElse(passes, above_row, own_row), entries[at].rows);
      own_key = above_key;
      own_row = hn::IfThenElse(passes, row, above_row);
    }
    put(hn::Max(own_key, key), entries[0].keys);
    put(own_row, entries[0].rows);
  }

  Entry* entries_;
  int64_t k_;
  int32_t sign_;
};

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

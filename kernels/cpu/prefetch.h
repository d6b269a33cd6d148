#pragma once

#include <cstdint>

namespace jagged::kernels::cpu {

inline constexpr int64_t kCacheLine = 64;

// What is prefetched may lie past the end of any array, where no pointer may point.
[[gnu::always_inline]] inline uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

// NOLINTBEGIN(performance-no-int-to-ptr)
[[gnu::always_inline]] inline void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

[[gnu::always_inline]] inline void prefetch_into_l2(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}
// NOLINTEND(performance-no-int-to-ptr)

}  // namespace jagged::kernels::cpu

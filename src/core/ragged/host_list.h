#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace jagged {

// Zeros, to be filled with a batch's lengths or offsets.
inline std::vector<int64_t> host_list(size_t size) {
  constexpr size_t kHugePage = size_t{2} << 20;
  std::vector<int64_t> list;
  list.reserve(size);
  void* first = list.data();
  size_t bytes = size * sizeof(int64_t);
  // For a million sequences, faults on small pages would take longer than all the rest.
  if (std::align(kHugePage, kHugePage, first, bytes) != nullptr) {
    madvise(first, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  list.resize(size);
  return list;
}

}  // namespace jagged

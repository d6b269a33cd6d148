#include "src/core/ragged/host_list.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <new>
#include <utility>

namespace jagged {
namespace {

// With no lock, since a fork may come at any time. They hold at most 64 MiB.
constinit std::array<std::atomic<std::vector<int64_t>*>, 4> spare_lists = {};

constexpr size_t kShortestSpare = size_t{1} << 17;
constexpr size_t kLongestSpare = size_t{1} << 21;

bool is_worth_keeping(size_t size) { return size >= kShortestSpare && size <= kLongestSpare; }

std::vector<int64_t> fresh_list(size_t size) {
  constexpr size_t kHugePageBytes = size_t{2} << 20;
  std::vector<int64_t> list;
  list.reserve(size);
  void* first = list.data();
  size_t bytes = size * sizeof(int64_t);
  if (std::align(kHugePageBytes, kHugePageBytes, first, bytes) != nullptr) {
    madvise(first, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
  }
  list.resize(size);
  return list;
}

}  // namespace

std::vector<int64_t> host_list(size_t size) {
  if (!is_worth_keeping(size)) return fresh_list(size);
  for (auto& slot : spare_lists) {
    // One that does not suit is freed, so that the spares follow the batches' size.
    const std::unique_ptr<std::vector<int64_t>> spare(slot.exchange(nullptr));
    if (spare == nullptr || spare->capacity() < size || spare->capacity() > 2 * size) continue;
    spare->resize(size);
    return std::move(*spare);
  }
  // With room to spare, it serves lengths and offsets alike, and a slightly larger batch.
  std::vector<int64_t> list = fresh_list(std::min(size + size / 16, kLongestSpare));
  list.resize(size);
  return list;
}

void recycle_host_list(std::vector<int64_t> list) noexcept {
  if (!is_worth_keeping(list.capacity())) return;
  auto* const spare = new (std::nothrow) std::vector<int64_t>(std::move(list));
  for (auto& slot : spare_lists) {
    if (std::vector<int64_t>* none = nullptr; slot.compare_exchange_strong(none, spare)) return;
  }
  delete spare;
}

}  // namespace jagged

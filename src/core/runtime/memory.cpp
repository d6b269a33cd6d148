#include "src/core/runtime/memory.h"

#include <fmt/format.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <optional>

#include "jagged/error.h"
#include "src/core/runtime/fail.h"

namespace jagged {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

// What the pool may keep beyond twice the most that was ever in use.
constexpr size_t kCacheAllowance = size_t{64} << 20;

// A large block may be lent for half its size, which saves memory. Small ones, which are most, keep
// to their own size, so a repeated call finds them all.
constexpr size_t kLargestSmallBlock = size_t{64} << 10;

// Eight large sizes per doubling, and one small: batches of similar size reuse each other's blocks.
size_t size_class(size_t bytes) {
  if (bytes <= kLargestSmallBlock) return std::max(std::bit_ceil(bytes), Allocator::kAlignment);
  const size_t step = std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

void* allocate_from_system(size_t bytes) {
  const bool huge = bytes >= kHugePage;
  void* data = nullptr;
  if (posix_memalign(&data, huge ? kHugePage : Allocator::kAlignment, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  // Stepping from token to token crosses a small page almost every time.
  if (huge) madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return data;
}

[[noreturn]] void fail_to_allocate(size_t bytes) {
  throw OutOfMemory(fmt::format("cannot allocate {} bytes", bytes));
}

struct Block {
  Block(std::shared_ptr<Memory> from, size_t size)
      : memory(std::move(from)),
        bytes(size),
        data(static_cast<std::byte*>(memory->allocate(size))) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() {
    // First, or a write by the memory's next user would count as one to this.
    write_state.reset();
    memory->deallocate(data, bytes);
  }

  std::shared_ptr<Memory> memory;
  size_t bytes;
  std::byte* data;
  std::optional<WriteState> write_state{std::in_place};
};

}  // namespace

Memory::Memory(std::shared_ptr<Allocator> allocator, Caching caching)
    : allocator_(std::move(allocator)), caching_(caching) {}

Memory::~Memory() { shrink_cache(0); }

Allocation Memory::allocate_storage(int64_t bytes) {
  if (bytes == 0) return {};
  const auto block = std::make_shared<Block>(shared_from_this(), bytes);
  return {block->data, {block, block->data}, &*block->write_state};
}

void* Memory::allocate_fresh(size_t bytes) {
  if (!allocator_) return allocate_from_system(bytes);
  void* data = allocator_->allocate(bytes);
  if (reinterpret_cast<uintptr_t>(data) % Allocator::kAlignment != 0) {
    allocator_->deallocate(data, bytes);
    fail("Allocator::allocate", "the memory is not aligned to {} bytes", Allocator::kAlignment);
  }
  return data;
}

void Memory::free_fresh(void* data, size_t bytes) noexcept {
  if (allocator_) return allocator_->deallocate(data, bytes);
  ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  std::free(data);
}

void* Memory::do_allocate(size_t bytes, size_t /*alignment*/) {
  void* data = nullptr;
  if (caching_ == Caching::none) {
    data = allocate_fresh(bytes);
    if (data == nullptr) fail_to_allocate(bytes);
  }
  const std::lock_guard lock(mutex_);
  if (caching_ == Caching::none) {
    ++counters_.system_allocations;
  } else {
    data = take_from_pool(bytes);
  }
  counters_.bytes_in_use += static_cast<int64_t>(bytes);
  counters_.peak_bytes_in_use = std::max(counters_.peak_bytes_in_use, counters_.bytes_in_use);
  lifetime_peak_ = std::max(lifetime_peak_, counters_.bytes_in_use);
  return data;
}

void* Memory::take_from_pool(size_t bytes) {
  const size_t capacity = size_class(bytes);
  const size_t largest = capacity <= kLargestSmallBlock ? capacity : 2 * capacity;
  auto block = free_.lower_bound(capacity);
  if (block == free_.end() || block->first > largest) {
    const bool may_shrink = caching_ == Caching::bounded;
    if (may_shrink) shrink_cache(2 * lifetime_peak_ + kCacheAllowance);
    const auto give_back = [&](void* data) { free_fresh(data, capacity); };
    std::unique_ptr<void, decltype(give_back)> fresh(allocate_fresh(capacity), give_back);
    if (!fresh && may_shrink) {
      shrink_cache(0);
      fresh.reset(allocate_fresh(capacity));
    }
    if (!fresh) fail_to_allocate(bytes);
    block = free_.emplace(capacity, fresh.get());
    if (!allocator_) ASAN_POISON_MEMORY_REGION(fresh.get(), capacity);
    std::ignore = fresh.release();
    ++counters_.system_allocations;
    counters_.bytes_cached += static_cast<int64_t>(capacity);
  }
  void* data = block->second;
  Blocks::node_type& node = lent_[data];
  node = free_.extract(block);
  counters_.bytes_cached -= static_cast<int64_t>(node.key());
  // Only the bytes asked for, so that the sanitizer sees overruns and stale pointers in the pool.
  // Only the system's, since a GPU goes on using blocks that the host has freed.
  if (!allocator_) ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  return data;
}

void Memory::do_deallocate(void* data, size_t bytes, size_t /*alignment*/) noexcept {
  if (caching_ == Caching::none) free_fresh(data, bytes);
  const std::lock_guard lock(mutex_);
  counters_.bytes_in_use -= static_cast<int64_t>(bytes);
  if (caching_ == Caching::none) return;
  Blocks::node_type& node = lent_.find(data)->second;
  if (!allocator_) ASAN_POISON_MEMORY_REGION(data, node.key());
  counters_.bytes_cached += static_cast<int64_t>(node.key());
  // In front of its equals: the block freed last is the likeliest to be in the processor's cache.
  const auto it = free_.lower_bound(node.key());
  free_.insert(it, std::move(node));
  if (stopped_) shrink_cache(0);
}

void Memory::shrink_cache(size_t limit) {
  while (std::cmp_greater(counters_.bytes_cached, limit)) {
    const auto [capacity, data] = *free_.begin();
    free_.erase(free_.begin());
    lent_.erase(data);
    counters_.bytes_cached -= static_cast<int64_t>(capacity);
    free_fresh(data, capacity);
  }
}

void Memory::release_cache() {
  const std::lock_guard lock(mutex_);
  shrink_cache(0);
}

void Memory::stop_caching() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  shrink_cache(0);
}

Counters Memory::counters() const {
  const std::lock_guard lock(mutex_);
  return counters_;
}

void Memory::reset_counters() {
  const std::lock_guard lock(mutex_);
  counters_.system_allocations = 0;
  counters_.peak_bytes_in_use = counters_.bytes_in_use;
}

}  // namespace jagged

#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "jagged/copy.h"
#include "jagged/factories.h"
#include "jagged/paged.h"
#include "jagged/views.h"
#include "src/core/runtime/fail.h"
#include "src/core/symbols/tracer.h"
#include "src/ops/attention/page_ledger.h"
#include "src/ops/attention/pool.h"
#include "src/ops/batching/batch_lists.h"

namespace jagged {
namespace {

constexpr std::string_view kExtendName = "PagedKVCache::extend";

void refuse_tracing(std::string_view operation) {
  if (active_tracer == nullptr) return;
  throw TraceError(fmt::format(
      "{}: a trace cannot record this; extend the cache outside, and pass the PagedKV in",
      operation));
}

void check_cache_options(const PagedKVCacheOptions& options) {
  constexpr std::string_view kName = "PagedKVCache";
  refuse_tracing(kName);
  for (const auto& [what, size] : {std::pair{"layers", options.layers},
                                   {"pages", options.pages},
                                   {"page_size", options.page_size},
                                   {"kv_heads", options.kv_heads},
                                   {"head_size", options.head_size},
                                   {"value_size", options.value_size.value_or(1)}}) {
    if (size < 1) fail(kName, "{} = {} must be at least 1", what, size);
  }
  if (options.pages > INT32_MAX) {
    fail(kName, "pages = {} is past the limit of 2^31 - 1", options.pages);
  }
  if (!std::has_single_bit(static_cast<uint64_t>(options.page_size)) ||
      options.page_size > kLargestPage) {
    fail(kName, "page_size = {} is not a power of two up to 2^30", options.page_size);
  }
  if (!is_floating_point(options.dtype)) {
    fail(kName, "the dtype must be f32, f16 or bf16, not {}", options.dtype);
  }
}

Tensor new_pool(const PagedKVCacheOptions& options, int64_t size) {
  return empty({options.layers, options.pages, options.page_size, options.kv_heads, size},
               options.dtype, options.device);
}

}  // namespace

struct PagedKVCache::Impl {
  using Sequence = PageLedger::Sequence;
  // What an extension does to one sequence.
  struct Growth {
    int64_t id;
    Sequence* sequence;
    int64_t length;
    // Whether its last page is shared and not full, and so gives way to a copy.
    bool copies;
  };

  explicit Impl(const PagedKVCacheOptions& options) : free(options.pages) {
    ledger->page_size = options.page_size;
    ledger->keys = new_pool(options, options.head_size);
    ledger->values = new_pool(options, options.value_size.value_or(options.head_size));
    ledger->users.resize(options.pages);
    std::iota(free.rbegin(), free.rend(), 0);
  }

  int64_t pages_for(int64_t length) const {
    return (length + ledger->page_size - 1) / ledger->page_size;
  }

  Sequence& find(std::string_view operation, int64_t id) {
    const auto found = ledger->sequences.find(id);
    if (found != ledger->sequences.end()) return found->second;
    fail(operation, "sequence {} {}", id,
         id >= 0 && id < next_id ? "has been released" : "was never added");
  }

  int64_t add(Sequence sequence) {
    const Sequence& added = ledger->sequences.emplace(next_id, std::move(sequence)).first->second;
    for (const int32_t page : added.pages) ++ledger->users[page];
    return next_id++;
  }

  // `free` has room for every page, so this cannot throw.
  void shorten(Sequence& sequence, int64_t length) {
    for (; std::ssize(sequence.pages) > pages_for(length); sequence.pages.pop_back()) {
      if (--ledger->users[sequence.pages.back()] == 0) free.push_back(sequence.pages.back());
    }
    if (length < sequence.length) ++sequence.version;
    sequence.length = length;
    for (int64_t& filled : sequence.filled) filled = std::min(filled, length);
  }

  std::vector<Growth> plan(const std::vector<int64_t>& ids, const std::vector<int64_t>& counts);
  PagedKV prepare(const std::vector<Growth>& plan) const;
  void commit(const std::vector<Growth>& plan) noexcept;

  const std::shared_ptr<PageLedger> ledger = std::make_shared<PageLedger>();
  // Taken from the back, so that the memory in use stays small.
  std::vector<int32_t> free;
  int64_t next_id = 0;
};

auto PagedKVCache::Impl::plan(const std::vector<int64_t>& ids, const std::vector<int64_t>& counts)
    -> std::vector<Growth> {
  std::vector<Growth> plan;
  std::unordered_set<int64_t> named;
  // The last to share a page writes to it in place.
  std::unordered_map<int32_t, int64_t> leavers;
  int64_t needed = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    Sequence& sequence = find(kExtendName, ids[i]);
    if (!named.insert(ids[i]).second) fail(kExtendName, "sequence {} is named twice", ids[i]);
    if (counts[i] < 0) fail(kExtendName, "counts[{}] = {} is negative", i, counts[i]);
    bool copies = false;
    if (counts[i] > 0 && sequence.length % ledger->page_size != 0) {
      const int32_t last = sequence.pages.back();
      copies = ledger->users[last] > 1 && ++leavers[last] < ledger->users[last];
    }
    // No pool is that large, and the sums cannot overflow.
    const int64_t length = sequence.length + std::min(counts[i], kernels::kMaxElements);
    const int64_t more = pages_for(length) - std::ssize(sequence.pages) + (copies ? 1 : 0);
    needed = std::min(needed + more, kernels::kMaxElements);
    plan.push_back({ids[i], &sequence, length, copies});
  }
  if (needed > std::ssize(free)) {
    throw OutOfPages(fmt::format("{}: {} pages are needed, but only {} of {} are free", kExtendName,
                                 needed, free.size(), ledger->users.size()));
  }
  return plan;
}

// All that may throw. It writes to free pages only, in the order in which commit takes them.
PagedKV PagedKVCache::Impl::prepare(const std::vector<Growth>& plan) const {
  std::vector<int32_t> entries;
  std::vector<int64_t> counts;
  std::vector<int64_t> lengths;
  std::vector<LedgerStep::Entry> added;
  auto next_free = free.rbegin();
  for (const auto& [id, sequence, length, copies] : plan) {
    const std::vector<int32_t>& pages = sequence->pages;
    const int64_t count = pages_for(length);
    {
      // So that commit cannot throw. Another thread's append may be reading the pages.
      const std::lock_guard lock(ledger->mutex);
      sequence->pages.reserve(std::bit_ceil(static_cast<size_t>(count)));
    }
    entries.insert(entries.end(), pages.begin(), pages.end());
    if (copies) {
      entries.back() = *next_free++;
      for (const Tensor& pool : {ledger->keys, ledger->values}) {
        copy_(select(pool, 1, entries.back()), select(pool, 1, pages.back()));
      }
    }
    for (auto i = std::ssize(pages); i < count; ++i) entries.push_back(*next_free++);
    counts.push_back(count);
    lengths.push_back(length);
    added.push_back({id, sequence->version + (copies ? 1 : 0), sequence->length, length});
  }
  const Tensor listed = Tensor::borrow(entries, {entries.size()});
  const Tensor table =
      ledger->keys.device().is_cuda() ? to(listed, ledger->keys.device()) : clone(listed);
  return {ledger->keys, ledger->values, JaggedTensor(table, Ragged::from_lengths(counts)),
          with_cache_step(Ragged::from_lengths(lengths),
                          std::make_shared<LedgerStep>(ledger, std::move(added)))};
}

void PagedKVCache::Impl::commit(const std::vector<Growth>& plan) noexcept {
  for (const auto& [id, sequence, length, copies] : plan) {
    if (copies) {
      --ledger->users[sequence->pages.back()];
      sequence->pages.pop_back();
      ++sequence->version;
    }
    for (; std::ssize(sequence->pages) < pages_for(length); free.pop_back()) {
      sequence->pages.push_back(free.back());
      ledger->users[free.back()] = 1;
    }
    sequence->length = length;
  }
}

PagedKVCache::PagedKVCache(const PagedKVCacheOptions& options) {
  check_cache_options(options);
  impl_ = naming_resource_errors("PagedKVCache", [&] { return std::make_unique<Impl>(options); });
}

PagedKVCache::PagedKVCache(PagedKVCache&&) noexcept = default;
PagedKVCache& PagedKVCache::operator=(PagedKVCache&&) noexcept = default;
PagedKVCache::~PagedKVCache() = default;

PagedKVCache::Impl& PagedKVCache::impl() const {
  refuse_tracing("PagedKVCache");
  if (!impl_) fail("PagedKVCache", "it has been moved from");
  return *impl_;
}

int64_t PagedKVCache::add() {
  const std::lock_guard lock(impl().ledger->mutex);
  const int64_t layers = impl().ledger->keys.size(0).value();
  return impl().add({.pages = {}, .filled = std::vector<int64_t>(layers)});
}

int64_t PagedKVCache::fork(int64_t sequence) {
  const std::lock_guard lock(impl().ledger->mutex);
  return impl().add(impl().find("PagedKVCache::fork", sequence));
}

void PagedKVCache::truncate(int64_t sequence, int64_t length) {
  constexpr std::string_view kName = "PagedKVCache::truncate";
  const std::lock_guard lock(impl().ledger->mutex);
  Impl::Sequence& found = impl().find(kName, sequence);
  if (length < 0 || length > found.length) {
    fail(kName, "length = {} is out of range for sequence {}, which has {} tokens", length,
         sequence, found.length);
  }
  impl().shorten(found, length);
}

void PagedKVCache::release(int64_t sequence) {
  const std::lock_guard lock(impl().ledger->mutex);
  impl().shorten(impl().find("PagedKVCache::release", sequence), 0);
  impl().ledger->sequences.erase(sequence);
}

PagedKV PagedKVCache::extend(const Indices& sequences, const Indices& counts) {
  Impl& cache = impl();
  check_indices(kExtendName, "sequences", sequences.tensor());
  check_per_sequence(kExtendName, "counts", counts.tensor(), sequences.tensor().size(0));
  const std::vector<Impl::Growth> plan =
      cache.plan(sequences.tensor().to_vector<int64_t>(), counts.tensor().to_vector<int64_t>());
  PagedKV batch = naming_resource_errors(kExtendName, [&] { return cache.prepare(plan); });
  const std::lock_guard lock(cache.ledger->mutex);
  cache.commit(plan);
  return batch;
}

void PagedKVCache::mark_filled(const PagedKV& batch) {
  auto* step = dynamic_cast<LedgerStep*>(cache_step_of(batch.lengths));
  if (const Impl& cache = impl(); step == nullptr || !step->is_of(cache.ledger)) {
    fail("PagedKVCache::mark_filled", "the batch's lengths are not from this cache's extend");
  }
  step->mark_filled();
}

int64_t PagedKVCache::length(int64_t sequence) const {
  return impl().find("PagedKVCache::length", sequence).length;
}

int64_t PagedKVCache::free_pages() const { return std::ssize(impl().free); }

}  // namespace jagged

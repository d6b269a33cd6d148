#include "src/core/tensor/watch.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "jagged/detail/watch.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/tensor_impl.h"

namespace jagged {
namespace {

constexpr int64_t kSamplePieces = 16;
constexpr int64_t kSamplePieceBytes = 64;
constexpr int64_t kSampleBytes = kSamplePieces * kSamplePieceBytes;

// Calls visit(offset, bytes) for each piece of the sample of a range, its two ends included.
template <class Visit>
void for_each_sample_piece(kernels::Span range, bool whole, const Visit& visit) {
  const int64_t bytes = range.end - range.begin;
  if (whole || bytes <= kSampleBytes) return visit(0, bytes);
  for (int64_t piece = 0; piece < kSamplePieces; ++piece) {
    visit((bytes - kSamplePieceBytes) * piece / (kSamplePieces - 1), kSamplePieceBytes);
  }
}

bool ranges_meet(kernels::Span a, kernels::Span b) { return !a.within(b).empty(); }

}  // namespace

// Every range that is being watched.
class WatchList {
 public:
  struct Entry {
    kernels::Span addresses;
    const WriteState* state;
    Watch* watch;
    bool is_sampled_whole;
  };

  // Never destroyed: tensors in static storage may outlive any destructor that runs at exit.
  static WatchList& get() {
    static auto* const list = new WatchList;
    return *list;
  }

  void add(const Entry& entry) {
    const std::lock_guard lock(mutex_);
    entries_.push_back(entry);
    is_empty_ = false;
  }

  template <class Test>
  void remove(const Test& test) {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, test);
    is_empty_ = entries_.empty();
  }

  // By address alone, since the same memory may have been borrowed twice.
  void mark_written(const Tensor& x) {
    if (is_empty_) return;
    const kernels::Span written = address_range(x);
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      if (ranges_meet(entry.addresses, written)) entry.watch->was_written_ = true;
    }
  }

  void mark_exposed(const Tensor& x) {
    for_each_entry_of(x, [](const Entry& entry) {
      entry.watch->checks_all_samples_ = true;
      if (!entry.is_sampled_whole) entry.watch->was_exposed_ = true;
    });
  }

  void announce_exposure(const Tensor& x) {
    std::vector<std::weak_ptr<Watch>> watches;
    for_each_entry_of(
        x, [&](const Entry& entry) { watches.push_back(entry.watch->weak_from_this()); });
    for (const std::weak_ptr<Watch>& weak : watches) {
      if (const std::shared_ptr<Watch> watch = weak.lock()) watch->before_exposure();
    }
  }

 private:
  template <class Visit>
  void for_each_entry_of(const Tensor& x, const Visit& visit) {
    const WriteState* state = write_state(x);
    const kernels::Span range = address_range(x);
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      if (entry.state == state && ranges_meet(entry.addresses, range)) visit(entry);
    }
  }

  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::atomic<bool> is_empty_ = true;
};

WriteState::~WriteState() {
  if (!was_watched) return;
  WatchList::get().remove([&](const WatchList::Entry& entry) { return entry.state == this; });
}

WriteState* write_state(const Tensor& x) { return detail::Access::impl(x).write_state; }

void note_write(const Tensor& x) {
  const WriteState* state = write_state(x);
  if (state != nullptr && (state->was_watched || state->is_borrowed)) {
    WatchList::get().mark_written(x);
  }
}

void note_exposure(const Tensor& x) {
  WriteState* state = write_state(x);
  if (state == nullptr || !x.is_writable()) return;
  state->was_exposed.store(true, std::memory_order_relaxed);
  if (active_tracer != nullptr) active_tracer->will_expose(x);
  if (!state->was_watched || UsersKernelScope::is_active()) return;
  WatchList::get().announce_exposure(x);
  WatchList::get().mark_exposed(x);
}

void note_export_begun(const Tensor& x) {
  if (WriteState* state = write_state(x); state != nullptr && x.is_writable()) ++state->exports;
}

// A trace that was made during the export may now pack and fold the tensor.
void note_export_ended(const Tensor& x) {
  WriteState* state = write_state(x);
  if (state == nullptr || !x.is_writable()) return;
  --state->exports;
  if (state->was_watched && !UsersKernelScope::is_active()) WatchList::get().mark_exposed(x);
}

Watch::~Watch() {
  if (!is_listed_) return;
  WatchList::get().remove([&](const WatchList::Entry& entry) { return entry.watch == this; });
}

bool Watch::samples_whole(const Tensor& x) {
  const kernels::Span range = address_range(x);
  return !x.device().is_cuda() && range.end - range.begin <= kSampleBytes;
}

void Watch::add(const Tensor& x) {
  const Tensor::Impl& impl = detail::Access::impl(x);
  if (impl.data == nullptr || added_.contains(&impl)) return;
  WriteState* state = impl.write_state;
  items_.push_back({.handle = detail::Access::shared(x),
                    .storage = impl.storage,
                    .state = state,
                    .addresses = address_range(x),
                    .data = x.device().is_cuda() ? nullptr : impl.data});
  added_.insert(&impl);
  if (state == nullptr) return;
  if (state->version) items_.back().versioned = with_own_handle(x);
  state->was_watched = is_listed_ = true;
  WatchList::get().add({items_.back().addresses, state, this, samples_whole(x)});
}

void Watch::compare_whole(const Tensor& x) {
  for (Item& item : items_) item.is_compared_whole |= item.addresses.covers(address_range(x));
}

void Watch::start() {
  added_.clear();
  for (const Item& item : items_) {
    if (!item.handle.expired()) handles_.push_back(item.handle);
  }
  std::erase_if(items_, [](const Item& x) { return x.state == nullptr || x.storage.expired(); });
  for (Item& item : items_) {
    const std::shared_ptr<const void> alive = item.storage.lock();
    if (!alive) continue;
    if (item.versioned) item.version = item.state->version();
    if (item.data == nullptr) continue;
    item.has_other_writers = item.state->is_borrowed || item.state->was_exposed;
    if (item.has_other_writers) has_other_writers_ = true;
    for_each_sample_piece(
        item.addresses, item.is_compared_whole, [&](int64_t offset, int64_t bytes) {
          item.sample.insert(item.sample.end(), item.data + offset, item.data + offset + bytes);
        });
  }
  was_written_ = was_exposed_ = checks_all_samples_ = false;
}

void Watch::poll_versions() const {
  for (const Item& item : items_) {
    if (item.versioned && item.state->version() != item.version) was_written_ = true;
  }
}

bool Watch::was_written() const {
  const bool checks_all = checks_all_samples_;
  if (was_written_ || (!has_other_writers_ && !checks_all)) return was_written_;
  for (const Item& item : items_) {
    if (item.sample.empty() || (!item.has_other_writers && !checks_all)) continue;
    const std::shared_ptr<const void> alive = item.storage.lock();
    if (!alive) continue;
    const std::byte* next = item.sample.data();
    for_each_sample_piece(item.addresses, item.is_compared_whole,
                          [&](int64_t offset, int64_t bytes) {
                            if (std::memcmp(next, item.data + offset, bytes) != 0)
                              was_written_ = true;
                            next += bytes;
                          });
  }
  return was_written_;
}

bool Watch::lost_a_handle() const {
  return std::ranges::any_of(handles_, [](const auto& handle) { return handle.expired(); });
}

bool Watch::covers(const Tensor& x) const {
  const kernels::Span range = address_range(x);
  return std::ranges::any_of(items_, [&](const Item& item) {
    return ranges_meet(item.addresses, range) && !item.storage.expired();
  });
}

void detail::set_version_source(const Tensor& borrowed, std::function<int64_t()> version) {
  if (WriteState* state = write_state(borrowed)) state->version = std::move(version);
}

void detail::set_relocator(const Tensor& borrowed, Relocator relocator) {
  if (WriteState* state = write_state(borrowed)) state->relocator = std::move(relocator);
}

std::optional<Tensor> detail::relocated(const Tensor& x) {
  const WriteState* state = write_state(x);
  return state != nullptr && state->relocator ? state->relocator(x) : std::nullopt;
}

bool detail::is_traced_view_of(const Tensor& x, const Tensor& base) {
  return active_tracer != nullptr && active_tracer->share_owner(x, base);
}

detail::WatchedTensors detail::watch_for_writes(std::vector<Tensor> tensors) {
  const auto watch = std::make_shared<Watch>();
  for (const Tensor& x : tensors) watch->add(x);
  watch->start();
  return {.were_written = [watch, kept = std::move(tensors)] { return watch->was_written(); },
          .overlap = [watch](const Tensor& x) { return watch->covers(x); }};
}

}  // namespace jagged

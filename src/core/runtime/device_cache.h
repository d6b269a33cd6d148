#pragma once

#include <any>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "jagged/context.h"
#include "jagged/tensor.h"
#include "kernels/interface/attention/plan_cache.h"

namespace jagged {

// What has been made on GPUs from one list of a Ragged's: its copies, and kernels' plans.
class DeviceCache {
 public:
  struct Key {
    // The serials of the caches of the lists that it was made from; a plan may have two.
    int64_t list = 0;
    int64_t other_list = 0;
    int device = 0;
    kernels::PlanCache::Key details = {};

    friend bool operator==(const Key&, const Key&) = default;
  };
  struct Entry {
    Tensor memory;
    std::any plan = {};
  };

  // A list that lives long may meet a new partner at every step.
  static constexpr size_t kUsualCapacity = 16;
  explicit DeviceCache(size_t capacity = kUsualCapacity);

  // Never 0, and never used again.
  int64_t serial() const { return serial_; }

  std::optional<Entry> find(const Key& key);
  // Drops the entry that was used least recently, if it must.
  void add(const Key& key, const Entry& entry);

 private:
  const int64_t serial_;
  const size_t capacity_;
  std::mutex mutex_;
  std::vector<std::pair<Key, Entry>> entries_;
};

// The entry for `key`, ready for the operation that `context` is running. What a capture makes
// exists only once its graph has run, so the capture keeps it and `kept` does not. That is null
// for lists which change with every replay.
DeviceCache::Entry find_or_make(DeviceCache* kept, const DeviceCache::Key& key,
                                Context::Impl& context,
                                const std::function<DeviceCache::Entry()>& make);

}  // namespace jagged

#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "jagged/jagged_tensor.h"
#include "jagged/ragged.h"
#include "kernels/strided.h"
#include "src/core/access.h"

namespace jagged {

struct Ragged::Impl {
  // What depends on the lengths alone. Raggeds that differ only in their holes share it.
  struct Lengths {
    std::vector<int64_t> values;
    std::vector<int64_t> packed_offsets;
    int64_t min = 0;
    int64_t max = 0;
    // Interned on first use, to keep views cheap.
    mutable std::mutex mutex;
    mutable std::optional<NestedInt> nested_int;
  };

  std::shared_ptr<const Lengths> lengths;
  // Empty when packed.
  std::vector<int64_t> offsets_with_holes;

  const std::vector<int64_t>& offsets() const {
    return offsets_with_holes.empty() ? lengths->packed_offsets : offsets_with_holes;
  }
};

// These trust their arguments. `offsets` has one more entry than there are lengths.
Ragged make_ragged(std::vector<int64_t> lengths);
Ragged with_offsets(const Ragged& ragged, std::vector<int64_t> offsets);

inline const std::vector<int64_t>& host_offsets(const Ragged& ragged) {
  return detail::Access::impl(ragged).offsets();
}
inline const std::vector<int64_t>& host_lengths(const Ragged& ragged) {
  return detail::Access::impl(ragged).lengths->values;
}

// Throws, naming the first sequence that differs, unless the two have the same nested int.
void check_same_lengths(std::string_view operation, const JaggedTensor& a, const JaggedTensor& b);

// The batch as kernels see it. `tokens` moves the ragged dimension to the front.
kernels::Lengths lengths_of(const Ragged& ragged);
kernels::Tokens tokens(const JaggedTensor& x);

// `array` with dimension `from` moved forward to `to`.
kernels::Strided move_dim(kernels::Strided array, int64_t from, int64_t to);

}  // namespace jagged

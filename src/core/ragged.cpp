#include <algorithm>
#include <numeric>

#include "src/core/fail.h"
#include "src/core/ragged_impl.h"
#include "src/core/registry.h"
#include "src/core/tensor_impl.h"

namespace jagged {
namespace {

using detail::Access;

// A read-only tensor that keeps `owner` alive.
Tensor view_of_list(const std::vector<int64_t>& list, const Ragged& owner) {
  return Tensor::borrow(list, {list.size()}, {.deleter = [owner] {}});
}

}  // namespace

Ragged make_ragged(std::vector<int64_t> lengths) {
  auto shared = std::make_shared<Ragged::Impl::Lengths>();
  shared->packed_offsets.resize(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), shared->packed_offsets.begin() + 1);
  if (!lengths.empty()) {
    const auto [min, max] = std::ranges::minmax(lengths);
    shared->min = min;
    shared->max = max;
  }
  shared->values = std::move(lengths);
  return Access::wrap<Ragged>(std::make_shared<Ragged::Impl>(Ragged::Impl{std::move(shared), {}}));
}

Ragged with_offsets(const Ragged& ragged, std::vector<int64_t> offsets) {
  const auto& lengths = Access::impl(ragged).lengths;
  if (offsets == lengths->packed_offsets) return ragged.packed();
  return Access::wrap<Ragged>(
      std::make_shared<Ragged::Impl>(Ragged::Impl{lengths, std::move(offsets)}));
}

const Ragged::Impl& Ragged::impl() const {
  if (impl_) return *impl_;
  static const Ragged* const none = new Ragged(make_ragged({}));
  return *none->impl_;
}

SymInt Ragged::batch_size() const { return impl().lengths->values.size(); }

SymInt Ragged::num_tokens() const { return impl().lengths->packed_offsets.back(); }

SymInt Ragged::min_seqlen() const { return impl().lengths->min; }

SymInt Ragged::max_seqlen() const { return impl().lengths->max; }

NestedInt Ragged::nested_int() const {
  const Impl::Lengths& lengths = *impl().lengths;
  const std::lock_guard lock(lengths.mutex);
  if (!lengths.nested_int) lengths.nested_int = registry::intern(lengths.values);
  return *lengths.nested_int;
}

Tensor Ragged::offsets() const { return view_of_list(impl().offsets(), *this); }

Tensor Ragged::lengths() const { return view_of_list(impl().lengths->values, *this); }

bool Ragged::is_packed() const { return impl().offsets_with_holes.empty(); }

Ragged Ragged::packed() const {
  return is_packed() ? *this : Ragged(std::make_shared<Impl>(Impl{impl().lengths, {}}));
}

void check_same_lengths(std::string_view operation, const JaggedTensor& a, const JaggedTensor& b) {
  const std::vector<int64_t>& first = host_lengths(a.ragged());
  const std::vector<int64_t>& second = host_lengths(b.ragged());
  if (&first == &second || a.nested_int() == b.nested_int()) return;
  if (first.size() != second.size()) {
    fail(operation, "{} has {} sequences and {} has {}", a, first.size(), b, second.size());
  }
  const auto sequence = std::ranges::mismatch(first, second).in1 - first.begin();
  fail(operation, "sequence {} has length {} in {} and length {} in {}", sequence, first[sequence],
       a, second[sequence], b);
}

kernels::Lengths lengths_of(const Ragged& ragged) {
  const Ragged::Impl::Lengths& lengths = *Access::impl(ragged).lengths;
  return {std::ssize(lengths.values), lengths.values.data(), lengths.packed_offsets.data()};
}

kernels::Tokens tokens(const JaggedTensor& x) {
  return {.rows = move_dim(strided(x.values()), x.ragged_dim() - 1, 0),
          .starts = host_offsets(x.ragged()).data()};
}

kernels::Strided move_dim(kernels::Strided array, int64_t from, int64_t to) {
  for (kernels::Extents* extents : {&array.sizes, &array.strides}) {
    std::rotate(extents->begin() + to, extents->begin() + from, extents->begin() + from + 1);
  }
  return array;
}

}  // namespace jagged

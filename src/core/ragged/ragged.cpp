#include <algorithm>

#include "src/core/ragged/cache_step.h"
#include "src/core/ragged/host_list.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/fail.h"
#include "src/core/symbols/tracer.h"

namespace jagged {
namespace {

using detail::Access;

// A read-only tensor that keeps `owner` alive.
Tensor view_of_list(const std::vector<int64_t>& list, const Ragged& owner) {
  return Tensor::borrow(list, {list.size()}, {.deleter = [owner] {}});
}

struct RecycledLengths : HostLengths {
  ~RecycledLengths() {
    recycle_host_list(std::move(values));
    recycle_host_list(std::move(packed_offsets));
  }
};

struct RecycledImpl : Ragged::Impl {
  ~RecycledImpl() { recycle_host_list(std::move(offsets_with_holes)); }
};

Ragged from_host(std::shared_ptr<const HostLengths> lengths, std::vector<int64_t> offsets) {
  std::shared_ptr<Ragged::Impl> impl = std::make_shared<RecycledImpl>();
  impl->lengths = std::move(lengths);
  impl->offsets_with_holes = std::move(offsets);
  return Access::wrap<Ragged>(std::move(impl));
}

// Null for a real Ragged.
Tracer* tracer_behind(const Ragged& ragged) {
  const SymbolicRagged* symbolic = symbolic_part(ragged);
  return symbolic != nullptr ? &tracer_of(*symbolic->lengths->symbols) : nullptr;
}

}  // namespace

Ragged make_ragged(std::vector<int64_t> lengths) {
  auto shared = std::make_shared<RecycledLengths>();
  shared->packed_offsets = host_list(lengths.size() + 1);
  int64_t total = 0;
  int64_t min = lengths.empty() ? 0 : lengths[0];
  int64_t max = min;
  // Not std::minmax, whose branches real lengths mispredict.
  for (auto offset = shared->packed_offsets.begin(); const int64_t length : lengths) {
    *offset++ = total;
    total += length;
    min = std::min(min, length);
    max = std::max(max, length);
  }
  shared->packed_offsets.back() = total;
  shared->min = min;
  shared->max = max;
  shared->values = std::move(lengths);
  return from_host(std::move(shared), {});
}

Ragged with_offsets(const Ragged& ragged, std::vector<int64_t> offsets) {
  const auto& lengths = Access::impl(ragged).lengths;
  if (offsets != lengths->packed_offsets) return from_host(lengths, std::move(offsets));
  recycle_host_list(std::move(offsets));
  return ragged.packed();
}

CacheStep* cache_step_of(const Ragged& lengths) { return Access::impl(lengths).cache_step.get(); }

Ragged with_cache_step(const Ragged& lengths, std::shared_ptr<CacheStep> step) {
  auto impl = std::make_shared<Ragged::Impl>();
  impl->lengths = Access::impl(lengths).lengths;
  impl->gpu_lengths = Access::impl(lengths).gpu_lengths;
  impl->cache_step = std::move(step);
  return Access::wrap<Ragged>(std::move(impl));
}

const Ragged::Impl& Ragged::impl() const {
  if (impl_) return *impl_;
  static const Ragged* const none = new Ragged(make_ragged({}));
  return *none->impl_;
}

Device Ragged::device() const {
  if (impl().symbolic) return impl().symbolic->device;
  return impl().lengths ? Device::cpu() : impl().gpu_lengths->lists.entries.device();
}

SymInt Ragged::batch_size() const {
  if (impl().symbolic) return impl().symbolic->batch_size;
  return impl().lengths ? std::ssize(impl().lengths->values) : impl().gpu_lengths->count;
}

SymInt Ragged::num_tokens() const {
  if (Tracer* tracer = tracer_behind(*this)) return tracer->measure(*this, Measure::num_tokens);
  return impl().lengths ? impl().lengths->packed_offsets.back() : on_host(*this).num_tokens();
}

// The GPU verifies what was stated, so that needs no fetch.
SymInt Ragged::min_seqlen() const {
  if (Tracer* tracer = tracer_behind(*this)) return tracer->measure(*this, Measure::min_seqlen);
  if (impl().lengths) return impl().lengths->min;
  const int64_t hint = impl().gpu_lengths->hints.min;
  return hint != kernels::LengthHints::kNothing ? hint : on_host(*this).min_seqlen();
}

SymInt Ragged::max_seqlen() const {
  if (Tracer* tracer = tracer_behind(*this)) return tracer->measure(*this, Measure::max_seqlen);
  if (impl().lengths) return impl().lengths->max;
  const int64_t hint = impl().gpu_lengths->hints.max;
  return hint != kernels::LengthHints::kNothing ? hint : on_host(*this).max_seqlen();
}

NestedInt Ragged::nested_int() const {
  if (impl().symbolic) return Access::wrap<NestedInt>(impl().symbolic->lengths);
  if (active_tracer != nullptr) return active_tracer->lift(*this).nested_int();
  if (impl().gpu_lengths) return Access::wrap<NestedInt>(impl().gpu_lengths);
  const HostLengths& lengths = *impl().lengths;
  const std::lock_guard lock(lengths.mutex);
  if (!lengths.nested_int) lengths.nested_int = registry::intern(lengths.values);
  return *lengths.nested_int;
}

Tensor Ragged::offsets() const {
  if (Tracer* tracer = tracer_behind(*this)) return tracer->offsets(*this);
  if (impl().lengths) return view_of_list(host_offsets(*this), *this);
  return impl().gpu_offsets ? impl().gpu_offsets->entries : impl().gpu_lengths->packed_offsets();
}

Tensor Ragged::lengths() const {
  if (Tracer* tracer = tracer_behind(*this)) return tracer->lengths(*this);
  return impl().lengths ? view_of_list(host_lengths(*this), *this) : impl().gpu_lengths->values();
}

bool Ragged::is_packed() const {
  if (is_known_packed(*this)) return true;
  if (Tracer* tracer = tracer_behind(*this)) return tracer->measure(*this, Measure::is_packed) == 1;
  return is_known_packed(on_host(*this));
}

Ragged Ragged::packed() const {
  if (is_known_packed(*this)) return *this;
  if (Tracer* tracer = tracer_behind(*this)) return tracer->packed(*this);
  return impl().lengths ? from_host(impl().lengths, {}) : make_ragged(impl().gpu_lengths, nullptr);
}

bool is_known_packed(const Ragged& ragged) {
  const Ragged::Impl& impl = Access::impl(ragged);
  if (impl.symbolic) return impl.symbolic->is_packed;
  return impl.offsets_with_holes.empty() && !impl.gpu_offsets;
}

int64_t piece_end(const Ragged& on_host, int64_t first, int64_t budget) {
  const std::vector<int64_t>& sums = Access::impl(on_host).lengths->packed_offsets;
  const auto beyond = std::ranges::upper_bound(sums, sums[first] + std::min(budget, sums.back()));
  return std::min(std::max(beyond - sums.begin() - 1, first + 1), std::ssize(sums) - 1);
}

int64_t length_bound(const Ragged& ragged) {
  const Ragged::Impl& impl = Access::impl(ragged);
  return impl.lengths ? impl.lengths->max : impl.gpu_lengths->length_bound;
}

int64_t token_bound(const Ragged& ragged) {
  const Ragged::Impl& impl = Access::impl(ragged);
  return impl.lengths ? impl.lengths->packed_offsets.back() : impl.gpu_lengths->token_bound;
}

SymInt packed_capacity(const Ragged& ragged, const SymInt& room) {
  if (!ragged.device().is_cuda()) return ragged.num_tokens();
  Tracer* tracer = tracer_behind(ragged);
  return sym_min(room, tracer != nullptr ? tracer->measure(ragged, Measure::token_bound)
                                         : token_bound(ragged));
}

SymInt packed_capacity(const JaggedTensor& x) {
  return packed_capacity(x.ragged(), x.values().sizes()[x.ragged_dim() - 1]);
}

bool share_lengths(const Ragged& a, const Ragged& b) {
  const Ragged::Impl& left = Access::impl(a);
  const Ragged::Impl& right = Access::impl(b);
  return !left.symbolic && left.lengths == right.lengths && left.gpu_lengths == right.gpu_lengths;
}

bool have_same_lengths(const Ragged& a, const Ragged& b) {
  return share_lengths(a, b) || host_lengths(on_host(a)) == host_lengths(on_host(b));
}

void check_same_lengths(std::string_view operation, const JaggedTensor& a, const JaggedTensor& b) {
  if (share_lengths(a.ragged(), b.ragged())) return;
  const Checks checks(operation);
  if (b.size(0) != a.size(0)) {
    fail(operation, "{} has {} sequences and {} has {}", a, a.size(0), b, b.size(0));
  }
  if (a.nested_int() == b.nested_int()) return;
  const Ragged fetched_a = example_on_host(a.ragged());
  const Ragged fetched_b = example_on_host(b.ragged());
  const std::vector<int64_t>& first = host_lengths(fetched_a);
  const auto [left, right] = std::ranges::mismatch(first, host_lengths(fetched_b));
  // A replay may have made them equal since they were compared.
  if (left == first.end() && active_tracer == nullptr) return;
  if (left == first.end() || right == host_lengths(fetched_b).end()) {
    fail(operation, "{} and {} differ in their lengths", a, b);
  }
  fail(operation, "sequence {} has length {} in {} and length {} in {}", left - first.begin(),
       *left, a, *right, b);
}

Ragged example_on_host(const Ragged& ragged) {
  const Tracer* tracer = tracer_behind(ragged);
  return on_host(tracer != nullptr ? tracer->example(ragged).value_or(Ragged()) : ragged);
}

}  // namespace jagged

#include "src/ops/batching/offsets_rule.h"

#include <algorithm>
#include <utility>

#include "kernels/interface/dtypes/dtype_dispatch.h"
#include "src/core/ragged/faults.h"
#include "src/core/ragged/host_list.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/runtime/fail.h"
#include "src/ops/operand.h"

namespace jagged {
namespace {

template <class Formula>
Ragged build_on_host(std::string_view operation, const Formula& formula, const OffsetsRule& rule) {
  const auto checked = [&](const kernels::Extent& extent) {
    if (extent.fault) throw_fault(operation, extent.fault);
    return extent;
  };
  std::vector<int64_t> lengths = host_list(rule.count);
  std::vector<int64_t> offsets = host_list(rule.packed ? 0 : rule.count + 1);
  kernels::Summary summary;
  for (int64_t i = 0; i < rule.count; ++i) {
    const kernels::Extent extent = checked(formula.extent(i));
    lengths[i] = extent.length;
    if (!rule.packed) offsets[i] = extent.start;
    summary = summary.followed_by(kernels::Summary::of(i, extent.length));
  }
  if (!rule.packed) offsets.back() = checked(formula.end(rule.count)).start;
  checked({.fault = rule.hints.check(summary, rule.count)});

  const Ragged ragged = rule.same_lengths ? *rule.same_lengths : make_ragged(std::move(lengths));
  return rule.packed ? ragged : with_offsets(ragged, std::move(offsets));
}

// Offsets alone or lengths alone, in loops that vectorise. It gives up on whatever may be a fault,
// which build_on_host then names.
template <class Index>
std::optional<Ragged> build_from_plain_list(const Index* list, bool are_offsets,
                                            const OffsetsRule& rule) {
  const int64_t count = rule.count;
  std::vector<int64_t> lengths = host_list(count);
  // Unsigned, so that a negative number is a large one and nothing overflows.
  const uint64_t first = are_offsets ? list[0] : 0;
  uint64_t all_bits = first;
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t entry = list[i];
    const uint64_t length = are_offsets ? list[i + 1] - entry : entry;
    all_bits |= length;
    lengths[i] = static_cast<int64_t>(length);
  }
  if (std::cmp_greater(all_bits, kernels::kMaxElements / (count + 1))) return std::nullopt;

  Ragged packed = make_ragged(std::move(lengths));
  const kernels::Summary summary{.min = packed.min_seqlen().value(),
                                 .max = packed.max_seqlen().value()};
  if (rule.hints.check(summary, count)) return std::nullopt;
  if (first == 0) return packed;
  std::vector<int64_t> offsets = host_list(count + 1);
  std::ranges::transform(host_offsets(packed), offsets.begin(),
                         [first](int64_t offset) { return offset + static_cast<int64_t>(first); });
  return with_offsets(packed, std::move(offsets));
}

std::optional<Ragged> try_plain_list(const OffsetsRule& rule) {
  const auto* lists = std::get_if<kernels::FromLists>(&rule.formula);
  if (lists == nullptr || rule.same_lengths) return std::nullopt;
  const bool are_offsets = lists->offsets.is_given();
  const kernels::IntegerList& list = are_offsets ? lists->offsets : lists->lengths;
  if (are_offsets == lists->lengths.is_given() || are_offsets == rule.packed || list.stride != 1) {
    return std::nullopt;
  }
  return kernels::IndexDTypes::visit(list.dtype, [&]<class Index>(Index) {
    return build_from_plain_list(static_cast<const Index*>(list.data), are_offsets, rule);
  });
}

Ragged build_on_gpu(const Call& call, const OffsetsRule& rule) {
  Context::Impl& context = current_context(rule.device);
  const int64_t count = rule.count;
  auto lengths = std::make_shared<GpuLengths>();
  auto offsets = rule.packed ? nullptr : std::make_unique<GpuList>();
  run_on(context, call, [&] {
    int64_t* lists = lengths->lists.allocate(context, 2 * count + 1);
    context.launch_on_gpu(
        kernels::BuildOffsetsArgs{rule.formula, rule.hints, count, lists, lists + count,
                                  offsets ? offsets->allocate(context, count + 1) : nullptr});
  });
  if (rule.same_lengths) {
    return make_ragged(detail::Access::impl(*rule.same_lengths).gpu_lengths, std::move(offsets));
  }
  lengths->count = count;
  lengths->hints = rule.hints;
  lengths->length_bound = rule.length_bound;
  lengths->token_bound = rule.token_bound;
  for (const int64_t bound : {rule.hints.max, rule.hints.bound}) {
    if (bound != kernels::LengthHints::kNothing)
      lengths->length_bound = std::min(lengths->length_bound, bound);
  }
  return make_ragged(std::move(lengths), std::move(offsets));
}

}  // namespace

Ragged build_ragged(const Call& call, const OffsetsRule& rule) {
  if (rule.device.is_cuda()) return build_on_gpu(call, rule);
  if (std::optional<Ragged> ragged = try_plain_list(rule)) return *std::move(ragged);
  return std::visit([&](const auto& formula) { return build_on_host(call.name, formula, rule); },
                    rule.formula);
}

void check_indices(std::string_view operation, std::string_view what, const Tensor& list) {
  check_computable(operation, list, DType::int32);
  if (list.dim() != 1 || !kernels::IndexDTypes::contains(list.dtype())) {
    fail(operation, "{} must be a 1-D list of i32 or i64, not {}", what, list);
  }
}

kernels::IntegerList integer_list(const Value& list) {
  const auto* given = std::get_if<Tensor>(&list);
  if (given == nullptr) return {};
  return {given->data(), given->dtype(), given->strides()[0]};
}

}  // namespace jagged

#include "tests/table/items.h"

#include <map>

#include "tests/support/backends.h"

namespace jagged::test {
namespace {

JaggedTensor with_spare_tokens(const JaggedTensor& x) {
  Shape sizes = x.values().sizes();
  sizes[x.ragged_dim() - 1] = sizes[x.ragged_dim() - 1] + 2;
  JaggedTensor roomy(full(sizes, poison(x.dtype()), x.dtype()), x.ragged(), x.ragged_dim());
  copy_(roomy, x);
  return roomy;
}

Tensor scattered(const Tensor& x, Random& random) {
  if (x.dim() == 0) return x;
  return random.scatter({x, Ragged::from_lengths({x.size(0)})})[0];
}

Shape sizes_of(const Item& item) {
  return std::visit([](const auto& x) { return x.sizes(); }, item.value);
}

double last_place(DType dtype) {
  return dtype == DType::bfloat16 ? 0x1p-7 : dtype == DType::float16 ? 0x1p-10 : 0;
}

template <class T, class IsClose>
testing::AssertionResult all_close(const Item& actual, const Item& expected,
                                   const IsClose& is_close) {
  const std::vector<T> found = elements_of(actual).to_vector<T>();
  const std::vector<T> wanted = elements_of(expected).to_vector<T>();
  const T* a = found.data();
  const T* b = wanted.data();
  for (size_t i = 0, count = wanted.size(); i < count; ++i) {
    if (a[i] != b[i] && !is_close(a[i], b[i])) {
      return testing::AssertionFailure()
             << "element " << i << " of " << sizes_of(actual) << " is " << a[i] << ", not " << b[i];
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult is_close(const Item& actual, const Item& expected, double tolerance) {
  const DType dtype = dtype_of(expected);
  if (dtype_of(actual) != dtype || sizes_of(actual) != sizes_of(expected)) {
    return testing::AssertionFailure() << "the type is " << dtype_of(actual) << sizes_of(actual)
                                       << ", not " << dtype << sizes_of(expected);
  }
  if (!is_floating_point(dtype)) {
    return all_close<int64_t>(actual, expected, [](int64_t, int64_t) { return false; });
  }
  const double rounding = tolerance > 0 ? last_place(dtype) : 0;
  return all_close<float>(actual, expected, [&](double found, double wanted) {
    if (!std::isfinite(wanted)) return std::isnan(found) && std::isnan(wanted);
    return std::abs(found - wanted) <= tolerance + (tolerance + rounding) * std::abs(wanted);
  });
}

}  // namespace

DType dtype_of(const Item& item) {
  return std::visit([](const auto& x) { return x.dtype(); }, item.value);
}

Tensor elements_of(const Item& item) {
  const auto* batch = std::get_if<JaggedTensor>(&item.value);
  return batch != nullptr ? contiguous(to(*batch, Device::cpu())).values()
                          : to(item.dense(), Device::cpu());
}

Slots slots_of(const Items& items) {
  Slots slots;
  for (const Item& item : items) {
    const bool is_dense = std::holds_alternative<Tensor>(item.value);
    slots.emplace_back(is_dense ? std::optional(item.dense()) : std::nullopt,
                       is_dense ? std::nullopt : std::optional(item.batch()));
  }
  return slots;
}

Items items_of(const Slots& slots) {
  Items items;
  for (const auto& [dense, batch] : slots) items.push_back(dense ? Item(*dense) : Item(*batch));
  return items;
}

Items arranged(const Items& items, Layout layout, Random& random) {
  std::map<Ints, Ragged> raggeds;
  Items moved = items;
  for (Item& item : moved) {
    if (auto* dense = std::get_if<Tensor>(&item.value)) {
      *dense = clone(to(*dense, current_device()));
      if (layout == Layout::scattered) *dense = scattered(*dense, random);
      continue;
    }
    auto& x = std::get<JaggedTensor>(item.value);
    x = clone(to(x, current_device()));
    const Ints lengths = ints(x.lengths());
    if (builds_raggeds_on_gpu()) raggeds.emplace(lengths, Ragged::from_lengths(tensor(lengths)));
    x = {x.values(), raggeds.emplace(lengths, x.ragged()).first->second, x.ragged_dim()};
    if (layout == Layout::spare_tokens) x = with_spare_tokens(x);
    if (layout == Layout::scattered) x = random.scatter(x);
  }
  return moved;
}

Items sequence_of(const Items& items, int64_t sequence) {
  Items cut = items;
  for (Item& item : cut) {
    if (!item.follows_batch) continue;
    std::visit([&](auto& x) { x = slice(x, 0, sequence, sequence + 1); }, item.value);
  }
  return cut;
}

Items with_others_poisoned(const Items& items, int64_t sequence) {
  Items poisoned = items;
  for (Item& item : poisoned) {
    if (!item.follows_batch || !is_floating_point(dtype_of(item))) continue;
    std::visit(
        [&](auto& x) {
          const auto own = x[sequence];
          x = clone(x);
          copy_(elements_of(x), full({}, NAN, x.dtype(), Device::cpu()));
          copy_(x[sequence], own);
        },
        item.value);
  }
  return poisoned;
}

testing::AssertionResult are_close(const Items& actual, const Items& expected, double tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " results, not " << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    auto verdict = is_close(actual[i], expected[i], tolerance);
    if (!verdict) return verdict << ", in result " << i;
  }
  return testing::AssertionSuccess();
}

}  // namespace jagged::test

#include "src/ops/array.h"

#include "jagged/copy.h"
#include "jagged/embedding.h"
#include "jagged/factories.h"
#include "jagged/reductions.h"
#include "jagged/views.h"
#include "src/core/runtime/fail.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"

namespace jagged {

Array::Array(const Value& value) {
  if (const auto* batch = std::get_if<JaggedTensor>(&value)) {
    held_ = *batch;
  } else if (const auto* size = std::get_if<SymInt>(&value)) {
    held_ = *size;
  } else {
    held_ = std::get<Tensor>(value);
  }
}

detail::Argument Array::argument() const {
  return std::visit([](const auto& x) { return detail::argument(x); }, held_);
}

std::string describe(const Array& x) {
  return x.batch() != nullptr ? describe(x.jagged()) : describe(x.dense());
}

bool has_elements(const Value& value) {
  return std::holds_alternative<Tensor>(value) || std::holds_alternative<JaggedTensor>(value);
}

bool holds_floats(const Value& value) {
  return has_elements(value) && is_floating_point(Array(value).dtype());
}

void check_broadcasts_to(std::string_view operation, std::string_view what, const Array& x,
                         const Array& like) {
  const Checks checks(operation);
  bool fits = x.dim() <= like.dim() && (x.batch() == nullptr || like.batch() != nullptr);
  for (int64_t dim = -1; fits && dim >= -x.dim(); --dim) {
    // The operation itself compares ragged sizes.
    if (x.size(dim).is_nested() || like.size(dim).is_nested()) continue;
    fits = broadcasts_to(x.size(dim), like.size(dim));
  }
  if (!fits) fail(operation, "{}, {}, does not broadcast to {}", what, x, like);
}

Array to(const Array& x, DType dtype) {
  return x.is_number() ? x : x.visit([&](const auto& own) { return to(own, dtype); });
}

Array clone(const Array& x) {
  return x.visit([](const auto& own) { return clone(own); });
}

Array contiguous(const Array& x) {
  return x.visit([](const auto& own) { return contiguous(own); });
}

Array stop_gradient(const Array& x) {
  return x.visit([](const auto& own) { return stop_gradient(own); });
}

Array squeeze(const Array& x, Dim dim) {
  return x.visit([&](const auto& own) { return squeeze(own, dim); });
}

Array reshape(const Array& x, const Shape& shape) {
  return x.visit([&](const auto& own) { return reshape(own, shape); });
}

Array embedding(const Array& ids, const Tensor& table) {
  return ids.visit([&](const auto& own) { return embedding(own, table); });
}

// A lookup is the check that any device makes without waiting, and that a saved function keeps.
Array zeros_unless(const Array& is_wrong, std::string_view demand) {
  const KnownSource source(demand);
  const Tensor zero = zeros({1, 1}, DType::int64, is_wrong.device());
  return squeeze(embedding(to(is_wrong, DType::int32), zero), -1);
}

Array unsqueeze(const Array& x, Dim dim) {
  return x.visit([&](const auto& own) { return unsqueeze(own, dim); });
}

Tensor packed_starts(const JaggedTensor& x) {
  return to(slice(x.ragged().packed().offsets(), 0, 0, x.size(0)), x.device());
}

Array sum_along(const Array& x, int64_t dim) {
  return kept_along(x, dim, [](const auto&... arguments) { return sum(arguments...); });
}

}  // namespace jagged

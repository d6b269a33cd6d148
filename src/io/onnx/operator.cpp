#include "src/io/onnx/operator.h"

#include <algorithm>

#include "jagged/batching.h"
#include "jagged/copy.h"
#include "jagged/elementwise.h"
#include "jagged/sequences.h"
#include "jagged/views.h"

namespace jagged::onnx {

const Datum& NodeCall::datum(size_t input) const {
  if (!has(input)) refuse(fmt::format("input {} is missing", input));
  return inputs_[input].value();
}

Shape NodeCall::entries(size_t input) const {
  std::optional<Shape> known = datum(input).entries();
  if (!known)
    refuse(
        fmt::format("input {} must follow from shapes and constants, but depends on data", input));
  return std::move(*known);
}

SymInt NodeCall::entry(size_t input) const {
  const Shape all = entries(input);
  if (all.size() != 1) refuse(fmt::format("input {} must be one number", input));
  return all[0];
}

Dims NodeCall::integers(size_t input) const {
  Dims list;
  for (const SymInt& entry : entries(input)) list.push_back(entry.value());
  return list;
}

int64_t NodeCall::integer(std::string_view attribute, int64_t otherwise) const {
  return has(attribute) ? step.attributes.find(attribute)->second->integer : otherwise;
}

double NodeCall::real(std::string_view attribute, double otherwise) const {
  return has(attribute) ? step.attributes.find(attribute)->second->real : otherwise;
}

std::string NodeCall::text(std::string_view attribute, std::string_view otherwise) const {
  return has(attribute) ? step.attributes.find(attribute)->second->text : std::string(otherwise);
}

std::optional<Dims> NodeCall::integers(size_t input, std::string_view attribute) const {
  if (has(attribute)) return step.attributes.find(attribute)->second->integers;
  return has(input) ? std::optional(integers(input)) : std::nullopt;
}

int64_t NodeCall::axis(int64_t given, int64_t rank) const {
  if (given < -rank || given >= rank)
    refuse(fmt::format("there is no axis {} among {}", given, rank));
  return given < 0 ? given + rank : given;
}

Dims NodeCall::axes(const Dims& given, int64_t rank) const {
  if (rank > kernels::kMaxRank)
    refuse(fmt::format("{} dimensions are past the limit of {}", rank, kernels::kMaxRank));
  Dims all;
  for (const int64_t one : given) {
    if (std::ranges::count(all, axis(one, rank)) > 0)
      refuse(fmt::format("axis {} is named twice", one));
    all.push_back(axis(one, rank));
  }
  return all;
}

void NodeCall::will_make(const Shape& sizes) const {
  if (is_folded_ && !Datum::is_small(sizes)) throw TooLarge();  // NOLINT(*-exception-baseclass)
}

void NodeCall::refuse(const std::string& problem) const { throw InvalidArgument(problem); }

const Operator* find_operator(std::string_view name) {
  for (const auto family : {elementwise_operators(), shape_operators(), indexing_operators(),
                            reduction_operators(), layer_operators()}) {
    const auto found = std::ranges::find(family, name, &Operator::name);
    if (found != family.end()) return &*found;
  }
  return nullptr;
}

Tensor computable(const Tensor& x) {
  return detail::traits_of(x.dtype()).is_storage_only ? to(x, DType::int32) : x;
}

Tensor cast(const Tensor& x, DType dtype) {
  const auto is_integer = [](DType own) {
    return !is_floating_point(own) && own != DType::boolean;
  };
  if (x.dtype() == dtype || !is_integer(x.dtype()) || !is_integer(dtype) ||
      (element_size(dtype) > element_size(x.dtype()) && dtype != DType::uint8)) {
    return to(x, dtype);
  }
  const int64_t period = int64_t{1} << 8 * element_size(dtype);
  const int64_t lowest = dtype == DType::uint8 ? 0 : -period / 2;
  return to(remainder(to(x, DType::int64) - lowest, period) + lowest, dtype);
}

DType meeting_dtype(DType a, DType b) {
  return a == DType::float32 && is_floating_point(b) ? b : a;
}

Tensor indices_along(const SymInt& size, int64_t dim, int64_t rank, Device device) {
  return view(arange(size, DType::int64, device), with_size(Shape(rank, 1), dim, size));
}

Tensor from_start(const Tensor& indices, const SymInt& size) {
  return where(indices < 0, indices + size, indices);
}

Tensor reordered(const Tensor& x, const Dims& order) {
  return std::ranges::is_sorted(order) ? x : permute(x, order);
}

}  // namespace jagged::onnx

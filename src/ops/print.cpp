#include <fmt/format.h>

#include <algorithm>
#include <ostream>

#include "jagged/copy.h"
#include "kernels/interface/dtypes/element.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/fail.h"
#include "src/core/symbols/tracer.h"
#include "src/ops/nested/levels.h"

namespace jagged {
namespace {

// Up to this many elements, everything is shown; beyond it, only each dimension's ends.
constexpr int64_t kMaxElementsShown = 200;
constexpr int64_t kMaxLengthsShown = 16;
constexpr int64_t kEdgeItems = 3;

std::string element_text(const Tensor& scalar) {
  if (scalar.dtype() == DType::boolean) {
    return fmt::to_string(kernels::load_element<int32_t>(scalar.data(), DType::boolean) != 0);
  }
  if (!is_floating_point(scalar.dtype())) {
    return fmt::to_string(kernels::load_element<int64_t>(scalar.data(), scalar.dtype()));
  }
  return fmt::format("{:.5g}", kernels::load_element<float>(scalar.data(), scalar.dtype()));
}

// Nested brackets, with one innermost row per line. `depth` is the number of brackets already open.
template <class AnyTensor>
std::string contents(const AnyTensor& x, bool abridge, size_t depth) {
  if constexpr (std::same_as<AnyTensor, Tensor>) {
    // Of a large tensor, only the rows and elements that are shown leave the GPU.
    if (x.device().is_cuda() && (!abridge || x.numel() <= kMaxElementsShown)) {
      return contents(to(x, Device::cpu()), abridge, depth);
    }
    if (x.dim() == 0) return element_text(x);
  }
  if constexpr (std::same_as<AnyTensor, NestedTensor>) {
    if (x.depth() == 1) return contents(x.jagged(), abridge, depth);
  }
  const std::string separator = x.dim() == 1 ? ", " : ",\n" + std::string(depth + 1, ' ');
  const int64_t count = x.size(0).value();
  std::string text = "[";
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0) text += separator;
    if (abridge && i == kEdgeItems && count > 2 * kEdgeItems) {
      text += "..." + separator;
      i = count - kEdgeItems;
    }
    text += contents(x[i], abridge, depth + 1);
  }
  return text + "]";
}

// Empty rows take room too, so they count as elements.
bool is_large(const Tensor& x) {
  int64_t count = 1;
  for (const SymInt& size : x.sizes()) count *= std::max<int64_t>(size.value(), 1);
  return count > kMaxElementsShown;
}

bool is_large(const JaggedTensor& x) {
  return is_large(x.lengths()) || x.numel() > kMaxElementsShown ||
         (x.numel() == 0 && is_large(x.values()));
}

std::string device_suffix(Device device) {
  return device.is_cuda() ? " on " + describe(device) : "";
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  if (lacks_data(tensor))
    return stream << tensor.dtype() << tensor.sizes() << device_suffix(tensor.device());
  const TracerScope untraced(nullptr);
  return stream << describe(tensor) << device_suffix(tensor.device())
                << (tensor.dim() > 1 ? "\n" : " ") << contents(tensor, is_large(tensor), 0);
}

std::ostream& operator<<(std::ostream& stream, const JaggedTensor& tensor) {
  if (lacks_data(tensor))
    return stream << tensor.dtype() << tensor.sizes() << device_suffix(tensor.device());
  const TracerScope untraced(nullptr);
  const JaggedTensor x = with_host_lengths(tensor);
  return stream << describe(x) << device_suffix(x.device()) << " with lengths "
                << contents(x.lengths(), x.size(0) > kMaxLengthsShown, 0) << "\n"
                << contents(x, is_large(x), 0);
}

std::ostream& operator<<(std::ostream& stream, const NestedTensor& tensor) {
  stream << tensor.dtype() << tensor.sizes() << device_suffix(tensor.device());
  const Groups groups = groups_of(tensor);
  if (lacks_data(tensor.innermost()) || std::ranges::any_of(groups, lacks_data)) return stream;
  const TracerScope untraced(nullptr);
  const NestedTensor x = nest(groups, with_host_lengths(tensor.innermost()));
  bool abridge = is_large(x.innermost());
  for (const Ragged& group : groups) abridge |= is_large(group.lengths());
  return stream << "\n" << contents(x, abridge, 0);
}

std::ostream& operator<<(std::ostream& stream, const Ragged& ragged) {
  if (lacks_data(ragged)) {
    return stream << "Ragged" << Shape{ragged.batch_size(), ragged.nested_int()}
                  << device_suffix(ragged.device());
  }
  const TracerScope untraced(nullptr);
  const Ragged host = on_host(ragged);
  const bool abridge = host.batch_size() > kMaxLengthsShown;
  stream << "Ragged(" << host.nested_int() << ", lengths " << contents(host.lengths(), abridge, 0);
  if (!host.is_packed()) stream << ", offsets " << contents(host.offsets(), abridge, 0);
  return stream << ")" << device_suffix(ragged.device());
}

}  // namespace jagged

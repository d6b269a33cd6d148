// Rows of a PackedWeight.

#include "jagged/elementwise.h"
#include "jagged/embedding.h"
#include "jagged/sequences.h"
#include "kernels/interface/linear/int8_linear.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/gradient.h"
#include "src/ops/linear/int8_weight.h"

namespace jagged {
namespace {

// Of panels [panels, steps, kPanelWidth, ...], in which a row has a piece at each step.
template <class AnyTensor>
AnyTensor rows_of_panels(const AnyTensor& ids, const Tensor& panels, const SymInt& rows) {
  constexpr int64_t kWidth = kernels::kPanelWidth;
  const SymInt steps = panels.size(1);
  // Looking up this zero checks the ids, for which the padding's rows do not count.
  const Tensor zero = expand(zeros({1, 1}, DType::int64, ids.device()), {rows, 1});
  const AnyTensor row = embedding(ids, zero) + unsqueeze(ids, -1);
  const AnyTensor indices = floor_divide(row, kWidth) * (steps * kWidth) + remainder(row, kWidth) +
                            arange(steps, DType::int64, ids.device()) * kWidth;
  const Tensor pieces = flatten(panels.dim() == 3 ? unsqueeze(panels, 3) : panels, 0, 2);
  return flatten(embedding(indices, pieces), -2);
}

template <class AnyTensor>
AnyTensor packed_rows_at(const AnyTensor& ids, const PackedWeight& table) {
  const auto& [elements, outputs, inputs, scales] = detail::Access::impl(table);
  const bool is_plain = elements.dim() == 2;
  AnyTensor rows = is_plain ? embedding(ids, slice(elements, 0, 0, outputs))
                            : rows_of_panels(ids, elements, outputs);
  if (!scales) return rows;
  const AnyTensor q = is_plain ? rows : to(rows, DType::float32) - kernels::kWeightOffset;
  return std::get<AnyTensor>(
      dequantized_rows(q, embedding(ids, unsqueeze(*scales, 1)), inputs).value());
}

}  // namespace

Tensor embedding(const Tensor& ids, const PackedWeight& table) {
  return packed_rows_at(ids, table);
}

JaggedTensor embedding(const JaggedTensor& ids, const PackedWeight& table) {
  return packed_rows_at(ids, table);
}

}  // namespace jagged

#include <jagged/detail/backward.h>
#include <nanobind/stl/array.h>

#include "bindings.h"

namespace jagged::python {

void bind_maxsim(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "maxsim",
      [](const JaggedTensor& queries, const JaggedTensor& documents) {
        return maxsim(queries, documents);
      },
      "queries"_a, "documents"_a, WithoutGil(),
      "[Q, j, D] and [N, j, D] to f32[Q, N]: the sum over a query's tokens of the largest product "
      "with a token of the document.");
  module.def(
      "maxsim",
      [](const JaggedTensor& queries, const NestedTensor& documents) {
        return maxsim(queries, documents);
      },
      "queries"_a, "documents"_a, WithoutGil(),
      "Each query on its own documents, [Q, j_documents, j_tokens, D], to f32[Q, j_documents].");
  module.def("_maxsim_gradients", &detail::maxsim_gradients, "queries"_a, "documents"_a,
             "groups"_a.none(), "of_scores"_a, "wanted"_a, WithoutGil(),
             "For jagged.torch: maxsim's backward pass alone.");
}

}  // namespace jagged::python

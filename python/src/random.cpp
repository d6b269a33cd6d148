#include "bindings.h"

namespace jagged::python {

void bind_random(nb::module_& m) {
  using namespace nb::literals;
  using Seeds = const IndicesLike&;
  using Starts = const std::optional<IndicesLike>&;
  const auto def_like = [&](const char* name, auto draw, const char* doc) {
    def_for_both<Seeds, Starts, Integer>(
        m, name,
        [=](const auto& x, Seeds seeds, Starts starts, Integer stream) {
          return draw(x, *seeds, RandomOptions{optional_tensor(starts), stream});
        },
        "seeds"_a, nb::kw_only(), "starts"_a = nb::none(), "stream"_a = 0, doc);
  };
  def_like(
      "uniform", [](const auto&... a) { return uniform(a...); },
      "Numbers from 0 up to 1 in x's shape, from a seed for each sequence.");
  def_like(
      "normal", [](const auto&... a) { return normal(a...); },
      "Standard normal numbers in x's shape, from a seed for each sequence.");
  def_for_both<const Real&, Seeds, Starts, Integer>(
      m, "dropout",
      [](const auto& x, const Real& p, Seeds seeds, Starts starts, Integer stream) {
        return dropout(x, *p, *seeds, {optional_tensor(starts), stream});
      },
      "p"_a, "seeds"_a, nb::kw_only(), "starts"_a = nb::none(), "stream"_a = 0,
      "Makes each element 0 with probability p, and divides the others by 1 - p.");
  def_for_both<Seeds, const Real&, std::optional<Integer>, const Real&, Starts, Integer>(
      m, "sample",
      [](const auto& x, Seeds seeds, const Real& temperature, std::optional<Integer> top_k,
         const Real& top_p, Starts starts, Integer stream) {
        return sample(
            x, *seeds,
            {*temperature, optional_integer(top_k), *top_p, optional_tensor(starts), stream});
      },
      "seeds"_a, nb::kw_only(), "temperature"_a = 1.0, "top_k"_a = nb::none(), "top_p"_a = 1.0,
      "starts"_a = nb::none(), "stream"_a = 0,
      "Draws a class from logits [B, ..., classes]; -1 where they give no distribution.");
}

}  // namespace jagged::python

#include "src/compile/backward_pass.h"

#include <algorithm>

#include "jagged/gradients.h"
#include "src/compile/saved_values.h"
#include "src/core/runtime/fail.h"
#include "src/core/symbols/tracer.h"
#include "src/ops/batching/scatter.h"
#include "src/ops/gradient.h"

namespace jagged {
namespace tracing {
namespace {

class CompiledBackwardPass final : public detail::BackwardPass {
 public:
  CompiledBackwardPass(std::shared_ptr<const CachedTrace> trace, const detail::Traceable& call,
                       Values& results)
      : trace_(std::move(trace)),
        runs_at_once_(call.differentiation.value().of_loss),
        zeros_(trace_->boundary.cotangents.size()) {
    saved_ = SavedValues::keep({results.begin() + std::ssize(zeros_), results.end()},
                               runs_at_once_ ? Values() : call.leaves);
    results.resize(zeros_.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (trace_->boundary.cotangents[i] != kNone) zeros_[i] = zeros_as(Array(results[i])).value();
    }
  }

  Values run(const Values& cotangents) const override {
    if (is_tracing()) {
      throw TraceError("this pullback was made outside the traced function; call vjp inside it");
    }
    if (!runs_at_once_) check_unchanged();
    Values arguments = saved_->get();
    for (size_t i = 0; i < zeros_.size(); ++i) {
      if (zeros_[i].index() != 0) arguments.push_back(as_traced(i, cotangents[i]));
    }
    // The forward trace has checked every guard that another trace could pass.
    Values found = trace_->backward->run(arguments).value();
    Values gradients;
    auto next = found.begin();
    for (const bool has : trace_->boundary.has_gradient) {
      gradients.push_back(has ? std::move(*next++) : Value());
    }
    return gradients;
  }

  Values saved() const override { return saved_->get(); }

 private:
  void check_unchanged() const {
    constexpr std::string_view kProblem =
        "has been written to since vjp; call the pullback first, or give vjp a clone";
    if (saved_->have_changed()) fail("pullback", "an argument that it needs {}", kProblem);
    trace_->captures->poll_versions();
    if (trace_->captures->was_written())
      fail("pullback", "a tensor that the function captured {}", kProblem);
  }

  Value as_traced(size_t index, const Value& cotangent) const {
    if (cotangent.index() == 0) return zeros_[index];
    check_own_trace(cotangent);
    if (lacks_data(cotangent))
      fail("pullback", "the cotangent of result {} is only a shape", index);
    const Array like(zeros_[index]);
    check_cotangent(index, cotangent, like);
    const JaggedTensor* batch = like.batch();
    if (batch == nullptr) return cotangent;
    return JaggedTensor(packed_rows(Array(cotangent), like), batch->ragged(), batch->ragged_dim());
  }

  std::shared_ptr<const CachedTrace> trace_;
  bool runs_at_once_;
  std::shared_ptr<SavedValues> saved_;
  // Of the type of each result that takes a cotangent. They keep no result alive.
  Values zeros_;
};

}  // namespace

std::shared_ptr<const detail::BackwardPass> keep_backward_pass(
    std::shared_ptr<const CachedTrace> trace, const detail::Traceable& call, Values& results) {
  return std::make_shared<CompiledBackwardPass>(std::move(trace), call, results);
}

}  // namespace tracing

Value detail::in_place_of_gradient(const Value& leaf) {
  return has_elements(leaf) ? zeros_as(Array(leaf)).value() : leaf;
}

void detail::check_same_structure(const std::string& of_cotangent, const std::string& of_result) {
  if (of_cotangent != of_result) {
    fail("pullback", "the cotangent is {}, but the result was {}", of_cotangent, of_result);
  }
}

void detail::check_same_groups(const std::vector<Ragged>& of_cotangent,
                               const std::vector<Ragged>& of_result) {
  const Checks checks("pullback");
  if (!std::ranges::equal(of_cotangent, of_result, {}, &Ragged::nested_int, &Ragged::nested_int)) {
    fail("pullback", "a nested cotangent must have its result's lengths on every level");
  }
}

}  // namespace jagged

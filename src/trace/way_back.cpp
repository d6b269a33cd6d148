#include "src/trace/way_back.h"

#include "jagged/gradients.h"
#include "src/core/fail.h"
#include "src/ops/gradient.h"

namespace jagged {
namespace tracing {
namespace {

class CompiledWayBack final : public detail::WayBack {
 public:
  CompiledWayBack(std::shared_ptr<const CachedTrace> trace, Values& results)
      : trace_(std::move(trace)), zeros_(trace_->turn.cotangents.size()) {
    saved_.assign(results.begin() + std::ssize(zeros_), results.end());
    results.resize(zeros_.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (trace_->turn.cotangents[i] != kNone) zeros_[i] = zeros_as(Array(results[i])).value();
    }
  }

  Values run(const Values& cotangents) const override {
    if (is_tracing()) {
      throw TraceError("this pullback was made outside the traced function; call vjp inside it");
    }
    Values arguments = saved_;
    for (size_t i = 0; i < zeros_.size(); ++i) {
      if (zeros_[i].index() != 0) arguments.push_back(as_traced(i, cotangents[i]));
    }
    // The forward trace has checked every guard that another trace could pass.
    Values found = trace_->backward->run(arguments).value();
    Values gradients;
    auto next = found.begin();
    for (const bool has : trace_->turn.has_gradient) {
      gradients.push_back(has ? std::move(*next++) : Value());
    }
    return gradients;
  }

  Values saved() const override { return saved_; }

 private:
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
  Values saved_;
  // Of the type of each result that takes a cotangent. They keep no result alive.
  Values zeros_;
};

}  // namespace

std::shared_ptr<const detail::WayBack> keep_way_back(std::shared_ptr<const CachedTrace> trace,
                                                     Values& results) {
  return std::make_shared<CompiledWayBack>(std::move(trace), results);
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

}  // namespace jagged

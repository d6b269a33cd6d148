#include "src/io/onnx/interpreter.h"

#include <algorithm>

#include "jagged/copy.h"
#include "jagged/elementwise.h"
#include "jagged/embedding.h"
#include "jagged/factories.h"
#include "jagged/sequences.h"
#include "jagged/views.h"
#include "src/core/symbols/tracer.h"
#include "src/io/onnx/operator.h"
#include "src/io/onnx/problems.h"

namespace jagged::onnx {
namespace {

using Inputs = std::vector<std::optional<Datum>>;

// Its elements' indices in `all`, to which it adds them.
Tensor indices_of(const Datum& x, Shape& all) {
  const auto first = std::ssize(all);
  std::ranges::copy(x.entries().value(), std::back_inserter(all));
  const TracerScope untraced(nullptr);
  return view(arange(first, std::ssize(all), 1, DType::int64, Device::cpu()), x.sizes());
}

class Evaluation {
 public:
  Evaluation(const Step& step, const Inputs& inputs, const Target& target)
      : step_(step), op_(*find_operator(step.op)), inputs_(inputs), target_(target) {}

  // While tracing if it can be, since a shape may follow from it.
  Data result() const {
    std::optional<Data> known;
    const auto is_known = [](const auto& x) {
      return !x || x->is_small_constant() || x->holds_sizes();
    };
    const auto holds_sizes = [](const auto& x) { return x && x->holds_sizes(); };
    if (std::ranges::all_of(inputs_, is_known)) {
      known = std::ranges::none_of(inputs_, holds_sizes) ? folded(inputs_)
              : op_.moves != Operator::Moves::none       ? moved_sizes()
                                                         : computed_sizes();
    }
    return known ? std::move(*known) : op_.run({step_, inputs_, target_, false});
  }

 private:
  std::optional<Data> folded(const Inputs& inputs) const try {
    // More operands could broadcast to any size.
    constexpr size_t kMaxOperands = 3;
    if (inputs.size() > kMaxOperands && op_.moves == Operator::Moves::none) return std::nullopt;
    const TracerScope untraced(nullptr);
    Data results;
    for (const Datum& x : op_.run({step_, inputs, target_, true}))
      results.push_back(Datum::constant(x.on(Device::cpu())));
    return results;
  } catch (const NodeCall::TooLarge&) {
    return std::nullopt;
  }

  // The operator itself moves the sizes' indices.
  std::optional<Data> moved_sizes() const {
    Inputs indices = inputs_;
    Shape all;
    for (size_t i = 0; i < indices.size(); ++i) {
      if (!indices[i]) continue;
      const bool is_moved = i == 0 || op_.moves == Operator::Moves::all;
      if (is_moved ? !indices[i]->entries() : indices[i]->holds_sizes()) return std::nullopt;
      if (is_moved) indices[i] = Datum::constant(indices_of(*indices[i], all));
    }
    std::optional<Data> results = folded(indices);
    if (!results) return std::nullopt;
    for (Datum& x : *results) {
      std::optional<Shape> entries = x.entries();
      if (!entries) return std::nullopt;
      for (SymInt& entry : *entries) entry = all.at(entry.value());
      x = Datum::of_sizes(std::move(*entries), x.sizes(), inputs_[0].value().dtype());
    }
    return results;
  }

  std::optional<Data> computed_sizes() const {
    const auto is_integer = [](const auto& x) { return x && !is_floating_point(x->dtype()); };
    if (op_.on_sizes == nullptr || !std::ranges::all_of(inputs_, is_integer)) return std::nullopt;
    Shape all;
    std::vector<Tensor> indices;
    for (const auto& x : inputs_) indices.push_back(indices_of(x.value(), all));
    Shape sizes;
    std::vector<Shape> operands;
    {
      const TracerScope untraced(nullptr);
      for (const Tensor& x : indices) {
        sizes = (shape_only(sizes, DType::int64, Device::cpu()) + x).sizes();
        if (!Datum::is_small(sizes)) return std::nullopt;
      }
      operands.resize(product(sizes).value());
      for (const Tensor& x : indices) {
        const std::vector<int64_t> own = expand(x, sizes).to_vector<int64_t>();
        for (size_t i = 0; i < own.size(); ++i) operands[i].push_back(all[own[i]]);
      }
    }
    Shape entries;
    for (const Shape& some : operands) {
      const std::optional<SymInt> entry = op_.on_sizes(some);
      if (!entry) return std::nullopt;
      entries.push_back(*entry);
    }
    const DType dtype = op_.gives_bool ? DType::boolean : inputs_.back().value().dtype();
    return Data{Datum::of_sizes(std::move(entries), sizes, dtype)};
  }

  const Step& step_;
  const Operator& op_;
  const Inputs& inputs_;
  const Target& target_;
};

Data project(const NodeCall& call) {
  const Projection& own = *call.step.projection;
  const Tensor x = call.tensor(0);
  if (call.step.op == "Gather") {
    return {to(embedding(from_start(x, own.weight.sizes()[0]), own.weight), own.dtype)};
  }
  const Tensor all =
      linear(is_floating_point(x.dtype()) ? to(x, own.dtype) : x, own.weight, own.bias);
  if (own.widths.size() == 1) return {all};
  const std::vector<Tensor> parts = split_with_sizes(all, own.widths, -1);
  return {parts.begin(), parts.end()};
}

class Interpreter {
 public:
  Interpreter(const FlatModel& model, const Target& target)
      : target_(target), values_(model.values) {}

  void set(ValueId id, const Datum& x) { values_[id] = x; }
  const Problems& problems() const { return problems_; }

  // Nothing after a problem.
  std::optional<Data> run(const Block& block) {
    for (const Step& step : block.steps) {
      const KnownSource source(step.name);
      try {
        run_step(step);
      } catch (const OutOfMemory&) {
        throw;
      } catch (const Error& error) {
        problems_.add(step, error.what());
      } catch (const std::out_of_range&) {
        problems_.add(step, "an input or an attribute has too few entries");
      }
    }
    Data results;
    for (const ValueId id : block.results) {
      if (!values_[id]) return std::nullopt;
      results.push_back(*values_[id]);
    }
    return results;
  }

 private:
  void run_step(const Step& step) {
    Inputs inputs;
    for (const ValueId id : step.inputs) {
      // What it depends on has failed.
      if (id != kAbsentValue && !values_[id]) return;
      inputs.push_back(id != kAbsentValue ? values_[id] : std::nullopt);
    }
    const NodeCall call(step, inputs, target_, false);
    const std::optional<Data> results = step.projection ? project(call)
                                        : step.branches.empty()
                                            ? Evaluation(step, inputs, target_).result()
                                            : run(step.branches[call.entry(0) != 0 ? 0 : 1]);
    for (size_t i = 0; results && i < step.outputs.size(); ++i) {
      if (call.wants(i)) values_[step.outputs[i]] = results->at(i);
    }
  }

  const Target& target_;
  Inputs values_;
  Problems problems_;
};

}  // namespace

std::vector<Tensor> interpret(const FlatModel& model, const std::map<ValueId, Datum>& constants,
                              const Target& target, const std::vector<Tensor>& inputs) {
  Interpreter interpreter(model, target);
  for (const auto& [id, constant] : constants) interpreter.set(id, constant);
  for (ValueId id = 0; id < std::ssize(inputs); ++id) interpreter.set(id, inputs[id]);
  const std::optional<Data> results = interpreter.run(model.body);
  if (!interpreter.problems().empty()) {
    throw InvalidArgument("the model cannot run:" + interpreter.problems().text());
  }
  std::vector<Tensor> outputs;
  for (const Datum& x : results.value()) outputs.push_back(x.on(target.device));
  return outputs;
}

}  // namespace jagged::onnx

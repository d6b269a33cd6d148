#include "src/io/onnx/weights.h"

#include <algorithm>
#include <set>

#include "jagged/batching.h"
#include "jagged/copy.h"
#include "jagged/factories.h"
#include "jagged/views.h"
#include "kernels/interface/linear/int8_linear.h"
#include "src/core/tensor/tensor_impl.h"

namespace jagged::onnx {
namespace {

// Smaller matrices would be mostly padding in int8, and smaller tables would save little.
constexpr int64_t kMinInt8Side = 32;
constexpr int64_t kMinInt8TableRows = 1024;

// x * weight + bias, as one or two steps have it.
struct Product {
  ValueId weight = kAbsentValue;
  // Then it is stored [N, K].
  bool is_transposed = false;
  ValueId bias = kAbsentValue;

  friend auto operator<=>(const Product&, const Product&) = default;
};

class WeightLoader {
 public:
  WeightLoader(ModelFile& file, FlatModel& model, const Target& target)
      : file_(file), model_(model), target_(target), uses_(count_uses(model)) {
    for (Step& step : model.body.steps) {
      if (step.outputs.size() == 1 && !step.inputs.empty()) producers_[step.outputs[0]] = &step;
    }
  }

  std::map<ValueId, Datum> load() && {
    if (target_.weights == WeightFormat::int8) quantize_tables();
    join_products();
    std::map<ValueId, Datum> constants;
    for (const auto& [id, stored] : model_.stored) {
      if (uses_[id] == 0) continue;
      const Tensor x = read(id);
      read_.erase(id);
      const Tensor own = named_like(to(x, target_.for_constant(x)), x);
      constants.emplace(
          id, Datum::constant(Datum::is_small(own.sizes()) ? own : to(own, target_.device)));
    }
    model_.stored.clear();
    return constants;
  }

 private:
  const TensorProto* stored_floats(ValueId id, size_t rank) const {
    const auto found = model_.stored.find(id);
    if (found == model_.stored.end() || found->second->dims.size() != rank) return nullptr;
    const std::optional<DType> dtype = dtype_of_element(found->second->type);
    return dtype && is_floating_point(*dtype) ? found->second.get() : nullptr;
  }

  int64_t size_of(const Product& product, bool of_outputs) const {
    return model_.stored.at(product.weight)->dims[product.is_transposed == of_outputs ? 0 : 1];
  }

  bool is_bias_for(ValueId id, const Product& product) const {
    const TensorProto* bias = stored_floats(id, 1);
    return bias != nullptr && bias->dims[0] == size_of(product, true);
  }

  // A head that is tied to a table reads it through a Transpose of its own.
  Step* transpose_for(ValueId id) const {
    const auto found = producers_.find(id);
    if (found == producers_.end() || found->second->op != "Transpose" || uses_[id] != 1)
      return nullptr;
    const Attributes& attributes = found->second->attributes;
    const auto order = attributes.find("perm");
    return order == attributes.end() || order->second->integers == std::vector<int64_t>{1, 0}
               ? found->second
               : nullptr;
  }

  // Not positions, whose tables may hold angles or masks, which must stay exact.
  bool are_ids_from_outside(ValueId id) const {
    constexpr std::string_view kMoves[] = {"Cast",  "Expand",  "Flatten",   "Reshape",
                                           "Slice", "Squeeze", "Transpose", "Unsqueeze"};
    for (auto found = producers_.find(id); found != producers_.end(); found = producers_.find(id)) {
      if (std::ranges::count(kMoves, found->second->op) == 0) return false;
      id = found->second->inputs[0];
    }
    return id != kAbsentValue && id < std::ssize(model_.inputs) &&
           model_.inputs[id].name.find("pos") == std::string::npos;
  }

  // Whether the rows serve as angles or masks before they meet a weight.
  bool must_stay_exact(const Step& lookup) const {
    constexpr std::string_view kEnds[] = {"Conv", "Einsum", "Gemm", "MatMul", "Shape"};
    std::set<ValueId> reached(lookup.outputs.begin(), lookup.outputs.end());
    for (const Step& step : model_.body.steps) {
      const bool reads = std::ranges::any_of(
          step.inputs, [&](ValueId x) { return x != kAbsentValue && reached.contains(x); });
      if (!reads || std::ranges::count(kEnds, step.op) > 0) continue;
      if (step.op == "Sin" || step.op == "Cos" || step.op == "Softmax") return true;
      reached.insert(step.outputs.begin(), step.outputs.end());
    }
    return false;
  }

  std::optional<Product> as_product(const Step& step) const {
    const bool is_gemm = step.op == "Gemm";
    if ((!is_gemm && step.op != "MatMul") || step.inputs.size() < 2 || step.outputs.size() != 1) {
      return std::nullopt;
    }
    const Step* transposing = transpose_for(step.inputs[1]);
    Product product{transposing != nullptr ? transposing->inputs[0] : step.inputs[1],
                    transposing != nullptr};
    if (stored_floats(product.weight, 2) == nullptr) return std::nullopt;
    for (const auto& [key, x] : step.attributes) {
      if (key == "transB") {
        product.is_transposed ^= x->integer != 0;
      } else if (key == "transA" ? x->integer != 0 : x->real != 1) {
        return std::nullopt;
      }
    }
    // An outer product, as of positions and frequencies, must keep its precision.
    if (size_of(product, false) <= 1) return std::nullopt;
    if (is_gemm && step.inputs.size() > 2) product.bias = step.inputs[2];
    return product.bias == kAbsentValue || is_bias_for(product.bias, product)
               ? std::optional(product)
               : std::nullopt;
  }

  void join_products() {
    std::vector<Step>& steps = model_.body.steps;
    std::map<ValueId, Step*> sums;
    for (Step& step : steps) {
      if (step.op != "Add" || step.inputs.size() != 2 || step.outputs.size() != 1) continue;
      for (const ValueId id : step.inputs) sums[id] = &step;
    }
    // By their input, its features and the weights' type: the first step, and the products.
    std::map<std::tuple<ValueId, int64_t, int64_t>, std::pair<Step*, std::vector<Product>>> groups;
    std::vector<decltype(groups)::mapped_type*> in_order;
    for (Step& step : steps) {
      std::optional<Product> product = as_product(step);
      if (!product) continue;
      if (Step* transposing = transpose_for(step.inputs[1])) transposing->outputs.clear();
      ValueId result = step.outputs[0];
      if (Step* sum =
              uses_[result] == 1 && product->bias == kAbsentValue ? sums[result] : nullptr) {
        const ValueId other = sum->inputs[sum->inputs[0] == result ? 1 : 0];
        if (is_bias_for(other, *product)) {
          product->bias = other;
          result = std::exchange(sum->outputs, {}).front();
        }
      }
      step.outputs.clear();
      auto& group = groups[{step.inputs[0], size_of(*product, false),
                            model_.stored.at(product->weight)->type}];
      if (group.first == nullptr) in_order.push_back(&(group = {&step, {}}));
      group.first->outputs.push_back(result);
      group.second.push_back(*product);
    }
    for (const auto* group : in_order) {
      group->first->inputs.resize(1);
      group->first->projection = projection_of(group->second);
    }
    std::erase_if(steps, [](const Step& step) { return step.outputs.empty(); });
  }

  void quantize_tables() {
    for (Step& step : model_.body.steps) {
      if (step.op != "Gather" || step.inputs.size() != 2) continue;
      const ValueId id = step.inputs[0];
      const TensorProto* table = stored_floats(id, 2);
      const auto axis = step.attributes.find("axis");
      if (table == nullptr || table->dims[0] < kMinInt8TableRows || table->dims[1] < kMinInt8Side ||
          !are_ids_from_outside(step.inputs[1]) || must_stay_exact(step) ||
          (axis != step.attributes.end() && axis->second->integer != 0)) {
        continue;
      }
      step.projection = projection_of({{.weight = id, .is_transposed = true}});
      step.inputs.erase(step.inputs.begin());
    }
  }

  // Layers that share weights share one.
  std::shared_ptr<const Projection> projection_of(const std::vector<Product>& products) {
    std::shared_ptr<const Projection>& known = projections_[products];
    if (!known) known = std::make_shared<Projection>(joined(products));
    for (const Product& product : products) {
      for (const ValueId id : {product.weight, product.bias}) {
        if (id != kAbsentValue && --uses_[id] == 0) read_.erase(id);
      }
    }
    return known;
  }

  Projection joined(const std::vector<Product>& products) {
    std::vector<Tensor> weights;
    std::vector<Tensor> biases;
    Shape widths;
    for (const Product& product : products) {
      const Tensor weight = read(product.weight);
      weights.push_back(product.is_transposed ? transpose(weight, 0, 1) : weight);
      widths.push_back(weights.back().size(1));
      biases.push_back(product.bias != kAbsentValue
                           ? read(product.bias)
                           : zeros({widths.back()}, weight.dtype(), Device::cpu()));
    }
    const Tensor first = read(products[0].weight);
    const DType dtype = target_.dtype.value_or(first.dtype());
    const Tensor all = weights.size() == 1 ? weights[0] : cat(weights, 1);
    const bool is_int8 = target_.weights == WeightFormat::int8 && all.size(0) >= kMinInt8Side &&
                         all.size(1) >= kMinInt8Side && all.size(0) <= kernels::kMaxInt8Inputs;
    const Tensor rows =
        named_like(transpose(to(is_int8 ? all : to(all, dtype), target_.device), 0, 1), first);
    const bool has_bias =
        std::ranges::any_of(products, [](const Product& x) { return x.bias != kAbsentValue; });
    return {.weight = is_int8 ? quantize_weight(rows) : pack_weight(rows),
            .dtype = dtype,
            .bias = has_bias ? std::optional(to(cat(biases), target_.device)) : std::nullopt,
            .widths = widths};
  }

  Tensor read(ValueId id) {
    if (!read_.contains(id)) read_.emplace(id, file_.read(*model_.stored.at(id)));
    return read_.at(id);
  }

  ModelFile& file_;
  FlatModel& model_;
  const Target& target_;
  std::vector<int> uses_;
  std::map<ValueId, Step*> producers_;
  // Until its last use.
  std::map<ValueId, Tensor> read_;
  std::map<std::vector<Product>, std::shared_ptr<const Projection>> projections_;
};

}  // namespace

std::map<ValueId, Datum> load_weights(ModelFile& file, FlatModel& model, const Target& target) {
  return WeightLoader(file, model, target).load();
}

}  // namespace jagged::onnx

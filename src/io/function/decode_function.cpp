#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "jagged/copy.h"
#include "src/core/tensor/access.h"
#include "src/io/function/format.h"
#include "src/io/function/weight_packing.h"
#include "src/ir/verify.h"
#include "src/ops/operation_impl.h"
#include "src/ops/table.h"

namespace jagged::io {
namespace {

using nlohmann::json;
using tracing::Listing;

constexpr int kMaxNestedLoops = 16;

// Those that a file may hold. A Choice does not own its name, so it takes one of these.
constexpr Choice kChoices[] = {{0, "bottom_right"}, {1, "top_left"}, {2, "after_keys"}, {0, "none"},
                               {1, "relu"},         {2, "gelu"},     {3, "gelu_tanh"},  {4, "silu"},
                               {0, "sum"},          {1, "mean"},     {2, "max"}};

class FunctionDecoder {
 public:
  FunctionDecoder(const FileAccess& access, std::vector<Tensor> tensors,
                  const LoadFunctionOptions& options, bool lacks_moves)
      : access_(access),
        tensors_(std::move(tensors)),
        options_(options),
        lacks_moves_(lacks_moves) {}

  Listing decode(const json& encoded) {
    if (++depth_ > kMaxNestedLoops) reject("its loops are nested too deeply");
    Listing listing{.slots = encoded.at("slots")};
    size_t defined = encoded.at("arguments").size() + encoded.at("constants").size();
    for (const json& step : encoded.at("steps")) defined += step.at("results").size();
    if (listing.slots < 0 || std::cmp_greater(listing.slots, defined)) reject("it has spare slots");
    if (lacks_moves_ && options_.device.is_cuda()) listing.moved_to = options_.device;
    listing.arguments = indices(encoded.at("arguments"), listing.slots);
    for (const json& x : encoded.at("constants")) {
      listing.constants[index(x.at("slot"), listing.slots)] = decode_constant(x);
    }
    for (const json& x : encoded.at("sizes")) listing.sizes.push_back(decode_size(x, listing));
    for (const json& x : encoded.at("steps")) listing.steps.push_back(decode_step(x, listing));
    for (const json& x : encoded.at("conditions")) {
      const auto [a, b] = two_sizes(x, listing);
      listing.conditions.push_back({a, named<Relation>(x.at("relation"), kRelationNames), b,
                                    x.at("after"), x.at("check"), x.at("text")});
    }
    listing.results = decode_operands(encoded.at("results"), listing);
    pack_listed_weights(listing);
    --depth_;
    return listing;
  }

  Choice decode_choice(int64_t index, const std::string& name) const {
    const auto* known = std::ranges::find(kChoices, name, &Choice::name);
    if (known == std::end(kChoices) || known->index != index)
      reject("an option has an unknown value");
    return *known;
  }

  [[noreturn]] void reject(const std::string& problem) const {
    access_.fail("its graph is not valid: {}", problem);
  }

 private:
  int index(const json& x, size_t count) const {
    const int64_t value = x;
    if (value < 0 || std::cmp_greater_equal(value, count))
      reject(fmt::format("{} names nothing", value));
    return static_cast<int>(value);
  }

  std::vector<int> indices(const json& list, size_t count) const {
    std::vector<int> all;
    for (const json& x : list) all.push_back(index(x, count));
    return all;
  }

  std::pair<int, int> two_sizes(const json& x, const Listing& listing) const {
    return {index(x.at("of").at(0), listing.sizes.size()),
            index(x.at("of").at(1), listing.sizes.size())};
  }

  template <class Enum>
  Enum named(const std::string& name, std::span<const std::string_view> names) const {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) reject(quote(name) + " is unknown");
    return static_cast<Enum>(found - names.begin());
  }

  double decode_double(const std::string& text) const {
    double x = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, x).ptr != end) reject(quote(text) + " is no number");
    return x;
  }

  Tensor take_tensor(const json& number) {
    return std::move(tensors_[index(number, tensors_.size())]);
  }

  Value decode_constant(const json& x) {
    if (!x.contains("tensor")) {
      return Ragged::from_offsets(take_tensor(x.at("offsets")), take_tensor(x.at("lengths")));
    }
    return to(take_tensor(x.at("tensor")), x.at("host") ? Device::cpu() : options_.device);
  }

  Listing::Size decode_size(const json& x, const Listing& listing) const {
    Listing::Size size{{named<Expression::Kind>(x.at("kind"), kExpressionNames)}};
    if (size.expression.kind == Expression::Kind::symbol) {
      size.symbol = {.measure = named<Measure>(x.at("measure"), kMeasureNames),
                     .variable = index(x.at("slot"), listing.slots),
                     .other = x.at("other"),
                     .origin = x.at("text"),
                     .budget = x.at("budget")};
      if (size.symbol.measure == Measure::same_lengths) index(x.at("other"), listing.slots);
    } else if (size.expression.kind == Expression::Kind::sum) {
      for (const json& term : x.at("terms")) {
        size.expression.terms.push_back({indices(term.at(1), listing.sizes.size()), term.at(0)});
      }
    } else {
      std::tie(size.expression.a, size.expression.b) = two_sizes(x, listing);
    }
    return size;
  }

  std::vector<Listing::Operand> decode_operands(const json& list, const Listing& listing) const {
    using Kind = Listing::Operand::Kind;
    std::vector<Listing::Operand> operands;
    for (const json& x : list) {
      operands.push_back(
          x.is_null()     ? Listing::Operand()
          : x.is_object() ? Listing::Operand{Kind::size, index(x.at("size"), listing.sizes.size())}
                          : Listing::Operand{Kind::slot, index(x, listing.slots)});
    }
    return operands;
  }

  const std::shared_ptr<const Operation::Impl>& users_operation(const std::string& name) const {
    for (const Operation& operation : options_.operations) {
      const auto& impl = detail::Access::shared(operation);
      if (impl->definition.name == name) return impl;
    }
    access_.fail("it calls your operation {}; pass that in `operations`", quote(name));
  }

  Listing::Step decode_step(const json& x, const Listing& listing) {
    const std::string name = x.at("op");
    const Op* op = name.ends_with(".user") ? users_operation(name.substr(0, name.find('.')))->op
                                           : find_op(name);
    if (op == nullptr) {
      access_.fail("it calls {}, which this library lacks; update it", quote(name));
    }
    Listing::Step step{.op = op,
                       .inputs = decode_operands(x.at("inputs"), listing),
                       .results = indices(x.at("results"), listing.slots),
                       .writes = x.at("writes"),
                       .source = x.at("source")};
    const json& attributes = x.at("attributes");
    for (const Parameter& declared : op->attributes.all()) {
      const auto found = attributes.find(declared.name);
      if (found != attributes.end())
        step.attributes.push_back({declared.name, decode_attribute(*found)});
    }
    if (const std::string problem = tracing::problem_with_attributes(*op, step.attributes);
        !problem.empty()) {
      reject(fmt::format("{} {}", name, problem));
    }
    if (step.attributes.size() != attributes.size() || step.writes > step.results.size()) {
      reject(name + " has an attribute or a result too many");
    }
    return step;
  }

  Attribute::Data decode_attribute(const json& tagged) {
    if (!tagged.is_object() || tagged.size() != 1) reject("an attribute lacks its type");
    const std::string tag = tagged.begin().key();
    const json& x = tagged.front();
    if (tag == "bool") return x.get<bool>();
    if (tag == "integer") return x.get<int64_t>();
    if (tag == "float") return x.is_null() ? std::nullopt : std::optional(decode_double(x));
    if (tag == "device") return x == "own" ? options_.device : Device::cpu();
    if (tag == "number") return x.is_string() ? Scalar(decode_double(x)) : Scalar(x.get<int64_t>());
    if (tag == "integers") return x.get<std::vector<int64_t>>();
    if (tag == "choice") return decode_choice(x.at(0), x.at(1));
    if (tag == "text") return x.get<std::string>();
    if (tag == "body") return std::make_shared<const Listing>(decode(x));
    if (tag == "operation") {
      const auto& impl = users_operation(x);
      return UsersDefinition(impl, &impl->definition);
    }
    for (const detail::DTypeTraits& traits : detail::kDTypes) {
      if (tag == "dtype" && x == traits.name) return traits.dtype;
    }
    reject("an attribute has an unknown type or dtype");
  }

  const FileAccess& access_;
  std::vector<Tensor> tensors_;
  const LoadFunctionOptions& options_;
  const bool lacks_moves_;
  int depth_ = 0;
};

}  // namespace

Exported decode_function(const FileAccess& access, std::string_view text,
                         std::vector<Tensor> tensors, const LoadFunctionOptions& options) try {
  const json all = json::parse(text);
  FunctionDecoder decoder(access, std::move(tensors), options, all.at("recorded_on") == "cpu");
  Exported function{.outputs = all.at("outputs"),
                    .listing = decoder.decode(all.at("body")),
                    .device = options.device};
  for (const json& input : all.at("inputs")) {
    function.inputs.push_back({input.at("name"), input.at("type"), input.at("gpu_lengths")});
  }
  if (function.inputs.size() != function.listing.arguments.size())
    decoder.reject("an input has no slot");
  return function;
} catch (const json::exception& error) {
  access.fail("its graph is not valid: {}", quote(error.what()));
}

}  // namespace jagged::io

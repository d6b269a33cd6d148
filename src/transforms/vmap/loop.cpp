// The loop over sequences. Its inputs are their number, the body's arguments, and for each result
// its Ragged, if it has one, and its features' sizes. The body gets one sequence of each mapped
// argument: of a Ragged, its length.

#include "jagged/copy.h"
#include "jagged/detail/mapping.h"
#include "jagged/reductions.h"
#include "jagged/sequences.h"
#include "jagged/views.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/watch.h"
#include "src/ops/gradient.h"
#include "src/ops/nested/levels.h"
#include "src/ops/table.h"
#include "src/transforms/gradients/differentiate.h"
#include "src/transforms/listing/listing.h"

namespace jagged {
namespace {

const tracing::Listing& body_of(const Call& call) { return *call.attribute<LoopBody>("body"); }

Values arguments_of(const Call& call) {
  const auto arguments = call.inputs.subspan(1, body_of(call).arguments.size());
  return {arguments.begin(), arguments.end()};
}

bool is_mapped_argument(const Call& call, size_t argument) {
  return call.attribute<Dims>("mapped").at(argument) != 0;
}

// The attribute has each result's dtype, and its number of features.
Types loop_types(const Call& call) {
  const Dims& listed = call.attribute<Dims>("types");
  Types types;
  size_t next = 1 + body_of(call).arguments.size();
  for (size_t i = 0; i < listed.size(); i += 2) {
    const size_t lengths = next++;
    Shape sizes = {call.has(lengths) ? call.ragged(lengths).num_tokens() : call.size(0)};
    while (std::ssize(sizes) <= listed[i + 1]) sizes.push_back(call.size(next++));
    const TensorType values = {static_cast<DType>(listed[i]), std::move(sizes)};
    types.push_back(call.has(lengths) ? Type(JaggedType{values, call.ragged(lengths).packed()})
                                      : values);
  }
  return types;
}

Value sequence_of(const Value& x, int64_t index) {
  if (const auto* ragged = std::get_if<Ragged>(&x)) return SymInt(host_lengths(*ragged).at(index));
  return Array(x).visit([&](const auto& own) { return own[index]; }).value();
}

void launch_loop(const Call& call, const Values& results, Context::Impl& context) {
  const UsersKernelScope scope;
  for (int64_t sequence = 0; sequence < call.size(0).value(); ++sequence) {
    Values arguments = arguments_of(call);
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (is_mapped_argument(call, i)) arguments[i] = sequence_of(arguments[i], sequence);
    }
    try {
      const Values own = tracing::run_listing(body_of(call), arguments);
      for (size_t i = 0; i < results.size(); ++i) {
        copy_(std::get<Tensor>(sequence_of(results[i], sequence)),
              to(std::get<Tensor>(own.at(i)), context.device));
      }
    } catch (InvalidArgument& error) {
      error = InvalidArgument(fmt::format("{}, in sequence {}", error.what(), sequence));
      throw;
    }
  }
}

class ListedBody final : public detail::Traceable {
 public:
  explicit ListedBody(const tracing::Listing& body) : body_(body) {}

  std::vector<std::string> names() const override { return {}; }
  detail::Returned call(Values symbolic) const override {
    return {.leaves = tracing::run_listing(body_, symbolic), .output_tree = {}};
  }

 private:
  const tracing::Listing& body_;
};

// It is the mapped backward pass of the body.
void loop_gradient(Backward& backward) {
  const Call& call = backward.call;
  const Values arguments = arguments_of(call);
  Values batches;
  std::vector<bool> wanted;
  for (size_t i = 0; i < arguments.size(); ++i) {
    wanted.push_back(backward.wants(i + 1));
    if (!is_mapped_argument(call, i)) continue;
    const auto* ragged = std::get_if<Ragged>(&arguments[i]);
    batches.push_back(ragged != nullptr ? Value(position_ids(*ragged)) : arguments[i]);
  }
  for (size_t i = 0; i < backward.results.size(); ++i) {
    if (backward.has_cotangent(i)) batches.push_back(backward.cotangent(i).value());
  }
  const auto of_one = [&](const Values& own) {
    auto next = own.begin();
    ListedBody body(body_of(call));
    body.leaves = arguments;
    body.differentiation = {.wanted = wanted};
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!is_mapped_argument(call, i)) continue;
      const auto& x = std::get<Tensor>(*next++);
      body.leaves[i] = std::holds_alternative<Ragged>(arguments[i]) ? Value(x.size(0)) : x;
    }
    Values cotangents(backward.results.size());
    for (size_t i = 0; i < cotangents.size(); ++i) {
      if (backward.has_cotangent(i)) cotangents[i] = *next++;
    }
    Values gradients = tracing::differentiate_in_trace(body).backward_pass->run(cotangents);
    std::erase_if(gradients, [](const Value& x) { return x.index() == 0; });
    return gradients;
  };
  const std::vector<detail::MappedResult> gradients = detail::map_sequences(batches, of_one);
  auto next = gradients.begin();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!wanted[i]) continue;
    const detail::MappedResult& found = *next++;
    const auto* batch = std::get_if<JaggedTensor>(&arguments[i]);
    const auto* rows = std::get_if<Tensor>(&found);
    if (batch != nullptr) {
      const Tensor values =
          rows != nullptr ? flatten(*rows, 0, 1) : exact_values(std::get<JaggedTensor>(found));
      backward.give(i + 1, JaggedTensor(values, batch->ragged().packed()));
    } else {
      backward.give(i + 1, is_mapped_argument(call, i) ? *rows : sum(*rows, 0));
    }
  }
}

}  // namespace

constexpr Op kLoop = {
    .name = "vmap.loop",
    .inputs = {in::size("sequences"),
               in::any_of<Tensor, JaggedTensor, Ragged, SymInt>("inputs").optional().repeated()},
    .attributes = {attr<std::string>("reason"), attr<LoopBody>("body"), attr<Dims>("mapped"),
                   attr<Dims>("types"), attr<Device>("device")},
    .effects = Effects::reads_state,
    .shape_rule = loop_types,
    .launch = launch_loop,
    .gradient = loop_gradient,
};

}  // namespace jagged

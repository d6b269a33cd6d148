// The function is traced for one sequence, in the trace that is open, so that it can use whatever
// that has. Its nodes are then taken back, and recorded again for the batch.

#include "jagged/detail/mapping.h"

#include <algorithm>

#include "jagged/copy.h"
#include "jagged/factories.h"
#include "jagged/padding.h"
#include "jagged/views.h"
#include "src/core/runtime/fail.h"
#include "src/ops/nested/levels.h"
#include "src/ops/reductions/along.h"
#include "src/ops/views/move_dim.h"
#include "src/transforms/vmap/batcher.h"
#include "src/transforms/vmap/length_checks.h"
#include "src/transforms/vmap/loop.h"

namespace jagged::tracing {
namespace {

using detail::MappedResult;

constexpr std::string_view kVmapName = "vmap";

SymInt count_sequences(const Values& arguments) {
  const Checks checks(kVmapName);
  std::optional<Array> first;
  for (const Value& argument : arguments) {
    if (std::holds_alternative<Ragged>(argument)) {
      fail(kVmapName, "it maps over batches and rows, not over a Ragged or a NestedTensor");
    }
    if (!has_elements(argument)) continue;
    const Array x(argument);
    if (x.dim() == 0) fail(kVmapName, "{} has no rows; let the function capture what is shared", x);
    if (!first) first = x;
    if (x.size(0) != first->size(0)) {
      fail(kVmapName,
           "{} and {} differ in their first size, which counts the sequences; let the function "
           "capture what is shared",
           *first, x);
    }
  }
  if (!first) fail(kVmapName, "there is no tensor among the arguments");
  return first->size(0);
}

class Mapping {
 public:
  Mapping(Recorder& recorder, const Values& arguments)
      : recorder_(recorder), arguments_(arguments), sequences_(count_sequences(arguments)) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { recorder_.call_site_override() = outer_site_; }

  std::vector<MappedResult> run(const std::function<Values(const Values&)>& function) {
    const int own_site = recorder_.call_site();
    Body body(recorder_, sequences_);
    Values stand_ins;
    for (const Value& argument : arguments_) stand_ins.push_back(stand_in(argument));
    std::vector<VariableId> results;
    for (const Value& result : function(stand_ins)) results.push_back(variable_of_result(result));
    body.take_back(stand_in_ids_);
    for (const VariableId id : results) check_result(body, id);

    recorder_.call_site_override() = own_site;
    const std::vector<Batched> batched = record(body, results);
    recorder_.call_site_override() = own_site;
    std::vector<MappedResult> mapped;
    mapped.reserve(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      mapped.push_back(as_result(batched[i].broadcast_to(body.sizes(results[i])).unshared()));
    }
    for (VariableId id = 0; id < std::ssize(recorder_.graph().variables); ++id) {
      if (body.is_mapped(id)) recorder_.withdraw(id);
    }
    return mapped;
  }

 private:
  Value stand_in(const Value& argument) {
    if (!has_elements(argument)) return argument;
    const Array x(argument);
    Shape sizes = splice(x.sizes(), 0, 1, {});
    // Otherwise, a size that reshape infers from them and the length would seem to vary.
    for (SymInt& size : sizes) {
      if (!size.is_nested() && !depends_on_data(size)) size = size.value();
    }
    if (const JaggedTensor* batch = x.batch()) sizes[batch->ragged_dim() - 1] = length_of(*batch);
    Tensor one = recorder_.add_free_tensor(x.dtype(), std::move(sizes), x.device());
    stand_in_ids_.push_back(recorder_.input_of(one).variable);
    batches_.push_back(x);
    return one;
  }

  SymInt length_of(const JaggedTensor& batch) {
    const Ragged ragged = recorder_.lift(batch.ragged());
    const auto [it, is_new] = lengths_.try_emplace(ragged.nested_int().id());
    if (!is_new) return it->second;
    it->second = recorder_.add_length(
        ragged, lengths_.size() == 1 ? "L" : fmt::format("L{}", lengths_.size()));
    sequences_.add_length(it->second, batch);
    return it->second;
  }

  VariableId variable_of_result(const Value& result) {
    if (const auto* size = std::get_if<SymInt>(&result)) {
      return variable_of_result(zeros({}, DType::int64, batches_.front().device()) + *size);
    }
    if (!std::holds_alternative<Tensor>(result)) {
      fail(kVmapName, "the function must return dense tensors, for its one sequence");
    }
    return recorder_.input_of(result).variable;
  }

  void check_result(const Body& body, VariableId id) const {
    const Shape& sizes = body.sizes(id);
    const auto is_unknown = [&](const SymInt& size) {
      return size.is_symbolic() && body.depends_on_data(symbolic_part(size).id);
    };
    if (std::ranges::any_of(sizes, is_unknown)) {
      fail(kVmapName, "the shape {} of a result depends on data, and not on the length alone",
           sizes);
    }
    if (sequences_.varying_dims(sizes).size() > Batched::kMaxVaryingDims) {
      fail(kVmapName, "the shape {} of a result has more than two sizes that vary", sizes);
    }
  }

  // The function's checks may have fixed a length.
  Batched batched_argument(const Array& x, const Shape& sizes) {
    if (x.batch() == nullptr) return {&sequences_, x, sizes};
    const int64_t dim = x.jagged().ragged_dim() - 1;
    const JaggedTensor tokens = with_dim_moved(x.jagged(), dim + 1, 1);
    if (sequences_.varies(sizes[dim])) return {&sequences_, tokens, sizes};
    const Shape own = splice(splice(sizes, dim, dim + 1, {}), 0, 0, {sizes[dim]});
    // Unlike a reshape, this leaves a wrong length to the check, which names it.
    const Tensor rows = to_padded(tokens, {.length = sizes[dim], .truncate = true});
    return Batched{&sequences_, rows, own}.moved(0, dim);
  }

  std::vector<Batched> record(Body& body, const std::vector<VariableId>& results) {
    std::vector<Guard> on_data;
    for (const Guard& guard : body.guards) {
      recorder_.call_site_override() = guard.call_site;
      if (body.depends_on_data(guard.a) || body.depends_on_data(guard.b)) {
        on_data.push_back(guard);
      } else if (!guard.is_implied) {
        check_each_sequence(body, guard);
      }
    }
    std::map<VariableId, Batched> arguments;
    for (size_t i = 0; i < batches_.size(); ++i) {
      arguments.emplace(stand_in_ids_[i],
                        batched_argument(batches_[i], body.sizes(stand_in_ids_[i])));
    }
    std::string reason = body.why_whole();
    if (reason.empty()) {
      Batcher batcher(body, arguments);
      if (auto batched = batcher.run(results)) return std::move(*batched);
      reason = batcher.failure();
    }
    if (results.empty()) return {};
    return record_loop(body, body.nodes, on_data, results, "the whole function, since " + reason,
                       [&](VariableId id) { return arguments.at(id); });
  }

  MappedResult as_result(const Batched& x) {
    const Dims varying = x.varying_dims();
    Shape features = x.sizes;
    std::erase_if(features, [&](const SymInt& size) { return sequences_.varies(size); });
    // It may be a broadcast view, which the caller could not write to.
    const Array carrier =
        x.with_features(features).visit([](auto& own) { return contiguous(own); });
    if (varying.empty()) return carrier.dense();
    if (varying.size() == 1) return with_dim_moved(carrier.jagged(), 1, varying[0] + 1);
    const JaggedTensor rows = sequences_.positions(x.sizes[varying[0]], x.device());
    return nest({as_group(rows.ragged())}, carrier.jagged());
  }

  Recorder& recorder_;
  const std::optional<int> outer_site_ = recorder_.call_site_override();
  const Values& arguments_;
  Sequences sequences_;
  // By nested int.
  std::map<int64_t, SymInt> lengths_;
  std::vector<VariableId> stand_in_ids_;
  std::vector<Array> batches_;
};

}  // namespace
}  // namespace jagged::tracing

namespace jagged {

std::vector<detail::MappedResult> detail::map_sequences(
    const Values& arguments, const std::function<Values(const Values&)>& function) {
  if (active_tracer == nullptr) throw TraceError("vmap: no trace is open");
  return tracing::Mapping(static_cast<tracing::Recorder&>(*active_tracer), arguments).run(function);
}

void detail::refuse_mapped_result(const MappedResult& found) {
  constexpr std::string_view kTypes[] = {"Tensor", "JaggedTensor", "NestedTensor"};
  fail(tracing::kVmapName, "a result is {}; name its type, as in vmap<{}>(f)",
       std::visit([](const auto& x) { return describe(x); }, found), kTypes[found.index()]);
}

}  // namespace jagged

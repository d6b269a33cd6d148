#pragma once

#include <vector>

#include "src/transforms/trace/recorder.h"

namespace jagged::tracing {

// A part of a trace to take gradients through.
struct Tape {
  // Positions among the nodes.
  size_t begin = 0;
  size_t end = 0;
  // For each leaf of the arguments, and of the results. kNone for one that takes no part.
  std::vector<VariableId> sources = {};
  std::vector<VariableId> results = {};
  bool of_loss = false;
};

// Records the backward pass through a tape, by calling the rule of each node that a gradient
// reaches.
class BackwardBuilder {
 public:
  BackwardBuilder(Recorder& recorder, const Tape& tape);
  BackwardBuilder(const BackwardBuilder&) = delete;
  BackwardBuilder& operator=(const BackwardBuilder&) = delete;
  ~BackwardBuilder() { recorder_.call_site_override() = outer_site_; }

  // As detail::BackwardPass::run.
  Values run(const Values& cotangents) &&;

 private:
  VariableId owner(VariableId id) const { return recorder_.owner(id); }
  bool is_active(const Input& input) const {
    return input.variable != kNone && is_active_[input.variable];
  }
  void find_active();
  void refuse_write(size_t position);
  void seed(const Values& cotangents);
  void add(VariableId id, const Value& gradient);
  void step_back(size_t position);
  void check_reads(size_t position, size_t first_added);
  Value hand_out(VariableId source);

  Recorder& recorder_;
  const Graph& graph_;
  const Tape& tape_;
  const std::optional<int> outer_site_;
  // So that only a rule's own source stands in for the site of its call.
  const KnownSource no_source_{std::string_view()};
  // These have an entry for each variable from before the backward pass.
  std::vector<bool> is_active_;
  Values gradients_;
  // For an owner, the position after the last node that writes to it.
  std::vector<size_t> written_until_;
  std::set<VariableId> handed_out_;
};

}  // namespace jagged::tracing

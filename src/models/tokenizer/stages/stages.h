#pragma once

#include <string_view>
#include <vector>

#include "src/models/files/settings.h"

namespace jagged::models::tokenizer {

// A stage of tokenizer.json is null, one step, or a Sequence that lists its steps under `key`.
inline std::vector<Settings> steps_of(const Settings& stage, std::string_view key) {
  if (!stage.is_set()) return {};
  if (stage["type"].text() != "Sequence") return {stage};
  std::vector<Settings> steps;
  for (const Settings& part : stage[key].items()) {
    for (const Settings& step : steps_of(part, key)) steps.push_back(step);
  }
  return steps;
}

[[noreturn]] inline void refuse_step(const Settings& step) {
  step["type"].refuse("but jagged's tokenizer has no such step");
}

}  // namespace jagged::models::tokenizer

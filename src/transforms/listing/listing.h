#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "src/core/symbols/symbols.h"
#include "src/ir/op.h"

namespace jagged::tracing {

// A graph, or a part of one, that stands on its own: it has no types and belongs to no trace. Its
// values lie in numbered slots.
struct Listing {
  struct Operand {
    enum class Kind : uint8_t { absent, slot, size };

    Kind kind = Kind::absent;
    int index = 0;
  };
  // Its operands are earlier sizes.
  struct Size {
    Expression expression;
    // Only of a symbol. Its variables are slots.
    Symbol symbol = {};
  };
  struct Step {
    const Op* op = nullptr;
    std::vector<Operand> inputs = {};
    std::vector<Attribute> attributes = {};
    // As in Node.
    std::vector<int> results = {};
    size_t writes = 0;
    std::string source = {};
  };
  // A guard, between two sizes.
  struct Condition {
    int a = 0;
    Relation relation = Relation::eq;
    int b = 0;
    // So many steps come before it.
    size_t after = 0;
    // If not, it is a branch of the user's.
    bool is_check = false;
    std::string text = {};
  };

  int slots = 0;
  std::vector<int> arguments = {};
  std::map<int, Value> constants = {};
  std::vector<Size> sizes = {};
  std::vector<Step> steps = {};
  // In the order of `after`.
  std::vector<Condition> conditions = {};
  std::vector<Operand> results = {};
  // Set if it was recorded on the CPU, and so has none of the moves that this GPU needs.
  std::optional<Device> moved_to = {};
};

// Makes its calls again, to run or to be recorded. Throws if a condition does not hold.
Values run_listing(const Listing& listing, const Values& arguments);

}  // namespace jagged::tracing

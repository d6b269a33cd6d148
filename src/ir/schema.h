#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "jagged/scalar.h"
#include "jagged/value.h"
#include "kernels/interface/elementwise/elementwise.h"

// What an operation takes. An input may change from batch to batch; an attribute is fixed where the
// operation is called.
namespace jagged {

struct OperationDefinition;
namespace tracing {
struct Listing;
}

// A value of an enum.
struct Choice {
  int64_t index = 0;
  std::string_view name;

  template <class Enum>
  static Choice of(Enum value, std::initializer_list<std::string_view> names) {
    const auto index = static_cast<size_t>(value);
    return {static_cast<int64_t>(index), index < names.size() ? names.begin()[index] : ""};
  }
};

using ChainSteps = std::vector<kernels::ChainStep>;
// The one attribute that is not plain data. It keeps a user's operation alive.
using UsersDefinition = std::shared_ptr<const OperationDefinition>;
using LoopBody = std::shared_ptr<const tracing::Listing>;

struct Attribute {
  using Data = std::variant<bool, int64_t, std::optional<double>, DType, Device, Scalar,
                            std::vector<int64_t>, Choice, ChainSteps, UsersDefinition, std::string,
                            LoopBody>;

  std::string_view name;
  Data value;
};

// A set of a variant's alternatives, with a bit for each.
template <class Variant, class... Chosen>
constexpr unsigned alternatives() {
  return []<class... All>(std::variant<All...>*) {
    unsigned set = 0;
    unsigned bit = 1;
    const auto is_chosen = []<class T>(T*) { return (std::same_as<T, Chosen> || ...); };
    ((set |= is_chosen(static_cast<All*>(nullptr)) ? bit : 0, bit *= 2), ...);
    return set;
  }(static_cast<Variant*>(nullptr));
}

// Declares an input or an attribute.
struct Parameter {
  std::string_view name = {};
  // Those of Value, or of Attribute::Data.
  unsigned alternatives = 0;
  bool is_optional = false;
  // It stands for any number of inputs. An operation has at most one such.
  bool is_repeated = false;
  // An integer input whose value reaches the results' elements, and not only their shapes.
  bool is_number = false;

  constexpr Parameter optional() const {
    Parameter changed = *this;
    changed.is_optional = true;
    return changed;
  }
  constexpr Parameter repeated() const {
    Parameter changed = *this;
    changed.is_repeated = true;
    return changed;
  }
};

// The kinds of input.
namespace in {

template <class... Kinds>
constexpr Parameter any_of(std::string_view name) {
  return {.name = name, .alternatives = alternatives<Value, Kinds...>()};
}
constexpr Parameter tensor(std::string_view name) { return any_of<Tensor>(name); }
constexpr Parameter batch(std::string_view name) { return any_of<JaggedTensor>(name); }
constexpr Parameter array(std::string_view name) { return any_of<Tensor, JaggedTensor>(name); }
constexpr Parameter ragged(std::string_view name) { return any_of<Ragged>(name); }
constexpr Parameter size(std::string_view name) { return any_of<SymInt>(name); }
// An integer, or else one of `Kinds`.
template <class... Kinds>
constexpr Parameter number(std::string_view name) {
  return {.name = name, .alternatives = alternatives<Value, SymInt, Kinds...>(), .is_number = true};
}

}  // namespace in

template <class... Kinds>
constexpr Parameter attr(std::string_view name) {
  return {.name = name, .alternatives = alternatives<Attribute::Data, Kinds...>()};
}

// A list that a constexpr record can hold.
class Parameters {
 public:
  constexpr Parameters() = default;
  constexpr Parameters(std::initializer_list<Parameter> list) { append(list); }

  constexpr Parameters operator+(const Parameters& more) const {
    Parameters all = *this;
    all.append(more.all());
    return all;
  }

  constexpr std::span<const Parameter> all() const { return {list_.data(), size_}; }

  // That of input `index` in a call with `count` of them, which must be a number that fits.
  constexpr const Parameter& of_input(size_t index, size_t count) const {
    const auto repeated =
        static_cast<size_t>(std::ranges::find_if(all(), &Parameter::is_repeated) - all().begin());
    if (index < repeated) return list_[index];
    return list_[std::max(index + size_, count + repeated) - count];
  }

 private:
  constexpr void append(std::span<const Parameter> more) {
    for (const Parameter& parameter : more) list_.at(size_++) = parameter;
  }

  std::array<Parameter, 16> list_ = {};
  size_t size_ = 0;
};

}  // namespace jagged

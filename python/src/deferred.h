#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

// Arguments whose conversion runs Python code. nanobind casts an argument for each overload that it
// tries, and forgets what went wrong in those that it passes over. So a caster only notes such an
// argument, and the overload that is chosen converts it, where an exception can reach the caller.
namespace jagged::python {

namespace nb = nanobind;

class Conversion {
 public:
  virtual ~Conversion() = default;
  // Needs the GIL.
  virtual void finish() = 0;
};

void note_conversion(std::weak_ptr<Conversion> conversion);
// Finishes those of this thread that are still wanted. It comes before the GIL is released.
void finish_conversions();

// Has the call raise this KeyboardInterrupt before it does its work, or else as it returns.
void defer_interrupt(nb::python_error interrupt, nb::detail::cleanup_list* cleanup);

// For a caster that must run Python code to know whether it takes the argument. After Ctrl-C it
// says yes, with a value that is never used: a no would end in another overload, or a TypeError.
template <class Read>
// NOLINTNEXTLINE(bugprone-exception-escape): only if there is no memory for a few bytes.
bool try_reading(uint32_t flags, nb::detail::cleanup_list* cleanup, const Read& read) noexcept {
  try {
    return read();
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_KeyboardInterrupt)) return false;
    const bool is_argument = (flags & nb::detail::cast_flags::manual) == 0;
    defer_interrupt(std::move(error), is_argument ? cleanup : nullptr);
    return is_argument;
  }
}

template <class T, T (*kConvert)(nb::handle)>
class Deferred {
 public:
  Deferred() = default;
  explicit Deferred(T value) : value_(std::move(value)) {}
  explicit Deferred(nb::handle source) : later_(std::make_shared<Later>(source)) {
    note_conversion(later_);
  }

  const T& operator*() const {
    if (!later_) return *value_;
    if (!later_->value) {
      const nb::gil_scoped_acquire gil;
      later_->finish();
    }
    return *later_->value;
  }

 private:
  struct Later final : Conversion {
    explicit Later(nb::handle given) : source(nb::borrow(given)) {}
    void finish() override {
      if (value) return;
      value = kConvert(source);
      source.reset();
    }

    nb::object source;
    std::optional<T> value;
  };

  std::optional<T> value_;
  std::shared_ptr<Later> later_;
};

}  // namespace jagged::python

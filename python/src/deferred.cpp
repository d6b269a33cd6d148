#include "deferred.h"

#include <vector>

namespace jagged::python {
namespace {

// An entry expires with its argument: when its overload is passed over, or its call ends.
thread_local std::vector<std::weak_ptr<Conversion>> noted_conversions;

class Interrupted final : public Conversion {
 public:
  explicit Interrupted(nb::python_error interrupt) : interrupt_(std::move(interrupt)) {}
  ~Interrupted() override {
    if (!is_raised_) PyErr_SetInterrupt();
  }

  void finish() override {
    is_raised_ = true;
    throw nb::python_error(interrupt_);
  }

 private:
  nb::python_error interrupt_;
  bool is_raised_ = false;
};

}  // namespace

void note_conversion(std::weak_ptr<Conversion> conversion) {
  auto& noted = noted_conversions;
  while (!noted.empty() && noted.back().expired()) noted.pop_back();
  noted.push_back(std::move(conversion));
}

void finish_conversions() {
  if (noted_conversions.empty()) return;
  // A conversion may itself call the module.
  for (const auto& entry : std::exchange(noted_conversions, {})) {
    if (const auto conversion = entry.lock()) conversion->finish();
  }
}

void defer_interrupt(nb::python_error interrupt, nb::detail::cleanup_list* cleanup) {
  using Held = std::shared_ptr<Conversion>;
  const Held interrupted = std::make_shared<Interrupted>(std::move(interrupt));
  if (cleanup == nullptr) return;
  note_conversion(interrupted);
  // nanobind keeps this list until the call ends.
  nb::capsule owner(new Held(interrupted),
                    [](void* held) noexcept { delete static_cast<Held*>(held); });
  cleanup->append(owner.release().ptr());
}

}  // namespace jagged::python

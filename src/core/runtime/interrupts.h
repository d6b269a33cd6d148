#pragma once

#include <atomic>

namespace jagged {

// While one that is active lives, its thread makes no check.
class Uninterruptible {
 public:
  explicit Uninterruptible(bool is_active = true) : outer_(current) { current |= is_active; }
  Uninterruptible(const Uninterruptible&) = delete;
  Uninterruptible& operator=(const Uninterruptible&) = delete;
  ~Uninterruptible() { current = outer_; }

  static bool is_active() { return current; }

 private:
  static inline thread_local constinit bool current = false;
  bool outer_;
};

// See detail::set_interrupt_check.
inline constinit std::atomic<void (*)()> interrupt_check = nullptr;

inline void check_for_interrupt() {
  void (*const check)() = interrupt_check.load(std::memory_order_relaxed);
  if (check == nullptr || Uninterruptible::is_active()) return;
  // It may run a signal's handler, which may call operations.
  const Uninterruptible checking;
  check();
}

}  // namespace jagged

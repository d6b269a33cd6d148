// How a long kernel ends early.
#pragma once

#include <atomic>
#include <exception>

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

// On a thread that helps with another's job: whether that job has failed.
inline thread_local constinit const std::atomic<bool>* helped_job_failed = nullptr;

// Called between tasks, and by any task that may run for long.
inline void check_for_interrupt() {
  if (helped_job_failed != nullptr) {
    // The job reports only its first error, so nobody sees this one.
    if (helped_job_failed->load(std::memory_order_relaxed)) throw std::exception();
    return;
  }
  void (*const check)() = interrupt_check.load(std::memory_order_relaxed);
  if (check == nullptr || Uninterruptible::is_active()) return;
  // It may run a signal's handler, which may call operations.
  const Uninterruptible checking;
  check();
}

}  // namespace jagged

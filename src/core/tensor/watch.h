#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_set>
#include <utility>
#include <vector>

#include "jagged/tensor.h"
#include "kernels/interface/strided.h"
#include "src/core/tensor/write_state.h"

// Noticing writes to memory that a trace has captured or a pullback has saved.
namespace jagged {

// Null for memory that never changes, and for what is only a shape.
WriteState* write_state(const Tensor& x);

// An operation is about to write to x.
void note_write(const Tensor& x);
// The caller is about to get the means to write to x, and may or may not use them.
void note_exposure(const Tensor& x);
void note_export_begun(const Tensor& x);
void note_export_ended(const Tensor& x);

// A user's kernel changes nothing but its results, so what it exposes is only read.
class UsersKernelScope {
 public:
  UsersKernelScope() = default;
  UsersKernelScope(const UsersKernelScope&) = delete;
  UsersKernelScope& operator=(const UsersKernelScope&) = delete;
  ~UsersKernelScope() { is_inside = outer_; }

  static bool is_active() { return is_inside; }

 private:
  static inline thread_local constinit bool is_inside = false;
  bool outer_ = std::exchange(is_inside, true);
};

// Operations tell a Watch of their writes, by address. For other writers it has the owner's version
// and, on the CPU, a sample of the bytes. It must be held by a shared_ptr.
class Watch : public std::enable_shared_from_this<Watch> {
 public:
  Watch() = default;
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  virtual ~Watch();

  // Whether the sample is all of x, so that no write can be missed.
  static bool samples_whole(const Tensor& x);

  // It keeps x alive only if x has a version. Threads may share the Watch after `start`.
  void add(const Tensor& x);
  // For one that has been added: its sample is all of it, however large.
  void compare_whole(const Tensor& x);
  // Takes what the tensors now hold as unchanged.
  void start();

  // Reads the versions. This is apart from the rest, since it needs Python's lock.
  void poll_versions() const;
  bool was_written() const;
  // In a way that would let a write go unnoticed.
  bool was_exposed() const { return was_exposed_; }
  // Whether the last handle to a tensor has been assigned to, or has gone.
  bool lost_a_handle() const;
  bool covers(const Tensor& x) const;

 protected:
  virtual void before_exposure() {}

 private:
  friend class WatchList;

  struct Item {
    std::weak_ptr<const Tensor::Impl> handle;
    std::weak_ptr<const void> storage;
    WriteState* state = nullptr;
    kernels::Span addresses = {};
    // Null on a GPU.
    const std::byte* data = nullptr;
    std::optional<Tensor> versioned = {};
    int64_t version = 0;
    std::vector<std::byte> sample = {};
    bool has_other_writers = false;
    bool is_compared_whole = false;
  };

  std::vector<Item> items_;
  std::unordered_set<const Tensor::Impl*> added_;
  std::vector<std::weak_ptr<const Tensor::Impl>> handles_;
  bool is_listed_ = false;
  mutable std::atomic<bool> was_written_ = false;
  std::atomic<bool> was_exposed_ = false;
  std::atomic<bool> has_other_writers_ = false;
  std::atomic<bool> checks_all_samples_ = false;
};

}  // namespace jagged

#pragma once

#include <cstdint>
#include <functional>
#include <memory_resource>

#include "kernels/attention.h"
#include "kernels/copy.h"

namespace jagged::kernels {

// The threads and scratch memory that a kernel may use.
class Resources {
 public:
  using Task = std::function<void(int64_t task, int worker)>;

  virtual int threads() const = 0;
  // Runs tasks 0 to count - 1, started in that order. No two run at once with the same `worker`,
  // which is below both threads() and `count`. Rethrows the first exception of a task.
  virtual void parallel_for(int64_t count, const Task& task) = 0;
  // Aligned to 64 bytes.
  virtual std::pmr::memory_resource* scratch() = 0;

 protected:
  ~Resources() = default;
};

// One implementation of every kernel. Kernels trust their arguments: the shape rules check them.
struct Backend {
  void (*copy)(const CopyArgs&, Resources&);
  void (*copy_sequences)(const CopySequencesArgs&, Resources&);
  void (*pad)(const PadArgs&, Resources&);
  void (*attention)(const AttentionArgs&, Resources&);
  void (*merge_attention)(const MergeAttentionArgs&, Resources&);
};

}  // namespace jagged::kernels

#pragma once

#include <cstdint>
#include <memory>

#include "jagged/context.h"
#include "kernels/interface/resources.h"

namespace jagged {

// A context's threads: its own pool, the process's, or the host's. The calling thread always takes
// part.
class ThreadPool {
 public:
  ThreadPool(int threads, ParallelFor host_parallel_for);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }
  // For a context without threads of its own. The process's starts when it is first needed.
  void use_common_pool(int threads) {
    threads_ = threads;
    uses_common_pool_ = true;
  }
  // See kernels::Resources.
  void parallel_for(int64_t count, const kernels::Resources::Task& task);

 private:
  struct Pool;

  // A forked child has the pool but not its threads, so it can neither use nor destroy it.
  void abandon_inherited_pool();
  Pool& pool();

  int threads_;
  bool uses_common_pool_ = false;
  ParallelFor host_parallel_for_;
  std::unique_ptr<Pool> pool_;
};

}  // namespace jagged

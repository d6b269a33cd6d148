#include "src/core/runtime/thread_pool.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <latch>
#include <mutex>
#include <thread>
#include <unsupported/Eigen/CXX11/ThreadPool>
#include <utility>

#include "jagged/error.h"
#include "kernels/interface/interrupts.h"

namespace jagged {
namespace {

// One parallel_for. It ends with its last task, not its last worker: a worker that wakes late finds
// nothing to claim, and never touches `task_`.
class Job {
 public:
  Job(int64_t count, const kernels::Resources::Task& task) : count_(count), task_(task) {
    std::fegetenv(&floating_point_);
  }

  // On another thread: flush-to-zero and rounding must be the caller's, or bits would depend on
  // which thread took a task.
  void help(int worker) noexcept {
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&floating_point_);
    const auto* outer = std::exchange(helped_job_failed, &failed_);
    work(worker);
    helped_job_failed = outer;
    std::fesetenv(&own);
  }

  void work(int worker) noexcept {
    for (int64_t index = next_++; index < count_; index = next_++) {
      unless_failed([&] {
        check_for_interrupt();
        task_(index, worker);
      });
      if (++finished_ < count_) continue;
      const std::lock_guard lock(mutex_);
      done_.notify_one();
    }
  }

  bool is_done() const { return finished_ == count_; }

  void finish() {
    // The other workers are in their last task, which usually ends sooner than a sleep would.
    constexpr auto kSpin = std::chrono::microseconds(200);
    const auto deadline = std::chrono::steady_clock::now() + kSpin;
    while (!is_done() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    while (!is_done() && !ends_soon()) unless_failed(check_for_interrupt);
    // Taken, so that it dies on this thread and not with the job's last helper.
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  template <class Step>
  void unless_failed(const Step& step) noexcept {
    try {
      if (!failed_) step();
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  bool ends_soon() {
    std::unique_lock lock(mutex_);
    return done_.wait_for(lock, std::chrono::milliseconds(50), [&] { return is_done(); });
  }

  const int64_t count_;
  const kernels::Resources::Task& task_;
  std::fenv_t floating_point_ = {};
  std::atomic<int64_t> next_ = 0;
  std::atomic<int64_t> finished_ = 0;
  std::mutex mutex_;
  std::condition_variable done_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

}  // namespace

// Eigen's pool hangs if starting a thread throws, and its Cancel can miss a thread that is about to
// sleep. So a failure is only recorded, and no thread enters the pool until all have started.
struct RecordingEnvironment : Eigen::StlThreadEnvironment {
  struct Start {
    std::latch is_over{1};
    bool failed = false;
  };

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): Eigen calls it by name.
  EnvThread* CreateThread(std::function<void()> body) {
    try {
      return StlThreadEnvironment::CreateThread([start = start, body = std::move(body)] {
        start->is_over.wait();
        if (!start->failed) body();
      });
    } catch (const std::exception&) {
      start->failed = true;
      return nullptr;
    }
  }

  std::shared_ptr<Start> start = std::make_shared<Start>();
};

struct ThreadPool::Pool : Eigen::ThreadPoolTempl<RecordingEnvironment> {
  explicit Pool(int threads, const RecordingEnvironment& environment = {})
      : ThreadPoolTempl(threads, environment) {
    environment.start->is_over.count_down();
    if (environment.start->failed) {
      throw Error(
          fmt::format("Context: the system would not start {} threads; ask for fewer, here or with "
                      "set_num_threads",
                      threads));
    }
  }

  const pid_t process = getpid();
  // The common pool that this one replaced, which other threads may still be using.
  Pool* earlier = nullptr;
};

ThreadPool::ThreadPool(int threads, ParallelFor host_parallel_for)
    : threads_(threads), host_parallel_for_(std::move(host_parallel_for)) {
  if (threads > 1 && !host_parallel_for_) pool_ = std::make_unique<Pool>(threads - 1);
}

ThreadPool::~ThreadPool() { abandon_inherited_pool(); }

void ThreadPool::abandon_inherited_pool() {
  if (pool_ && pool_->process != getpid()) std::ignore = pool_.release();
}

ThreadPool::Pool& ThreadPool::pool() {
  if (!uses_common_pool_) {
    abandon_inherited_pool();
    if (!pool_) pool_ = std::make_unique<Pool>(threads_ - 1);
    return *pool_;
  }
  // Without a mutex, which a fork could leave locked. It is never freed, so no exit waits for it.
  static std::atomic<Pool*> common = nullptr;
  Pool* found = common;
  while (found == nullptr || found->process != getpid() || found->NumThreads() < threads_ - 1) {
    // The earlier ones stay, so it at least doubles.
    const int before = found != nullptr && found->process == getpid() ? found->NumThreads() : 0;
    auto larger = std::make_unique<Pool>(std::max(threads_ - 1, 2 * before));
    larger->earlier = found;
    if (common.compare_exchange_strong(found, larger.get())) found = larger.release();
  }
  return *found;
}

void ThreadPool::parallel_for(int64_t count, const kernels::Resources::Task& task) {
  const int workers = static_cast<int>(std::min<int64_t>(threads_, count));
  if (workers <= 1) {
    for (int64_t index = 0; index < count; ++index) {
      check_for_interrupt();
      task(index, 0);
    }
    return;
  }
  const auto job = std::make_shared<Job>(count, task);
  if (host_parallel_for_) {
    host_parallel_for_(workers, [job](int worker) { job->help(worker); });
  } else {
    Pool& helpers = pool();
    try {
      for (int worker = 1; worker < workers; ++worker) {
        helpers.Schedule([job, worker] { job->help(worker); });
      }
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
      // Workers already started use the caller's stack, so the job goes on with fewer.
    }
  }
  // After the host's pool this finds nothing left, unless the host ran no body at all.
  job->work(0);
  job->finish();
}

}  // namespace jagged

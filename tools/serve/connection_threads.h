#pragma once

#include <httplib.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>

namespace server {

// A thread for each open connection. In httplib's fixed pool, a few idle clients would keep all
// others waiting, unanswered and without a bound.
class ConnectionThreads final : public httplib::TaskQueue {
 public:
  // It keeps descriptors below 1024, which is all that select() takes.
  static constexpr int kMaxOpen = 960;

  // Whether clients should give up their connections, to make room for new ones.
  bool is_crowded() {
    const std::lock_guard lock(mutex_);
    return open_ > kMaxOpen - kMaxOpen / 8;
  }

  // Newer versions of httplib want to hear true.
  using Queued = decltype(std::declval<TaskQueue>().enqueue({}));

  // While this waits, new connections stay in the system's backlog.
  Queued enqueue(std::function<void()> serve) override {
    std::unique_lock lock(mutex_);
    closed_.wait(lock, [&] { return open_ < kMaxOpen; });
    try {
      std::thread([this, serve] {
        serve();
        const std::lock_guard ending(mutex_);
        --open_;
        closed_.notify_all();
      }).detach();
      ++open_;
    } catch (const std::system_error&) {
      // The system has no thread to give, so the one that accepts must do.
      lock.unlock();
      serve();
    }
    return Queued(true);
  }

  void shutdown() override {
    std::unique_lock lock(mutex_);
    closed_.wait(lock, [&] { return open_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable closed_;
  int open_ = 0;
};

}  // namespace server

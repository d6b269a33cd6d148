#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "tools/serve/batcher.h"

namespace server {

// What GET /metrics reports. Any thread may call it.
class Metrics {
 public:
  Metrics();
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  // `route` must be one of a few, since each is kept for good.
  void count_request(const std::string& route, int status, std::chrono::duration<double> time);
  void count_batch(const BatchReport& batch);

  // In Prometheus's text format.
  std::string report(const Batcher::Counts& queue);

 private:
  struct Families;
  std::unique_ptr<Families> families_;
};

}  // namespace server

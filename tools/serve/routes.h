#pragma once

#include <httplib.h>

#include <atomic>
#include <optional>
#include <string>

#include "tools/serve/batcher.h"
#include "tools/serve/metrics.h"
#include "tools/serve/served_models.h"

namespace server {

// What the handlers work with. It must outlive the server.
struct Service {
  const ServedModels& models;
  Batcher& batcher;
  Metrics& metrics;
  // If set, every route but /health needs it.
  std::optional<std::string> api_key = {};
  // Set when the time for a graceful stop is over.
  std::atomic<bool> gives_up = false;
};

// For an HttpServer.
void add_routes(httplib::Server& http, Service& service);

// Once its answer is ready.
void count_request(const httplib::Request& request, int status, Metrics& metrics);

}  // namespace server

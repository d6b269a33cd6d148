#pragma once

#include <string>

#include "tools/serve/routes.h"

namespace server {

struct HttpOptions {
  std::string host = "127.0.0.1";
  // 0 takes any that is free.
  int port = 8080;
  // For a request to arrive, from its first byte, and again for its answer to leave.
  int request_seconds = 30;
  // From a request to stop. Docker kills a process after 10.
  int shutdown_seconds = 8;
};

// Prints its address, and answers requests until a stop is requested (stop_signals.h). It returns
// when those that had arrived are answered. If a connection outlasts the deadline, it ends the
// process. The exit status is 1 if the deadline cost a request its answer, and else 0.
int serve_http(Service& service, const HttpOptions& options);

}  // namespace server

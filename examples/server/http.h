#pragma once

#include <csignal>
#include <string>

#include "server/batcher.h"
#include "server/embeddings_api.h"

namespace server {

struct HttpOptions {
  std::string host = "127.0.0.1";
  // 0 takes any that is free.
  int port = 8080;
};

// Prints its address, and answers requests until one of `signals` comes, which every thread must
// have blocked. It returns when the requests that had arrived by then are answered.
void serve_http(const ServedModel& model, Batcher& batcher, const HttpOptions& options,
                const sigset_t& signals);

}  // namespace server

#include "tools/serve/http.h"

#include <fmt/format.h>
#include <httplib.h>

#include <chrono>
#include <cstdlib>
#include <future>

#include "tools/serve/connection.h"
#include "tools/serve/connection_threads.h"
#include "tools/serve/stop_signals.h"

namespace server {
namespace {

// Gives the port.
int bind_port(httplib::Server& http, const HttpOptions& options) {
  int listener = -1;
  // httplib's own choice, SO_REUSEPORT, would let a second server take half of the requests.
  http.set_socket_options([&listener](int socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    listener = socket;
  });
  int port = options.port;
  if (port == 0) {
    port = http.bind_to_any_port(options.host);
  } else if (!http.bind_to_port(options.host, port)) {
    port = -1;
  }
  http.set_socket_options({});
  // Its backlog of 5 would make a burst of clients wait a second for TCP to try again.
  if (port < 0 || listen(listener, SOMAXCONN) != 0) {
    throw std::runtime_error(fmt::format(
        "cannot listen on port {} of {}: it is taken or reserved, or the host is not this machine",
        options.port, options.host));
  }
  return port;
}

}  // namespace

int serve_http(Service& service, const HttpOptions& options) {
  HttpServer http{std::chrono::seconds(options.request_seconds)};
  // httplib owns it, and ends it after the last handler.
  ConnectionThreads* connections = nullptr;
  http.new_task_queue = [&] { return connections = new ConnectionThreads; };
  http.set_post_routing_handler([&](const httplib::Request& request, httplib::Response& response) {
    count_request(request, response.status, service.metrics);
    if (!connections->is_crowded() && !response.has_header("Connection")) return;
    Connection::current().close_after_answer();
    response.headers.erase("Keep-Alive");
    response.headers.erase("Connection");
    response.set_header("Connection", "close");
  });
  http.set_tcp_nodelay(true);
  http.set_keep_alive_max_count(1000);
  add_routes(http, service);
  const int port = bind_port(http, options);

  auto listening = std::async(std::launch::async, [&] {
    const bool was_stopped = http.listen_after_bind();
    // Ends the wait below, if nothing else has.
    request_stop();
    return was_stopped;
  });
  // stop() does nothing until then.
  while (!http.is_running() &&
         listening.wait_for(std::chrono::milliseconds(1)) == std::future_status::timeout) {
  }
  allow_graceful_stop();
  const bool is_ipv6 = options.host.find(':') != std::string::npos;
  fmt::print("Listening on http://{}:{}\n", is_ipv6 ? '[' + options.host + ']' : options.host,
             port);
  std::fflush(stdout);

  wait_for_stop_request();
  http.stop();
  const auto ends_within = [&](int seconds) {
    return listening.wait_for(std::chrono::seconds(seconds)) == std::future_status::ready;
  };
  int64_t unanswered = 0;
  if (!ends_within(options.shutdown_seconds)) {
    unanswered = service.batcher.counts().requests;
    service.gives_up = true;
    fmt::print(stderr, "Stopping after {} s (--shutdown-timeout); unfinished requests: {}\n",
               options.shutdown_seconds, unanswered);
    // Time to send the 503s. A slow client may keep its thread for longer.
    if (!ends_within(1)) std::_Exit(unanswered > 0 ? 1 : 0);
  }
  if (!listening.get()) throw std::runtime_error("the system stopped giving connections");
  return unanswered > 0 ? 1 : 0;
}

}  // namespace server

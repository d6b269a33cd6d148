#include "tools/serve/routes.h"

#include <fmt/ranges.h>
#include <openssl/crypto.h>
#include <strings.h>

#include <algorithm>
#include <cmath>

#include "tools/serve/api.h"
#include "tools/serve/connection.h"
#include "tools/serve/fields.h"
#include "tools/serve/refusal.h"

namespace server {
namespace {

using httplib::Request;
using httplib::Response;

constexpr size_t kLargestBody = size_t{8} << 20;
// A client that is cut off while it sends never sees the answer, so up to here the rest is skipped.
constexpr size_t kLargestSkipped = size_t{128} << 20;
// Debian's httplib would compress the bare type, which costs more time than it saves.
constexpr const char* kJson = "application/json; charset=utf-8";
constexpr const char* kTooSlow = "the request took too long to arrive (--request-timeout)";

using Api = std::string (*)(std::string_view body, const ServedModels& models, const RunTexts& run);

struct Route {
  const char* path;
  // Those that have one take POST, and the others GET.
  Api api = nullptr;

  const char* method() const { return api != nullptr ? "POST" : "GET"; }
};

constexpr Route kRoutes[] = {{"/v1/embeddings", answer_embeddings},
                             {"/v1/rerank", answer_rerank},
                             {"/v2/rerank", answer_rerank},
                             {"/v1/models"},
                             {"/metrics"},
                             {"/health"}};

const Route* find_route(const std::string& path) {
  const Route* found = std::ranges::find(kRoutes, path, &Route::path);
  return found == std::end(kRoutes) ? nullptr : found;
}

// In OpenAI's form.
void answer_error(Response& response, int status, std::string_view cause) {
  const char* type = status >= 500   ? "server_error"
                     : status == 429 ? "rate_limit_error"
                                     : "invalid_request_error";
  response.status = status;
  response.set_content(
      fmt::format(R"({{"error":{{"message":{},"type":"{}","param":null,"code":null}}}})",
                  json_text(cause), type),
      kJson);
  if (status == 401) response.set_header("WWW-Authenticate", "Bearer");
  if (status == 429) response.set_header("Retry-After", "1");
}

template <class Answer>
void answering_errors(const Service& service, Response& response, const Answer& answer) {
  try {
    answer();
  } catch (const Cancelled&) {
    answer_error(response, 503,
                 service.gives_up
                     ? "the server is stopping; send the request again"
                     : "the client closed its side of the connection before the answer");
  } catch (const Refusal& refusal) {
    answer_error(response, refusal.status, refusal.what());
  } catch (const jagged::InvalidArgument& error) {
    answer_error(response, 400, error.what());
  } catch (const QueueFull& full) {
    answer_error(response, 429, full.what());
  } catch (const std::exception& error) {
    answer_error(response, 500, error.what());
  }
}

bool has_key(const Request& request, const std::string& key) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string header = request.get_header_value("Authorization");
  // The comparison's time does not tell how much of the key was right.
  return header.size() == kScheme.size() + key.size() &&
         strncasecmp(header.data(), kScheme.data(), kScheme.size()) == 0 &&
         CRYPTO_memcmp(&header[kScheme.size()], key.data(), key.size()) == 0;
}

bool has_body(const Request& request) {
  return request.has_header("Transfer-Encoding") ||
         (request.has_header("Content-Length") &&
          request.get_header_value("Content-Length") != "0");
}

// To its end even if it is of no use, or the rest would be taken for the next request.
std::string read_body(const Request& request, const httplib::ContentReader& read,
                      Response& response) {
  // httplib would wait for the client to close.
  if (!has_body(request) && !request.has_header("Content-Length")) return "";
  std::string body;
  size_t bytes = 0;
  const auto take = [&](const char* data, size_t size) {
    bytes += size;
    if (bytes <= kLargestBody) body.append(data, size);
    return bytes <= kLargestSkipped;
  };
  const bool is_form = request.is_multipart_form_data();
  const bool is_whole =
      is_form ? read([](const auto& /*part*/) { return true; }, take) : read(take);
  if (!is_whole) response.set_header("Connection", "close");
  if (Connection::current().is_late()) throw Refusal(408, kTooSlow);
  if (is_form) throw Refusal(415, "the body must be JSON, not a form");
  if (bytes > kLargestBody) {
    throw Refusal(413, fmt::format("the body is larger than {} MiB", kLargestBody >> 20));
  }
  if (!is_whole) throw Refusal(400, "the body was cut short, or its encoding is damaged");
  return body;
}

// httplib would keep such a body whole, however large.
void skip_body(const Request& request, Response& response, const httplib::ContentReader& read) {
  try {
    read_body(request, read, response);
  } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch): the route is the first mistake.
  }
  response.status = 404;
}

// httplib would cut any answer to a Range header's bytes, and has no setting against that.
void forget_ranges(const Request& request) { const_cast<Request&>(request).ranges.clear(); }

// For the errors that have only a status so far.
void explain_error(const Request& request, Response& response) {
  forget_ranges(request);
  if (!response.body.empty()) return;
  if (response.status != 404) {
    if (Connection::current().is_late()) {
      answer_error(response, 408, kTooSlow);
    } else if (response.status == 416) {
      answer_error(response, 416,
                   "the Range header is malformed, and of no use here; leave it out");
    } else {
      answer_error(response, response.status,
                   "the request line or a header is malformed or too long");
    }
    // Its body has not been read.
    response.set_header("Connection", "close");
  } else if (const Route* route = find_route(request.path)) {
    answer_error(response, 405, fmt::format("{} takes {}", route->path, route->method()));
    response.set_header("Allow", route->method());
  } else {
    std::vector<std::string> all;
    for (const Route& known : kRoutes)
      all.push_back(fmt::format("{} {}", known.method(), known.path));
    answer_error(response, 404, fmt::format("there are only {}", fmt::join(all, ", ")));
  }
}

std::vector<Row> run_texts(Service& service, const Batcher::Model& model, const Texts& texts) {
  std::vector<Row> rows = service.batcher.run(
      model, texts, [&] { return service.gives_up || Connection::current().client_has_left(); });
  for (size_t i = 0; i < rows.size(); ++i) {
    // JSON has no NaN.
    if (std::ranges::all_of(rows[i], [](float x) { return std::isfinite(x); })) continue;
    throw TextFailed(i,
                     "it gave NaN or infinity: the weights are damaged, or --dtype is too narrow");
  }
  return rows;
}

std::string list_models(const ServedModels& models) {
  std::vector<std::string> items;
  for (const std::string& name : models.names()) {
    items.push_back(fmt::format(R"({{"id":{},"object":"model","created":0,"owned_by":"jagged"}})",
                                json_text(name)));
  }
  return fmt::format(R"({{"object":"list","data":[{}]}})", fmt::join(items, ","));
}

}  // namespace

void add_routes(httplib::Server& http, Service& service) {
  http.set_pre_routing_handler([&](const Request& request, Response& response) {
    using Outcome = httplib::Server::HandlerResponse;
    forget_ranges(request);
    const bool is_allowed =
        !service.api_key || request.path == "/health" || has_key(request, *service.api_key);
    const bool reads_body = is_allowed && (request.method == "POST" || request.method == "PUT" ||
                                           request.method == "PATCH");
    if (has_body(request) && !reads_body) response.set_header("Connection", "close");
    if (is_allowed) return Outcome::Unhandled;
    answer_error(response, 401,
                 "the API key is missing or wrong; send it as Authorization: Bearer KEY");
    return Outcome::Handled;
  });
  for (const Route& route : kRoutes) {
    if (route.api == nullptr) continue;
    http.Post(route.path,
              [&](const Request& request, Response& response, const httplib::ContentReader& read) {
                answering_errors(service, response, [&] {
                  const std::string body = read_body(request, read, response);
                  const RunTexts run = std::bind_front(run_texts, std::ref(service));
                  response.set_content(route.api(body, service.models, run), kJson);
                });
              });
  }
  http.Get("/v1/models", [&](const Request&, Response& response) {
    response.set_content(list_models(service.models), kJson);
  });
  http.Get("/metrics", [&](const Request&, Response& response) {
    response.set_content(service.metrics.report(service.batcher.counts()),
                         "text/plain; version=0.0.4; charset=utf-8");
  });
  http.Get("/health", [&](const Request&, Response& response) {
    const Batcher::Counts counts = service.batcher.counts();
    response.set_content(fmt::format(R"({{"status":"ok","requests":{},"batches":{},"texts":{}}})"
                                     "\n",
                                     counts.requests, counts.batches, counts.texts),
                         kJson);
  });
  http.Post(".*", skip_body).Put(".*", skip_body).Patch(".*", skip_body).Delete(".*", skip_body);
  http.set_error_handler(explain_error);
}

void count_request(const Request& request, int status, Metrics& metrics) {
  metrics.count_request(find_route(request.path) != nullptr ? request.path : "other", status,
                        Connection::current().request_age());
}

}  // namespace server

#include "tools/serve/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

namespace server {
namespace {

using prometheus::BuildCounter;
using prometheus::BuildGauge;
using prometheus::BuildHistogram;
using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;

Histogram::BucketBoundaries doublings(double first, int count) {
  Histogram::BucketBoundaries bounds = {first};
  while (std::ssize(bounds) < count) bounds.push_back(2 * bounds.back());
  return bounds;
}

// From a millisecond to about a minute.
Histogram::BucketBoundaries seconds_buckets() { return doublings(0.001, 17); }

}  // namespace

struct Metrics::Families {
  template <template <class> class Builder, class Kind>
  Family<Kind>& add(Builder<Kind> builder, const std::string& name, const std::string& help) {
    return builder.Name("jagged_" + name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  Family<Counter>& requests = add(BuildCounter(), "requests_total", "Requests answered");
  Family<Histogram>& request_seconds = add(BuildHistogram(), "request_duration_seconds",
                                           "From a request's first byte until its answer is ready");
  Gauge& queue_requests =
      add(BuildGauge(), "queue_requests", "Requests waiting or running").Add({});
  Gauge& queue_tokens = add(BuildGauge(), "queue_tokens", "Tokens waiting or running").Add({});
  Counter& tokens = add(BuildCounter(), "tokens_total", "Tokens run through a model").Add({});
  Histogram& batch_texts =
      add(BuildHistogram(), "batch_texts", "Texts in a batch").Add({}, doublings(1, 12));
  Histogram& batch_tokens =
      add(BuildHistogram(), "batch_tokens", "Tokens in a batch").Add({}, doublings(8, 14));
  Histogram& batch_seconds =
      add(BuildHistogram(), "batch_duration_seconds", "The time to run a batch")
          .Add({}, seconds_buckets());
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {}
Metrics::~Metrics() = default;

void Metrics::count_request(const std::string& route, int status,
                            std::chrono::duration<double> time) {
  families_->requests.Add({{"route", route}, {"status", std::to_string(status)}}).Increment();
  families_->request_seconds.Add({{"route", route}}, seconds_buckets()).Observe(time.count());
}

void Metrics::count_batch(const BatchReport& batch) {
  families_->tokens.Increment(static_cast<double>(batch.tokens));
  families_->batch_texts.Observe(static_cast<double>(batch.texts));
  families_->batch_tokens.Observe(static_cast<double>(batch.tokens));
  families_->batch_seconds.Observe(batch.time.count());
}

std::string Metrics::report(const Batcher::Counts& queue) {
  families_->queue_requests.Set(static_cast<double>(queue.requests));
  families_->queue_tokens.Set(static_cast<double>(queue.tokens));
  return prometheus::TextSerializer().Serialize(families_->registry.Collect());
}

}  // namespace server

#include "src/ir/profile.h"

#include "src/core/runtime/context_impl.h"
#include "src/core/runtime/fail.h"

namespace jagged {
namespace {

// So that a profile that is never stopped cannot fill a server's memory.
constexpr size_t kMaxProfiledEvents = 100'000;

// A batch appears as its values, whose sizes are the ones that explain a time.
std::string describe_inputs(const Call& call) {
  std::string text;
  for (const Value& input : call.inputs) {
    const auto* tensor = std::get_if<Tensor>(&input);
    const auto* batch = std::get_if<JaggedTensor>(&input);
    if (tensor == nullptr && batch == nullptr) continue;
    if (!text.empty()) text += ", ";
    text += tensor != nullptr ? describe(*tensor)
                              : fmt::format("{} in {} sequences", describe(batch->values()),
                                            batch->size(0).value());
  }
  return text;
}

}  // namespace

void Profile::measure(const Call& call, Stream* stream, const std::function<void()>& body) {
  Event event{std::string(call.name), describe_inputs(call), Clock::now()};
  if (stream != nullptr) event.gpu_start = stream->timestamp();
  body();
  if (stream != nullptr) event.gpu_end = stream->timestamp();
  event.end = Clock::now();
  events_.push_back(std::move(event));
  if (events_.size() > kMaxProfiledEvents) {
    events_.pop_front();
    ++dropped_;
  }
}

void Context::start_profile() {
  impl_->profile = std::make_shared<Profile>();
  for (auto& [index, companion] : impl_->companions) companion.profile = impl_->profile;
}

void Context::stop_profile() {
  if (impl_->profile) impl_->profile->is_running = false;
}

}  // namespace jagged

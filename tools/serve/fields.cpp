#include "tools/serve/fields.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <functional>

#include "tools/serve/refusal.h"

namespace server {
namespace {

// A value takes many times its bytes in memory, so this pass first refuses what no real request
// has.
class SizeCheck final : public Json::json_sax_t {
 public:
  explicit SizeCheck(int64_t most_ids_per_text)
      : numbers_left_(kMaxTexts * (most_ids_per_text + kFieldsPerText)) {}

  bool null() override { return spend(numbers_left_); }
  bool boolean(bool /*value*/) override { return spend(numbers_left_); }
  bool number_integer(int64_t /*value*/) override { return spend(numbers_left_); }
  bool number_unsigned(uint64_t /*value*/) override { return spend(numbers_left_); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return spend(numbers_left_);
  }
  bool string(std::string& /*value*/) override { return spend(strings_left_); }
  bool key(std::string& /*value*/) override { return spend(strings_left_); }
  bool binary(Json::binary_t& /*value*/) override { return spend(strings_left_); }
  bool start_object(size_t /*size*/) override { return enter(); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_object() override { return depth_-- > 0; }
  bool end_array() override { return depth_-- > 0; }
  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    refuse(fmt::format("the body is not valid JSON: {}", error.what()));
  }

 private:
  static constexpr int kDeepest = 16;
  static constexpr int64_t kFieldsPerText = 32;

  static bool spend(int64_t& left) {
    if (--left < 0) refuse(fmt::format("the body has more values than {} texts need", kMaxTexts));
    return true;
  }

  bool enter() {
    if (++depth_ > kDeepest)
      refuse(fmt::format("the body is nested deeper than {} levels", kDeepest));
    return spend(containers_left_);
  }

  int depth_ = 0;
  int64_t containers_left_ = 4 * kMaxTexts;
  int64_t strings_left_ = 2 * kFieldsPerText * kMaxTexts;
  int64_t numbers_left_;
};

// Without case, separators or a plural's ending.
std::string stem(std::string_view name) {
  std::string result = lower_case(std::string(name));
  std::erase_if(result, [](char c) { return c == '_' || c == '-' || c == ' '; });
  if (result.ends_with('s')) result.pop_back();
  return result;
}

// Long names may also differ by one letter, or by two that are swapped.
bool is_misspelling(std::string_view name, std::string_view known) {
  const std::string typed = stem(name);
  const std::string meant = stem(known);
  std::string_view a = typed;
  std::string_view b = meant;
  for (; !a.empty() && !b.empty() && a.front() == b.front(); b.remove_prefix(1)) a.remove_prefix(1);
  for (; !a.empty() && !b.empty() && a.back() == b.back(); b.remove_suffix(1)) a.remove_suffix(1);
  if (meant.size() < 8) return a.empty() && b.empty();
  return std::max(a.size(), b.size()) <= 1 || (a.size() == 2 && std::ranges::is_permutation(a, b));
}

}  // namespace

Fields::Fields(std::string_view body, int64_t most_ids_per_text) {
  SizeCheck check(most_ids_per_text);
  Json::sax_parse(body, &check);
  object_ = Json::parse(body);
  if (!object_.is_object()) refuse("the body must be a JSON object");
}

const Json* Fields::find(std::string_view name) {
  known_.push_back(name);
  const auto found = object_.find(name);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

const Json& Fields::require(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) refuse(fmt::format("the field {} is missing", name));
  return *value;
}

std::optional<std::string> Fields::text(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse(fmt::format("{} must be a string", name));
  return value->get<std::string>();
}

std::optional<bool> Fields::flag(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse(fmt::format("{} must be true or false", name));
  return value->get<bool>();
}

std::optional<int64_t> Fields::integer(std::string_view name, int64_t least) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number_integer() || value->get<double>() < static_cast<double>(least)) {
    refuse(fmt::format("{} must be an integer of at least {}", name, least));
  }
  return static_cast<int64_t>(std::min(value->get<double>(), 1e18));
}

void Fields::expect(std::string_view name, std::initializer_list<std::string_view> harmless) {
  const Json* value = find(name);
  if (value == nullptr || std::ranges::count(harmless, value->dump()) > 0) return;
  refuse(fmt::format("{} would change the result, and this server supports it only as {}", name,
                     fmt::join(harmless.begin(), harmless.end(), " or ")));
}

void Fields::refuse_misspellings() const {
  for (const auto& [name, value] : object_.items()) {
    constexpr size_t kLongestName = 64;
    if (value.is_null() || name.size() > kLongestName || std::ranges::count(known_, name) > 0)
      continue;
    const auto meant =
        std::ranges::find_if(known_, std::bind_front(is_misspelling, std::string_view(name)));
    if (meant != known_.end()) refuse(fmt::format("there is no field {}; write {}", name, *meant));
  }
}

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

std::string json_text(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace server

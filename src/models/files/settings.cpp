#include "src/models/files/settings.h"

#include <fmt/ranges.h>
#include <jagged/error.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>

namespace jagged::models {

using nlohmann::json;

namespace {

bool is_deeper_than(int levels, const json& value) {
  if (!value.is_structured()) return false;
  const auto is_deep = [&](const json& part) { return is_deeper_than(levels - 1, part); };
  return levels == 0 || std::any_of(value.begin(), value.end(), is_deep);
}

}  // namespace

struct Settings::File {
  std::string path;
  json root;
};

Settings Settings::read(const std::filesystem::path& file) {
  if (!std::filesystem::exists(file)) throw FileError(file.string() + " is missing");
  return read_if_present(file);
}

Settings Settings::read_if_present(const std::filesystem::path& file) {
  json root;
  // A dangling link is a broken download, not an absent file.
  if (std::filesystem::exists(std::filesystem::symlink_status(file))) {
    std::ifstream stream(file, std::ios::binary);
    try {
      if (!stream) throw FileError("the file cannot be opened");
      root = json::parse(stream);
      // Printing a value recurses. A callback could check this too, but in quadratic time.
      if (is_deeper_than(64, root)) throw FileError("its values are nested too deeply");
    } catch (const std::exception& error) {
      throw FileError(fmt::format("cannot read {}: {:.200}", file.string(), error.what()));
    }
  }
  Settings settings;
  settings.file_ = std::make_shared<File>(File{file.string(), std::move(root)});
  settings.value_ = &settings.file_->root;
  return settings;
}

bool Settings::is_set() const { return value_ != nullptr && !value_->is_null(); }
bool Settings::is_text() const { return is_set() && value_->is_string(); }
bool Settings::is_object() const { return is_set() && value_->is_object(); }
bool Settings::is_list() const { return is_set() && value_->is_array(); }
bool Settings::is_empty() const { return !is_set() || value_->empty(); }

Settings Settings::child(std::string key, const json* value) const {
  Settings result;
  result.file_ = file_;
  result.value_ = value;
  result.parents_ = key_.empty() ? parents_ : parents_ + key_ + ".";
  result.key_ = std::move(key);
  return result;
}

Settings Settings::operator[](std::string_view key) const {
  if (!is_set()) return child(std::string(key), nullptr);
  if (!is_object()) refuse("but must be an object");
  const auto found = value_->find(key);
  return child(std::string(key), found == value_->end() ? nullptr : &*found);
}

std::vector<Settings> Settings::items() const {
  if (!is_set()) return {};
  if (!value_->is_structured()) refuse("but must be a list or an object");
  std::vector<Settings> result;
  result.reserve(value_->size());
  for (const auto& item : value_->items()) result.push_back(child(item.key(), &item.value()));
  return result;
}

std::pair<Settings, Settings> Settings::pair() const {
  if (!is_list() || value_->size() != 2) refuse("but must be a list of two");
  return {child("0", &value_->front()), child("1", &value_->back())};
}

bool Settings::contains(std::string_view text) const {
  return is_list() && std::ranges::count(*value_, json(text)) > 0;
}

bool Settings::flag(bool fallback) const {
  if (!is_set()) return fallback;
  if (!value_->is_boolean()) refuse("but must be true or false");
  return value_->get<bool>();
}

double Settings::number(double fallback) const {
  if (!is_set()) return fallback;
  if (!value_->is_number()) refuse("but must be a number");
  return value_->get<double>();
}

int32_t Settings::integer(int32_t least) const {
  constexpr int32_t kLimit = std::numeric_limits<int32_t>::max();
  if (!is_set() || !value_->is_number_integer() || number(0) < least || number(0) > kLimit) {
    refuse(fmt::format("but must be an integer from {} to {}", least, kLimit));
  }
  return value_->get<int32_t>();
}

int32_t Settings::integer(int32_t least, int32_t fallback) const {
  return is_set() ? integer(least) : fallback;
}

std::string Settings::text() const {
  if (!is_text()) refuse("but must be a string");
  return value_->get<std::string>();
}

std::string Settings::text(std::string_view fallback) const {
  return is_set() ? text() : std::string(fallback);
}

void Settings::expect(std::initializer_list<std::string_view> supported) const {
  if (!is_set() || std::ranges::count(supported, value_->dump()) > 0) return;
  refuse(fmt::format("but jagged supports only {}",
                     fmt::join(supported.begin(), supported.end(), " or ")));
}

void Settings::expect_empty() const {
  if (!is_empty()) refuse("but jagged does not support that setting");
}

void Settings::refuse(std::string_view reason) const {
  throw FileError(fmt::format("{}: {} is {:.100}, {}", file_ ? file_->path : "",
                              key_.empty() ? "the content" : parents_ + key_,
                              is_set() ? value_->dump() : "not set", reason));
}

}  // namespace jagged::models

#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace jagged::models {

// A value in one of a model's JSON files, which may be absent. Its errors name the file and the
// key.
class Settings {
 public:
  // Absent.
  Settings() = default;

  static Settings read(const std::filesystem::path& file);
  static Settings read_if_present(const std::filesystem::path& file);

  bool is_present() const { return value_ != nullptr; }
  // Neither absent nor null.
  bool is_set() const;
  bool is_text() const;
  bool is_object() const;
  bool is_list() const;
  // Not set, or a list or an object of nothing.
  bool is_empty() const;
  // This if it is set, or else `other`.
  Settings or_else(const Settings& other) const { return is_set() ? *this : other; }

  Settings operator[](std::string_view key) const;
  // Of a list or an object; none if this is not set.
  std::vector<Settings> items() const;
  // Of a list of two.
  std::pair<Settings, Settings> pair() const;
  // Whether it is a list that has this text.
  bool contains(std::string_view text) const;
  const std::string& key() const { return key_; }

  bool flag(bool fallback) const;
  double number(double fallback) const;
  int32_t integer(int32_t least) const;
  int32_t integer(int32_t least, int32_t fallback) const;
  std::string text() const;
  std::string text(std::string_view fallback) const;

  // Refuses a value that is set and is none of `supported`, which are written as JSON.
  void expect(std::initializer_list<std::string_view> supported) const;
  void expect_empty() const;
  // Throws "<file>: <key> is <value>, <reason>".
  [[noreturn]] void refuse(std::string_view reason) const;

 private:
  struct File;

  Settings child(std::string key, const nlohmann::json* value) const;

  std::shared_ptr<File> file_;
  const nlohmann::json* value_ = nullptr;
  // The keys that lead to key_, each followed by a dot.
  std::string parents_;
  std::string key_;
};

}  // namespace jagged::models

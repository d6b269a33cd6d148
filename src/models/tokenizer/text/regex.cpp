// Oniguruma's regular expressions, on PCRE2.

#define PCRE2_CODE_UNIT_WIDTH 8

#include <fmt/format.h>
#include <jagged/error.h>
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <new>

#include "src/models/tokenizer/text/character_tables.h"
#include "src/models/tokenizer/text/pattern.h"
#include "src/models/tokenizer/text/utf8.h"

namespace jagged::models::tokenizer {
namespace {

std::string pcre2_message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

template <class Object>
std::shared_ptr<Object> owned(Object* object, void (*release)(Object*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

class Pcre2 {
 public:
  explicit Pcre2(const std::string& regex)
      : limits_(owned(pcre2_match_context_create(nullptr), pcre2_match_context_free)) {
    constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
    int error = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(regex.data()), regex.size(),
                                     kOptions, &error, &offset, nullptr);
    if (code == nullptr) throw InvalidArgument("but PCRE2 finds: " + pcre2_message(error));
    code_ = owned(code, pcre2_code_free);
    // Where this fails, PCRE2 interprets the pattern.
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
    // The usual limit would refuse a run of millions of spaces, each of which costs a step.
    pcre2_set_match_limit(limits_.get(), 1U << 30);
  }

  bool for_each_match(std::string_view text, const MatchSink& sink) const {
    const auto match = owned(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match.get());
    // To check the text's UTF-8 again for each match would take quadratic time.
    uint32_t options = PCRE2_NO_UTF_CHECK;
    for (size_t from = 0; from < text.size(); from = found[1]) {
      const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                     text.size(), from, options, match.get(), limits_.get());
      if (status == PCRE2_ERROR_NOMATCH) break;
      if (status < 0) {
        throw InvalidArgument("the tokenizer's pattern fails on it: " + pcre2_message(status));
      }
      if (!sink(found[0], found[1])) return false;
      options |= PCRE2_NOTEMPTY_ATSTART;
    }
    return true;
  }

  bool is_found_in(std::string_view text) const {
    return !for_each_match(text, [](size_t /*begin*/, size_t /*end*/) { return false; });
  }

 private:
  std::shared_ptr<pcre2_code> code_;
  std::shared_ptr<pcre2_match_context> limits_;
};

// The two libraries may know different versions of Unicode. So for matching, a character that PCRE2
// puts in another category gives way to one that both put in the right one.
class StandIns {
 public:
  StandIns() {
    for (const tables::CategoryRun& run : tables::kCategories) {
      const std::string_view name = run.name;
      if (members_.contains(name)) continue;
      // PCRE2 takes U+180E for a space, as Unicode once did.
      const bool has_spaces = name.starts_with('Z') || name == "Cc";
      members_.emplace(name, fmt::format("{}\\p{{{}}}", has_spaces ? "" : "(?!\\s)", name));
    }
    for (const tables::CategoryRun& run : tables::kCategories) {
      std::string first;
      append_character(first, run.first);
      if (members_.at(run.name).is_found_in(first)) {
        stand_ins_.try_emplace({run.name, first.size()}, first);
      }
    }
  }

  // Each character keeps its length, so that offsets hold for both texts.
  std::string applied_to(std::string_view text) const {
    std::string result(text);
    for (std::string_view rest = text; !rest.empty();) {
      const size_t begin = text.size() - rest.size();
      const char32_t character = take_character(rest);
      if (character < 0x80) continue;
      const size_t size = text.size() - rest.size() - begin;
      const std::string_view category = general_category(character);
      if (members_.at(category).is_found_in(text.substr(begin, size))) continue;
      const auto stand_in = stand_ins_.find({category, size});
      if (stand_in != stand_ins_.end()) stand_in->second.copy(&result[begin], size);
    }
    return result;
  }

 private:
  std::map<std::string_view, Pcre2> members_;
  // By category and length.
  std::map<std::pair<std::string_view, size_t>, std::string> stand_ins_;
};

// What both libraries accept, with two meanings.
void expect_common_syntax(std::string_view regex) {
  const auto refuse = [](std::string_view what) {
    throw InvalidArgument(fmt::format("but jagged does not support {} in a pattern", what));
  };
  bool is_in_class = false;
  for (size_t i = 0; i < regex.size(); ++i) {
    const std::string_view next = regex.substr(i, 2);
    if (next[0] == '\\') {
      if (next.find_first_of("wWbBhHvK") == 1) refuse(next);
      ++i;
      const bool has_braces =
          regex.substr(i).find_first_of("pPx") == 0 && regex.substr(i + 1).starts_with('{');
      if (has_braces) i = std::min(regex.find('}', i), regex.size());
    } else if (is_in_class) {
      if (next[0] == '[' || next == "&&") refuse("a class within a class");
      is_in_class = next[0] != ']';
    } else {
      if (next == "}+" || next == "{," || regex.substr(i).starts_with("(?m")) refuse(next);
      is_in_class = next[0] == '[';
    }
  }
}

}  // namespace

Pattern regex_pattern(const std::string& regex) {
  expect_common_syntax(regex);
  return [compiled = Pcre2(regex)](std::string_view text, const MatchSink& sink) {
    static const StandIns stand_ins;
    return compiled.for_each_match(stand_ins.applied_to(text), sink);
  };
}

}  // namespace jagged::models::tokenizer

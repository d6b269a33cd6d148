#include "src/models/tokenizer/stages/pre_tokenizers.h"

#include <algorithm>
#include <array>
#include <utility>

#include "src/models/tokenizer/stages/stages.h"
#include "src/models/tokenizer/text/pattern.h"
#include "src/models/tokenizer/text/utf8.h"

namespace jagged::models::tokenizer {
namespace {

// What becomes of the delimiters at which a word is cut.
enum class Delimiter : uint8_t {
  removed,
  isolated,
  merged_with_previous,
  merged_with_next,
  contiguous,
};

Delimiter read_delimiter(const Settings& behavior) {
  constexpr std::array<std::string_view, 5> kNames = {"Removed", "Isolated", "MergedWithPrevious",
                                                      "MergedWithNext", "Contiguous"};
  const auto* name = std::ranges::find(kNames, behavior.text("Isolated"));
  if (name == kNames.end()) behavior.refuse("but jagged's tokenizer has no such behavior");
  return static_cast<Delimiter>(name - kNames.begin());
}

bool stay_together(Delimiter rule, bool left_is_delimiter, bool right_is_delimiter) {
  if (rule == Delimiter::merged_with_previous) return !left_is_delimiter && right_is_delimiter;
  if (rule == Delimiter::merged_with_next) return left_is_delimiter && !right_is_delimiter;
  return rule == Delimiter::contiguous && left_is_delimiter == right_is_delimiter;
}

// Takes a word's delimiters and the spans between them, in order, and passes on its parts.
class Cutter {
 public:
  Cutter(Word word, Delimiter rule, const WordSink& sink) : word_(word), rule_(rule), sink_(sink) {}

  size_t position() const { return end_; }

  bool advance_to(size_t end, bool is_delimiter) {
    if (!stay_together(rule_, ends_in_delimiter_, is_delimiter) && !cut()) return false;
    end_ = end;
    ends_in_delimiter_ = is_delimiter;
    return true;
  }

  bool cut() {
    const size_t begin = std::exchange(begin_, end_);
    if (begin == end_ || (rule_ == Delimiter::removed && ends_in_delimiter_)) return true;
    return sink_({word_.text.substr(begin, end_ - begin), word_.is_first && begin == 0});
  }

 private:
  Word word_;
  Delimiter rule_;
  const WordSink& sink_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool ends_in_delimiter_ = false;
};

// The matches are the delimiters or, inverted, what lies between them is.
PreTokenizer splitting(Pattern pattern, Delimiter rule, bool invert = false) {
  return [pattern = std::move(pattern), rule, invert](Word word, const WordSink& sink) {
    Cutter cutter(word, rule, sink);
    const auto pass_gap = [&](size_t end) {
      return end == cutter.position() || cutter.advance_to(end, invert);
    };
    const auto pass_match = [&](size_t begin, size_t end) {
      return pass_gap(begin) && cutter.advance_to(end, !invert);
    };
    return pattern(word.text, std::ref(pass_match)) && pass_gap(word.text.size()) && cutter.cut();
  };
}

PreTokenizer splitting(CharacterClass kind, Delimiter rule) {
  return splitting(class_pattern(kind), rule);
}

PreTokenizer at_white_space() { return splitting(CharacterClass::white_space, Delimiter::removed); }

PreTokenizer prepending(std::string prefix, PrependScheme scheme) {
  return [prefix = std::move(prefix), scheme](Word word, const WordSink& sink) {
    const bool wants_it =
        scheme == PrependScheme::always || (scheme == PrependScheme::first && word.is_first);
    if (!wants_it || word.text.starts_with(prefix)) return sink(word);
    return sink({prefix + std::string(word.text), word.is_first});
  };
}

PreTokenizers metaspace(const std::string& mark, PrependScheme scheme, bool splits) {
  const auto mark_spaces = [mark, space = literal_pattern(" ")](Word word, const WordSink& sink) {
    return sink({replace_all(word.text, space, mark), word.is_first});
  };
  PreTokenizers steps = {mark_spaces, prepending(mark, scheme)};
  if (splits) steps.push_back(splitting(literal_pattern(mark), Delimiter::merged_with_next));
  return steps;
}

// The bytes that print as themselves in Latin-1 stay, and the others follow on from U+0100.
constexpr std::array<char32_t, 256> kByteCharacters = [] {
  std::array<char32_t, 256> characters{};
  for (char32_t byte = 0, next = 256; byte < 256; ++byte) {
    const bool prints = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = prints ? byte : next++;
  }
  return characters;
}();

bool show_bytes(Word word, const WordSink& sink) {
  std::string shown;
  for (const uint8_t byte : word.text) append_character(shown, kByteCharacters[byte]);
  return sink({shown, word.is_first});
}

PreTokenizers read_pre_tokenizer(const Settings& step) {
  const std::string type = step["type"].text();
  if (type == "BertPreTokenizer") return bert_pre_tokenizers();
  if (type == "WhitespaceSplit") return {at_white_space()};
  if (type == "Whitespace") {
    return {at_white_space(), splitting(CharacterClass::word, Delimiter::contiguous)};
  }
  if (type == "Punctuation") {
    return {splitting(CharacterClass::punctuation, read_delimiter(step["behavior"]))};
  }
  if (type == "Digits") {
    const bool apart = step["individual_digits"].flag(false);
    return {
        splitting(CharacterClass::numeric, apart ? Delimiter::isolated : Delimiter::contiguous)};
  }
  if (type == "Split") {
    return {splitting(read_pattern(step["pattern"]), read_delimiter(step["behavior"]),
                      step["invert"].flag(false))};
  }
  if (type == "ByteLevel") {
    return byte_level_pre_tokenizers(step["add_prefix_space"].flag(true),
                                     step["use_regex"].flag(true));
  }
  if (type == "Metaspace") {
    const Settings mark = step["replacement"];
    if (mark.text().empty()) mark.refuse("but must be a character");
    return metaspace(mark.text(), read_prepend_scheme(step), step["split"].flag(true));
  }
  refuse_step(step);
}

}  // namespace

PreTokenizers read_pre_tokenizers(const Settings& stage) {
  PreTokenizers all;
  for (const Settings& step : steps_of(stage, "pretokenizers")) {
    std::ranges::move(read_pre_tokenizer(step), std::back_inserter(all));
  }
  // Each one calls the next, and so takes room on the stack.
  if (all.size() > 64) stage.refuse("which has more than 64 steps");
  return all;
}

bool pre_tokenize(Word word, std::span<const PreTokenizer> steps, const WordSink& sink) {
  if (steps.empty()) return sink(word);
  const auto go_on = [&](Word part) { return pre_tokenize(part, steps.subspan(1), sink); };
  return steps[0](word, std::ref(go_on));
}

PreTokenizers bert_pre_tokenizers() {
  return {at_white_space(), splitting(CharacterClass::punctuation, Delimiter::isolated)};
}

PreTokenizers byte_level_pre_tokenizers(bool add_prefix_space, bool use_regex) {
  constexpr auto kWords =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  PreTokenizers steps;
  if (add_prefix_space) steps.push_back(prepending(" ", PrependScheme::always));
  if (use_regex) steps.push_back(splitting(regex_pattern(kWords), Delimiter::isolated));
  steps.emplace_back(show_bytes);
  return steps;
}

PreTokenizers sentence_piece_pre_tokenizers(bool add_prefix_space) {
  PreTokenizers steps =
      metaspace("▁", add_prefix_space ? PrependScheme::always : PrependScheme::never, true);
  steps.insert(steps.begin(), at_white_space());
  return steps;
}

std::optional<uint8_t> byte_of(char32_t character) {
  const auto* found = std::ranges::find(kByteCharacters, character);
  if (found == kByteCharacters.end()) return std::nullopt;
  return found - kByteCharacters.begin();
}

PrependScheme read_prepend_scheme(const Settings& metaspace) {
  // Older files have this flag in its place.
  if (!metaspace["add_prefix_space"].flag(true)) return PrependScheme::never;
  const Settings scheme = metaspace["prepend_scheme"];
  scheme.expect({R"("always")", R"("first")", R"("never")"});
  if (scheme.text("always") == "always") return PrependScheme::always;
  return scheme.text() == "first" ? PrependScheme::first : PrependScheme::never;
}

}  // namespace jagged::models::tokenizer

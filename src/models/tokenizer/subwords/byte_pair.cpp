// Byte-pair encoding starts from a word's characters, and merges neighbours in the order in which
// the merges were learnt.

#include <fmt/format.h>
#include <jagged/error.h>

#include <queue>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "src/models/files/lines.h"
#include "src/models/tokenizer/subwords/subwords.h"
#include "src/models/tokenizer/text/utf8.h"

namespace jagged::models::tokenizer {
namespace {

struct BytePairOptions {
  // Without one, an unknown character is dropped.
  std::optional<int32_t> unknown = {};
  bool fuses_unknown = false;
  bool falls_back_to_bytes = false;
  // Takes a word that is in the vocabulary as it is, whether or not the merges lead to it.
  bool prefers_whole_words = false;
};

class BytePair {
 public:
  BytePair(SharedVocabulary vocabulary, const BytePairOptions& options)
      : vocabulary_(std::move(vocabulary)), options_(options) {}

  // After all earlier ones. Gives false if the vocabulary lacks a part or the result.
  bool add_merge(const std::string& left, const std::string& right) {
    const Trie& tokens = vocabulary_->trie();
    const auto first = tokens.find(left), second = tokens.find(right);
    const auto merged = tokens.find(left + right);
    if (!first || !second || !merged) return false;
    merges_[key(*first, *second)] = {.rank = ranks_++, .id = *merged};
    return true;
  }

  // With a space between the two parts.
  bool add_merge(std::string_view line) {
    const size_t space = line.find(' ');
    return space < line.size() &&
           add_merge(std::string(line.substr(0, space)), std::string(line.substr(space + 1)));
  }

  void operator()(std::string_view word, TokenIds& ids) const {
    if (options_.prefers_whole_words) {
      if (const auto whole = vocabulary_->trie().find(word)) return ids.push_back(*whole);
    }
    TokenIds tokens = characters_of(word);
    merge_all(tokens);
    ids.insert(ids.end(), tokens.begin(), tokens.end());
  }

 private:
  struct Merge {
    int32_t rank = 0;
    int32_t id = 0;
  };

  static uint64_t key(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

  TokenIds characters_of(std::string_view word) const {
    TokenIds ids;
    bool follows_unknown = false;
    while (!word.empty()) {
      const std::string_view character = take_character_bytes(word);
      const std::optional<int32_t> id = vocabulary_->trie().find(character);
      if (id) ids.push_back(*id);
      const bool is_known =
          id || (options_.falls_back_to_bytes && vocabulary_->append_bytes(character, ids));
      if (!is_known && options_.unknown && !(follows_unknown && options_.fuses_unknown)) {
        ids.push_back(*options_.unknown);
      }
      follows_unknown = !is_known;
    }
    return ids;
  }

  // The tokens are a linked list, and a heap holds the merges, so a long word is not scanned again
  // for each one.
  void merge_all(TokenIds& ids) const {
    constexpr int32_t kMergedAway = -1;
    struct Links {
      int64_t previous, next;
    };
    const int64_t count = std::ssize(ids);
    std::vector<Links> links;
    links.reserve(count);
    for (int64_t i = 0; i < count; ++i) links.push_back({i - 1, i + 1});

    const auto merge_at = [&](int64_t left) -> const Merge* {
      if (left < 0 || ids[left] == kMergedAway || links[left].next == count) return nullptr;
      const auto found = merges_.find(key(ids[left], ids[links[left].next]));
      return found == merges_.end() ? nullptr : &found->second;
    };
    // A merge's rank, the place of its left token, and its result.
    using Candidate = std::tuple<int32_t, int64_t, int32_t>;
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto offer = [&](int64_t left) {
      if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left, merge->id);
    };
    for (int64_t i = 0; i < count; ++i) offer(i);

    while (!candidates.empty()) {
      const auto [rank, left, id] = candidates.top();
      candidates.pop();
      // Another merge may have taken one of the two since.
      if (const Merge* merge = merge_at(left); merge == nullptr || merge->id != id) continue;
      const int64_t right = links[left].next;
      ids[left] = id;
      ids[right] = kMergedAway;
      links[left].next = links[right].next;
      if (links[left].next < count) links[links[left].next].previous = left;
      offer(links[left].previous);
      offer(left);
    }
    std::erase(ids, kMergedAway);
  }

  SharedVocabulary vocabulary_;
  BytePairOptions options_;
  std::unordered_map<uint64_t, Merge> merges_;
  int32_t ranks_ = 0;
};

constexpr std::string_view kBadMerge = "is not two tokens of the vocabulary that make a third";

}  // namespace

SubwordModel byte_pair(const SharedVocabulary& vocabulary, const Settings& model) {
  model["dropout"].expect({"0", "0.0"});
  model["continuing_subword_prefix"].expect({R"("")"});
  model["end_of_word_suffix"].expect({R"("")"});
  BytePairOptions options{.fuses_unknown = model["fuse_unk"].flag(false),
                          .falls_back_to_bytes = model["byte_fallback"].flag(false),
                          .prefers_whole_words = model["ignore_merges"].flag(false)};
  if (const Settings unknown = model["unk_token"]; unknown.is_set()) {
    options.unknown = vocabulary->id_of(unknown.text(), unknown);
  }
  BytePair result(vocabulary, options);
  for (const Settings& merge : model["merges"].items()) {
    if (merge.is_text() ? result.add_merge(merge.text())
                        : result.add_merge(merge.pair().first.text(), merge.pair().second.text())) {
      continue;
    }
    merge.refuse(fmt::format("which {}", kBadMerge));
  }
  return result;
}

SubwordModel byte_pair(const SharedVocabulary& vocabulary, const std::filesystem::path& merges) {
  BytePair result(vocabulary, {});
  int64_t number = 0;
  for_each_line(merges, [&](std::string_view line) {
    ++number;
    if (line.empty() || line.starts_with("#version") || result.add_merge(line)) return;
    throw FileError(fmt::format("{}: line {} {}", merges.string(), number, kBadMerge));
  });
  return result;
}

}  // namespace jagged::models::tokenizer

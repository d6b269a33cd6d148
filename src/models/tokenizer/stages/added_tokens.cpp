#include "src/models/tokenizer/stages/added_tokens.h"

#include <algorithm>

#include "src/models/tokenizer/text/characters.h"
#include "src/models/tokenizer/text/utf8.h"

namespace jagged::models::tokenizer {
namespace {

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_in(take_last_character(before), CharacterClass::word)) ||
         (!after.empty() && is_in(take_character(after), CharacterClass::word));
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(const std::vector<AddedToken>& all, bool normalized,
                                   const std::vector<Normalizer>& normalizers) {
  for (AddedToken token : all) {
    if (token.normalized != normalized) continue;
    if (normalized) token.text = normalize(token.text, normalizers);
    tokens_.push_back(std::move(token));
  }
  std::vector<Trie::Entry> entries;
  entries.reserve(tokens_.size());
  for (const AddedToken& token : tokens_) entries.emplace_back(token.text, entries.size());
  trie_ = Trie(std::move(entries));
}

bool AddedTokenFinder::split(Word text, const IdSink& on_token, const WordSink& on_text) const {
  const std::string_view whole = text.text;
  size_t done = 0;
  const auto pass_on = [&](std::string_view part) {
    return part.empty() || on_text({part, text.is_first && done == 0});
  };
  for (size_t at = 0; at < whole.size() && !tokens_.empty();) {
    const std::optional<Trie::Match> match = trie_.longest_prefix(whole.substr(at));
    const size_t begin = std::exchange(at, at + (match ? match->length : 1));
    if (!match) continue;
    const AddedToken& token = tokens_[match->value];
    if (token.single_word && touches_word(whole.substr(0, begin), whole.substr(at))) continue;

    // The last token may have taken in the white space that this one is made of.
    const std::string_view before = whole.substr(done, std::max(begin, done) - done);
    if (!pass_on(token.lstrip ? without_trailing_space(before) : before)) return false;
    if (!on_token(token.id)) return false;
    const std::string_view after = whole.substr(token.rstrip ? std::max(at, done) : at);
    done = whole.size() - (token.rstrip ? without_leading_space(after) : after).size();
  }
  return pass_on(whole.substr(done));
}

}  // namespace jagged::models::tokenizer

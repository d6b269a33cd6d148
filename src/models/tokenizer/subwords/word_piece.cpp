// WordPiece takes the longest token that fits, again and again. If ever none does, the whole word
// is unknown.

#include <algorithm>
#include <utility>

#include "src/models/tokenizer/subwords/subwords.h"
#include "src/models/tokenizer/text/utf8.h"

namespace jagged::models::tokenizer {
namespace {

// Without their prefix.
Trie continuations_of(const Vocabulary& vocabulary, std::string_view prefix) {
  std::vector<Trie::Entry> entries;
  for (int32_t id = 0; const std::string_view token : vocabulary.tokens()) {
    if (token.starts_with(prefix)) entries.emplace_back(token.substr(prefix.size()), id);
    ++id;
  }
  return Trie(std::move(entries));
}

}  // namespace

SubwordModel word_piece(const SharedVocabulary& vocabulary, const WordPieceOptions& options) {
  return [vocabulary, options, continuations = continuations_of(*vocabulary, options.prefix)](
             std::string_view word, TokenIds& ids) {
    if (std::ssize(word) - std::ranges::count_if(word, is_continuation) > options.longest_word) {
      return ids.push_back(options.unknown);
    }
    const size_t before = ids.size();
    for (const Trie* tokens = &vocabulary->trie(); !word.empty(); tokens = &continuations) {
      const std::optional<Trie::Match> token = tokens->longest_prefix(word);
      if (!token) {
        ids.resize(before);
        return ids.push_back(options.unknown);
      }
      ids.push_back(token->value);
      word.remove_prefix(token->length);
    }
  };
}

}  // namespace jagged::models::tokenizer

#include "src/models/tokenizer/subwords/vocabulary.h"

#include <fmt/format.h>

#include <algorithm>

#include "src/models/files/lines.h"
#include "src/models/tokenizer/text/characters.h"

namespace jagged::models::tokenizer {

Vocabulary::Vocabulary(const Entries& entries) : trie_({entries.begin(), entries.end()}) {
  bool has_empty_token = false;
  for (const auto& [token, id] : entries) {
    if (id >= std::ssize(tokens_)) tokens_.resize(id + 1);
    tokens_[id] = token;
    has_empty_token |= token.empty();
    if (trie_.find(token) == id) ++count_;
  }
  if (has_empty_token) ++count_;
}

Vocabulary Vocabulary::read(const Settings& listed) {
  // Tokens are kept by id, so a stray id would cost memory.
  constexpr int32_t kLargestId = 1 << 24;
  if (listed.is_empty()) listed.refuse("but must list the tokens");
  Entries entries;
  for (const Settings& entry : listed.items()) {
    if (listed.is_object()) {
      if (entry.integer(0) > kLargestId) entry.refuse(fmt::format("which is past {}", kLargestId));
      entries.emplace_back(entry.key(), entry.integer(0));
    } else {
      entries.emplace_back(entry.pair().first.text(), entries.size());
    }
  }
  return Vocabulary(entries);
}

Vocabulary Vocabulary::read_lines(const std::filesystem::path& file) {
  Entries entries;
  for_each_line(file, [&](std::string_view line) {
    entries.emplace_back(without_trailing_space(line), entries.size());
  });
  return Vocabulary(entries);
}

int32_t Vocabulary::id_of(const std::string& token, const Settings& source) const {
  const std::optional<int32_t> id = trie_.find(token);
  if (!id) source.refuse("and the vocabulary has no " + token);
  return *id;
}

bool Vocabulary::append_bytes(std::string_view text, TokenIds& ids) const {
  const size_t before = ids.size();
  for (const uint8_t byte : text) {
    const std::optional<int32_t> id = trie_.find(fmt::format("<0x{:02X}>", byte));
    if (!id) {
      ids.resize(before);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

}  // namespace jagged::models::tokenizer

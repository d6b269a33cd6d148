#include "src/models/tokenizer/text/trie.h"

#include <algorithm>
#include <queue>
#include <span>

namespace jagged::models::tokenizer {

Trie::Trie(std::vector<Entry> entries) : nodes_(1), labels_(1) {
  std::ranges::sort(entries);
  // For each node that has no children yet: the entries below it, and its depth.
  std::queue<std::pair<std::span<const Entry>, size_t>> open;
  open.emplace(entries, 0);
  for (size_t node = 0; !open.empty(); ++node, open.pop()) {
    auto [below, depth] = open.front();
    for (; !below.empty() && below[0].first.size() == depth; below = below.subspan(1)) {
      nodes_[node].value = below[0].second;
    }
    nodes_[node].first_child = nodes_.size();
    while (!below.empty()) {
      const char label = below[0].first[depth];
      size_t count = 1;
      while (count < below.size() && below[count].first[depth] == label) ++count;
      open.emplace(below.first(count), depth + 1);
      below = below.subspan(count);
      nodes_.emplace_back();
      labels_.push_back(label);
      ++nodes_[node].children;
    }
  }
}

std::optional<Trie::Match> Trie::longest_prefix(std::string_view text) const {
  std::optional<Match> longest;
  for_each_prefix(text, [&](Match match) { longest = match; });
  return longest;
}

std::optional<int32_t> Trie::find(std::string_view key) const {
  const std::optional<Match> match = longest_prefix(key);
  return match && match->length == key.size() ? std::optional(match->value) : std::nullopt;
}

}  // namespace jagged::models::tokenizer

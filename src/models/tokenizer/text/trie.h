#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace jagged::models::tokenizer {

// Finds the keys that a text begins with.
class Trie {
 public:
  using Entry = std::pair<std::string_view, int32_t>;

  struct Match {
    size_t length = 0;
    int32_t value = 0;
  };

  // Values may not be negative. Of equal keys, the greatest value counts.
  explicit Trie(std::vector<Entry> entries = {});

  // Shortest first. An empty key never matches.
  template <class Visit>
  void for_each_prefix(std::string_view text, const Visit& visit) const {
    const Node* node = nodes_.data();
    for (size_t length = 1; length <= text.size(); ++length) {
      node = child(*node, text[length - 1]);
      if (node == nullptr) return;
      if (node->value >= 0) visit(Match{length, node->value});
    }
  }

  std::optional<Match> longest_prefix(std::string_view text) const;
  std::optional<int32_t> find(std::string_view key) const;

 private:
  struct Node {
    // Siblings are adjacent.
    uint32_t first_child = 0;
    uint32_t children = 0;
    int32_t value = -1;
  };

  const Node* child(const Node& parent, char label) const {
    const size_t index =
        std::string_view(labels_.data() + parent.first_child, parent.children).find(label);
    return index == std::string_view::npos ? nullptr : &nodes_[parent.first_child + index];
  }

  std::vector<Node> nodes_;
  // The byte that leads to each node.
  std::vector<char> labels_;
};

}  // namespace jagged::models::tokenizer

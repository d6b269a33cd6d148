#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "jagged/models/tokenizer.h"
#include "src/models/files/settings.h"

// The last stage of a tokenizer, which puts special tokens around a text or a pair of texts.
namespace jagged::models::tokenizer {

// Such as [CLS] first [SEP] second [SEP].
struct Template {
  struct Part {
    // Which of the two texts it is, or else its `id`.
    std::optional<size_t> text = {};
    int32_t id = 0;
    int32_t type = 0;
  };

  std::vector<Part> parts;

  int64_t special_tokens() const;
  Tokens fill(std::span<const int32_t> first, std::span<const int32_t> second = {}) const;
};

struct Templates {
  // tokenizer.json's `post_processor`.
  static Templates read(const Settings& stage);
  static Templates bert(int32_t cls, int32_t sep);
  static Templates roberta(int32_t cls, int32_t sep);
  static Templates t5(int32_t end);

  Template single;
  Template pair;
};

}  // namespace jagged::models::tokenizer

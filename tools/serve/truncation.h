#pragma once

#include <jagged/models/tokenizer.h>

#include <string_view>

#include "tools/serve/fields.h"

namespace server {

// What becomes of a text that is too long, from the fields that various servers have for that.
struct Truncation {
  static Truncation read(Fields& fields, const jagged::models::Tokenizer& tokenizer,
                         bool by_default);

  // Refuses tokens that were cut, unless that was asked for. `field` is the way to ask.
  void check(const jagged::models::Tokens& tokens, std::string_view path,
             std::string_view field) const;

  // With the request's own limit, if that is lower than the model's.
  jagged::models::Tokenizer tokenizer;
  bool is_allowed = false;
  bool wants_other_side = false;
};

}  // namespace server

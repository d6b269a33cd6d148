#pragma once

#include <functional>
#include <string>
#include <vector>

#include "src/models/files/settings.h"

// The way back from tokens to text. tokenizers calls these steps decoders.
namespace jagged::models::tokenizer {

// Changes a list of tokens, so that it is nearer to the text when they are joined.
using Detokenizer = std::function<void(std::vector<std::string>& tokens)>;

// tokenizer.json's `decoder`. An unknown step throws only when it runs, since most models never
// decode.
std::vector<Detokenizer> read_detokenizers(const Settings& stage);

Detokenizer word_piece_detokenizer(const std::string& prefix = "##", bool tidies = true);
Detokenizer byte_level_detokenizer();
Detokenizer metaspace_detokenizer(const std::string& mark, bool drops_first_space);

}  // namespace jagged::models::tokenizer

#include "bert/vocabulary.h"

#include <algorithm>
#include <stdexcept>

#include "common/lines.h"
#include "common/settings.h"

namespace bert {
namespace {

using common::Settings;
using Pieces = std::unordered_map<std::string, int32_t>;

// transformers builds BERT's own class from tokenizer_config.json, and takes only the tokens from
// tokenizer.json. A generic class is all as tokenizer.json describes it.
bool is_generic(const Settings& tokenizer_class) {
  tokenizer_class.expect({R"("BertTokenizer")", R"("BertTokenizerFast")",
                          R"("PreTrainedTokenizerFast")", R"("TokenizersBackend")"});
  return !tokenizer_class.text("Bert").starts_with("Bert");
}

void expect_word_piece(const Settings& description) {
  if (!description.is_set()) return;
  description["model"]["type"].expect({R"("WordPiece")"});
  description["model"]["continuing_subword_prefix"].expect({R"("##")"});
  description["model"]["max_input_chars_per_word"].expect({"100"});
  for (const auto& [stage, type] :
       {std::pair("normalizer", "BertNormalizer"), {"pre_tokenizer", "BertPreTokenizer"}}) {
    if (description[stage]["type"].text("") == type) continue;
    description[stage]["type"].refuse(std::string("but this encoder supports only ") + type);
  }
  description["normalizer"]["clean_text"].expect({"true"});
}

TextRules read_rules(const Settings& lower_case, const Settings& strip_accents,
                     const Settings& split_cjk) {
  return {.lower_case = lower_case.flag(true),
          .strip_accents = strip_accents.flag(lower_case.flag(true)),
          .split_cjk = split_cjk.flag(true)};
}

Pieces read_pieces(const std::filesystem::path& folder, const Settings& description) {
  Pieces pieces;
  if (description.is_set()) {
    const Settings listed = description["model"]["vocab"];
    if (!listed.is_object()) listed.refuse("but must give each WordPiece its id");
    for (const Settings& piece : listed.items()) pieces[piece.key()] = piece.integer(0);
  } else if (std::filesystem::exists(folder / "vocab.txt")) {
    int32_t id = 0;
    common::for_each_line(folder / "vocab.txt",
                          [&](auto piece) { pieces[std::string(piece)] = id++; });
  } else {
    throw std::runtime_error(folder.string() + " has neither tokenizer.json nor vocab.txt");
  }
  return pieces;
}

// The files give a token as a string, or as an object with options.
std::string content(const Settings& token, std::string_view fallback = "") {
  if (!token.is_object()) return token.text(fallback);
  if (token["normalized"].flag(false) || token["single_word"].flag(false)) {
    token.refuse("but this encoder supports only added tokens that are matched as they are typed");
  }
  return token["content"].text();
}

int32_t find_id(const Vocabulary& vocabulary, const std::string& text, const Settings& source) {
  const auto special = std::ranges::find(vocabulary.special_tokens, text, &SpecialToken::text);
  if (special != vocabulary.special_tokens.end()) return special->id;
  const auto piece = vocabulary.pieces.find(text);
  if (piece == vocabulary.pieces.end()) source.refuse("and the vocabulary has no " + text);
  return piece->second;
}

// Takes [CLS] and [SEP] from a template that puts one token on each side of the text.
void read_template(const Settings& processor, Vocabulary& vocabulary) {
  const std::vector<Settings> parts = processor["single"].items();
  const auto id = [&](const Settings& name) { return find_id(vocabulary, name.text(), name); };
  if (processor["type"].text("") == "BertProcessing" && processor["cls"].items().size() == 2 &&
      processor["sep"].items().size() == 2) {
    vocabulary.cls = processor["cls"].items()[1].integer(0);
    vocabulary.sep = processor["sep"].items()[1].integer(0);
  } else if (parts.size() == 3 && parts[1]["Sequence"].is_set()) {
    vocabulary.cls = id(parts[0]["SpecialToken"]["id"]);
    vocabulary.sep = id(parts[2]["SpecialToken"]["id"]);
    for (const Settings& part : parts) {
      for (const Settings& kind : part.items()) kind["type_id"].expect({"0"});
    }
  } else {
    processor.refuse("but this encoder supports only [CLS] text [SEP]");
  }
}

void read_special_tokens(const std::filesystem::path& folder, const Settings& config,
                         const Settings& description, bool generic, Vocabulary& vocabulary) {
  const auto add = [&](const Settings& token, std::string_view fallback = "") {
    const std::string text = content(token, fallback);
    if (!text.empty())
      vocabulary.special_tokens.push_back({text, find_id(vocabulary, text, token)});
    return text.empty() ? 0 : vocabulary.special_tokens.back().id;
  };
  for (const Settings& token : description["added_tokens"].items()) {
    if (content(token).empty()) token.refuse("but a token may not be empty");
    vocabulary.special_tokens.push_back({content(token), token["id"].integer(0)});
  }
  for (const Settings& token : config["added_tokens_decoder"].items()) add(token);
  for (const Settings& id : Settings::read_if_present(folder / "added_tokens.json").items()) {
    if (std::ranges::count(vocabulary.special_tokens, id.key(), &SpecialToken::text) > 0) continue;
    id.refuse("but this encoder takes added tokens only from tokenizer.json");
  }

  // A config that lists its added tokens has replaced the older file.
  const Settings older = config["added_tokens_decoder"].is_set()
                             ? Settings()
                             : Settings::read_if_present(folder / "special_tokens_map.json");
  const auto add_named = [&](std::string_view role, std::string_view berts_own) {
    return add(older[role].or_else(config[role]), generic ? "" : berts_own);
  };
  vocabulary.unknown = add_named("unk_token", "[UNK]");
  vocabulary.cls = add_named("cls_token", "[CLS]");
  vocabulary.sep = add_named("sep_token", "[SEP]");
  add_named("pad_token", "[PAD]");
  add_named("mask_token", "[MASK]");
  add_named("bos_token", "");
  add_named("eos_token", "");
  for (const std::string_view list : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Settings& token : older[list].or_else(config[list]).items()) add(token);
  }
}

}  // namespace

Vocabulary Vocabulary::read(const std::filesystem::path& folder) {
  const Settings config = Settings::read_if_present(folder / "tokenizer_config.json");
  const Settings model = Settings::read_if_present(folder / "config.json");
  const bool generic = is_generic(config["tokenizer_class"].or_else(model["tokenizer_class"]));
  const Settings description =
      (generic ? Settings::read : Settings::read_if_present)(folder / "tokenizer.json");
  expect_word_piece(description);
  config["truncation_side"]
      .or_else(description["truncation"]["direction"])
      .expect({R"("right")", R"("Right")"});
  config["split_special_tokens"].expect({"false"});

  Vocabulary vocabulary;
  vocabulary.pieces = read_pieces(folder, description);
  read_special_tokens(folder, config, description, generic, vocabulary);
  if (generic) {
    const Settings rules = description["normalizer"];
    const Settings unknown = description["model"]["unk_token"];
    vocabulary.rules =
        read_rules(rules["lowercase"], rules["strip_accents"], rules["handle_chinese_chars"]);
    vocabulary.unknown = find_id(vocabulary, unknown.text(), unknown);
    read_template(description["post_processor"], vocabulary);
  } else {
    vocabulary.rules = read_rules(config["do_lower_case"], config["strip_accents"],
                                  config["tokenize_chinese_chars"]);
  }
  return vocabulary;
}

}  // namespace bert

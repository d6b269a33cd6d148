#include "src/models/tokenizer/tokenizer_files.h"

#include <jagged/error.h>

#include <algorithm>
#include <charconv>
#include <map>

namespace jagged::models::tokenizer {
namespace {

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

TokenizerClass class_named(std::string_view name) {
  if (name == "MPNetTokenizer") return TokenizerClass::mpnet;
  if (name == "RobertaTokenizer") return TokenizerClass::roberta;
  if (name == "XLMRobertaTokenizer" || name == "CamembertTokenizer")
    return TokenizerClass::xlm_roberta;
  if (name == "T5Tokenizer") return TokenizerClass::t5;
  return is_among(name,
                  {"BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer", "LayoutLMTokenizer",
                   "LxmertTokenizer", "MobileBertTokenizer", "SqueezeBertTokenizer"})
             ? TokenizerClass::bert
             : TokenizerClass::described;
}

TokenizerClass class_for(std::string_view model_type) {
  if (model_type == "mpnet") return TokenizerClass::mpnet;
  if (model_type == "roberta") return TokenizerClass::roberta;
  if (model_type == "xlm-roberta" || model_type == "camembert") return TokenizerClass::xlm_roberta;
  if (model_type == "t5" || model_type == "mt5") return TokenizerClass::t5;
  return is_among(model_type, {"bert", "distilbert", "electra", "convbert", "ernie", "nomic_bert"})
             ? TokenizerClass::bert
             : TokenizerClass::described;
}

// By role.
std::map<std::string_view, std::string> usual_tokens(TokenizerClass kind) {
  if (kind == TokenizerClass::described) return {};
  if (kind == TokenizerClass::t5) {
    return {{"unk_token", "<unk>"}, {"eos_token", "</s>"}, {"pad_token", "<pad>"}};
  }
  if (kind == TokenizerClass::bert) {
    return {{"unk_token", "[UNK]"},
            {"cls_token", "[CLS]"},
            {"sep_token", "[SEP]"},
            {"pad_token", "[PAD]"},
            {"mask_token", "[MASK]"}};
  }
  return {{"unk_token", kind == TokenizerClass::mpnet ? "[UNK]" : "<unk>"},
          {"bos_token", "<s>"},
          {"eos_token", "</s>"},
          {"cls_token", "<s>"},
          {"sep_token", "</s>"},
          {"pad_token", "<pad>"},
          {"mask_token", "<mask>"}};
}

// The files give a token as a string, or as an object with options.
AddedToken read_token(const Settings& token, bool special) {
  if (!token.is_object()) return {.text = token.text(""), .special = true};
  special |= token["special"].flag(false);
  return {.text = token["content"].text(),
          .special = special,
          .normalized = token["normalized"].flag(!special),
          .single_word = token["single_word"].flag(false),
          .lstrip = token["lstrip"].flag(false),
          .rstrip = token["rstrip"].flag(false)};
}

// Those with a role, such as pad_token, and the extra ones.
std::vector<AddedToken> read_special_tokens(const TokenizerFiles& files) {
  std::vector<AddedToken> tokens;
  const auto add_all = [&](const Settings& listed) {
    for (const Settings& token : listed.items()) tokens.push_back(read_token(token, true));
  };
  for (const auto& [role, text] : usual_tokens(files.kind)) {
    if (!files.option(role).is_present()) tokens.push_back({.text = text, .special = true});
  }
  for (const Settings& file : {files.config, files.special_tokens_map}) {
    for (const Settings& item : file.items()) {
      // Such as add_bos_token, a key with that ending may hold a flag.
      const Settings token = files.option(item.key());
      if (item.key().ends_with("_token") && (token.is_text() || token.is_object())) {
        tokens.push_back(read_token(token, true));
      }
    }
  }
  add_all(files.config["model_specific_special_tokens"]);

  // The first has replaced the second, and a list under the first name hides any under the other.
  constexpr std::string_view kExtra = "extra_special_tokens";
  constexpr std::string_view kAdditional = "additional_special_tokens";
  const Settings extra = files.config[kExtra];
  const Settings listed = extra.is_empty() ? files.config[kAdditional].or_else(extra) : extra;
  add_all(listed);
  add_all(files.special_tokens_map[kExtra]);
  if (!listed.is_list() && !files.special_tokens_map[kExtra].is_list()) {
    add_all(files.option(kAdditional));
  }
  return tokens;
}

using TokensByStoredId = std::map<int32_t, AddedToken>;

TokensByStoredId read_described_tokens(const TokenizerFiles& files) {
  TokensByStoredId tokens;
  for (const Settings& token : files.description["added_tokens"].items()) {
    tokens[token["id"].integer(0)] = read_token(token, false);
  }
  return tokens;
}

// A config that lists its added tokens has replaced the other files.
TokensByStoredId read_configured_tokens(const TokenizerFiles& files,
                                        const std::vector<AddedToken>& special_tokens) {
  const Settings listed = files.config["added_tokens_decoder"];
  TokensByStoredId tokens = listed.is_present() ? TokensByStoredId() : read_described_tokens(files);
  for (const Settings& token : listed.items()) {
    const std::string& key = token.key();
    int32_t id = 0;
    if (std::from_chars(key.data(), key.data() + key.size(), id).ec != std::errc()) {
      token.refuse("but its key must be an id");
    }
    tokens[id] = read_token(token, false);
  }
  for (const Settings& id : files.added_tokens.items()) {
    const bool special = std::ranges::count(special_tokens, id.key(), &AddedToken::text) > 0;
    tokens.try_emplace(id.integer(0),
                       AddedToken{.text = id.key(), .special = special, .normalized = !special});
  }
  return tokens;
}

}  // namespace

TokenizerFiles::TokenizerFiles(const std::filesystem::path& folder)
    : folder(folder),
      config(Settings::read_if_present(folder / "tokenizer_config.json")),
      description(Settings::read_if_present(folder / "tokenizer.json")) {
  const Settings model = Settings::read_if_present(folder / "config.json");
  const Settings named = config["tokenizer_class"].or_else(model["tokenizer_class"]);
  class_name = named.text("");
  if (class_name.ends_with("Fast")) class_name.resize(class_name.size() - 4);
  if (is_among(class_name, {"BertJapaneseTokenizer", "BertweetTokenizer", "PhobertTokenizer",
                            "RoFormerTokenizer"})) {
    named.refuse("which cuts words in Python, in a way that no file describes");
  }
  const std::string model_type = model["model_type"].text("");
  // ModernBERT's folders often name BERT's class by mistake.
  if (model_type != "modernbert") {
    kind = class_name.empty() ? class_for(model_type) : class_named(class_name);
  }
  if (kind == TokenizerClass::described && !description.is_set() && named.is_set()) {
    named.refuse("so the folder needs a tokenizer.json, which save_pretrained writes");
  }
  if (config["added_tokens_decoder"].is_present()) return;
  special_tokens_map = Settings::read_if_present(folder / "special_tokens_map.json");
  added_tokens = Settings::read_if_present(folder / "added_tokens.json");
}

std::string TokenizerFiles::token_for(std::string_view role) const {
  return option(role).is_present() ? read_token(option(role), true).text : usual_tokens(kind)[role];
}

bool TokenizerFiles::has_token_types() const {
  if (const Settings inputs = option("model_input_names"); inputs.is_set()) {
    return inputs.contains("token_type_ids");
  }
  return !is_among(class_name, {"PreTrainedTokenizer", "TokenizersBackend", "DistilBertTokenizer"});
}

// As in tokenizers, a stored id only sets the order: a token that is new gets the next id.
std::vector<AddedToken> TokenizerFiles::read_added_tokens(const Vocabulary& vocabulary) const {
  std::map<std::string, AddedToken> by_text;
  int32_t next_id = vocabulary.count();
  const auto add = [&](AddedToken token) {
    if (token.text.empty()) return;
    const auto earlier = by_text.find(token.text);
    const std::optional<int32_t> known =
        earlier != by_text.end() ? earlier->second.id : vocabulary.trie().find(token.text);
    token.id = known ? *known : next_id++;
    by_text[token.text] = token;
  };
  const std::vector<AddedToken> special_tokens = read_special_tokens(*this);
  if (kind == TokenizerClass::described) {
    for (const auto& [stored_id, token] : read_described_tokens(*this)) add(token);
  }
  for (const auto& [stored_id, token] : read_configured_tokens(*this, special_tokens)) add(token);
  for (const AddedToken& token : special_tokens) {
    if (!by_text.contains(token.text)) add(token);
  }
  std::vector<AddedToken> tokens;
  tokens.reserve(by_text.size());
  for (const auto& [text, token] : by_text) tokens.push_back(token);
  return tokens;
}

}  // namespace jagged::models::tokenizer

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "src/models/files/settings.h"

namespace jagged::models::bert {

// One of sentence-transformers' modules.
struct Module {
  // Its class's last name, such as "Pooling", if it is one of that library's own.
  std::string kind;
  std::filesystem::path folder;
  // For errors.
  Settings type;
};

// How sentence-transformers runs a model: modules.json and the files beside it. The defaults are
// what it does without them.
struct Recipe {
  static Recipe read(const std::filesystem::path& folder);

  // Where the transformer and its tokenizer lie.
  std::filesystem::path transformer;
  // The transformer's config.json, and config_sentence_transformers.json.
  Settings config = {};
  Settings options = {};
  bool lists_modules = false;
  // Those after the transformer.
  std::vector<Module> modules = {};
  // With the special tokens.
  int64_t max_tokens = 0;
  // Even if the tokenizer itself does not.
  bool lower_case = false;
  std::map<std::string, std::string> prompts = {};
  std::string default_prompt = {};

  // Whether sentence-transformers has saved it as one.
  bool is_marked_as_cross_encoder() const;
  // The setting which says that the result comes from a task's head, if there is one.
  Settings task_head() const;
};

}  // namespace jagged::models::bert

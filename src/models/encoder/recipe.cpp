#include "src/models/encoder/recipe.h"

#include <jagged/error.h>

#include <algorithm>
#include <limits>

#include "src/models/encoder/architecture.h"
#include "src/models/files/model_files.h"

namespace jagged::models::bert {
namespace {

namespace fs = std::filesystem;

// sentence-transformers takes the first of these files that has a key.
Settings find_transformer_options(const fs::path& folder) {
  for (const std::string model :
       {"bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"}) {
    Settings options = Settings::read_if_present(folder / ("sentence_" + model + "_config.json"));
    if (!options.is_empty()) return options;
  }
  return {};
}

// Arguments for transformers' from_pretrained, but for those that sentence-transformers replaces.
void expect_no_loading_options(const Settings& arguments) {
  for (const Settings& argument : arguments.items()) {
    constexpr std::string_view kReplaced[] = {
        "cache_dir", "local_files_only", "revision", "subfolder", "token", "trust_remote_code"};
    if (std::ranges::count(kReplaced, argument.key()) == 0) argument.expect_empty();
  }
}

// Every key is an argument of the module, so one that is not known here may change the results.
Settings read_transformer_options(const fs::path& folder, bool scores) {
  Settings options = find_transformer_options(folder);
  for (const Settings& option : options.items()) {
    const std::string& key = option.key();
    if (key == "transformer_task") {
      option.expect({scores ? R"("sequence-classification")" : R"("feature-extraction")"});
    } else if (key == "module_output_name") {
      option.expect({scores ? R"("scores")" : R"("token_embeddings")"});
    } else if (key == "modality_config") {
      option.expect({R"({"text":{"method":"forward","method_output_name":")" +
                     std::string(scores ? "logits" : "last_hidden_state") + R"("}})"});
    } else if (key.ends_with("_args") || key.ends_with("_kwargs")) {
      expect_no_loading_options(option);
    } else if (key != "max_seq_length" && key != "do_lower_case" && key != "unpad_inputs" &&
               key != "backend") {
      option.expect_empty();
    }
  }
  return options;
}

std::vector<Module> read_modules(const fs::path& folder, const Settings& list) {
  std::vector<Module> modules;
  for (const Settings& module : list.items()) {
    const std::string type = module["type"].text();
    const std::string kind =
        type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
    // It acts only in training.
    if (kind == "Dropout") continue;
    modules.push_back({kind, folder / module["path"].text(), module["type"]});
  }
  if (modules.empty() || modules[0].kind != "Transformer") {
    (modules.empty() ? list : modules[0].type).refuse("but the first module must be a Transformer");
  }
  return modules;
}

int64_t read_max_tokens(const Recipe& recipe, const Settings& own_limit) {
  constexpr double kNoLimit = std::numeric_limits<int32_t>::max();
  const Settings tokenizer =
      Settings::read_if_present(recipe.transformer / "tokenizer_config.json");
  const Settings limit = own_limit.or_else(
      tokenizer[tokenizer["model_max_length"].is_present() ? "model_max_length" : "max_len"]);
  if (limit.number(1) < 1) limit.refuse("which leaves no room for a text");

  double positions = kNoLimit;
  if (const Architecture* kind = Architecture::find(recipe.config)) {
    positions = static_cast<double>(kind->max_length(recipe.config));
  } else if (!own_limit.is_set() && recipe.config["max_position_embeddings"].number(0) > 0) {
    // A model with rotary positions may be run past this, if its recipe says so.
    positions = recipe.config["max_position_embeddings"].number(0);
  }
  // A tokenizer with no limit gives 1e30, which no integer holds.
  return static_cast<int64_t>(std::min({limit.number(kNoLimit), positions, kNoLimit}));
}

void read_prompts(Recipe& recipe) {
  for (const Settings& prompt : recipe.options["prompts"].items()) {
    recipe.prompts[prompt.key()] = prompt.text("");
  }

  if (const Settings name = recipe.options["default_prompt_name"]; name.is_set()) {
    if (!recipe.prompts.contains(name.text())) name.refuse("which is not among the prompts");
    recipe.default_prompt = recipe.prompts[name.text()];
  }
}

}  // namespace

Recipe Recipe::read(const fs::path& folder) {
  expect_folder(folder);
  Recipe recipe{.transformer = folder,
                .options = Settings::read_if_present(folder / "config_sentence_transformers.json")};
  const Settings type = recipe.options["model_type"];
  type.expect({R"("SentenceTransformer")", R"("CrossEncoder")"});
  read_prompts(recipe);
  Settings limit;
  if (const Settings list = Settings::read_if_present(folder / "modules.json"); list.is_set()) {
    const std::vector<Module> modules = read_modules(folder, list);
    const Settings options =
        read_transformer_options(modules[0].folder, type.text("") == "CrossEncoder");
    limit = options["max_seq_length"];
    recipe.transformer = modules[0].folder;
    recipe.lists_modules = true;
    recipe.modules.assign(modules.begin() + 1, modules.end());
    recipe.lower_case = options["do_lower_case"].flag(false);
  } else if (fs::exists(folder / "1_Pooling") || find_transformer_options(folder).is_set() ||
             !recipe.default_prompt.empty() || recipe.options["truncate_dim"].is_set() ||
             recipe.options["activation_fn"].is_set()) {
    throw FileError(folder.string() +
                    " has files of sentence-transformers, but not their modules.json");
  }
  // A folder may hold a tokenizer alone, if that describes itself.
  const bool is_optional = fs::exists(recipe.transformer / "tokenizer.json");
  recipe.config = (is_optional ? Settings::read_if_present
                               : Settings::read)(recipe.transformer / "config.json");
  recipe.max_tokens = read_max_tokens(recipe, limit);
  return recipe;
}

bool Recipe::is_marked_as_cross_encoder() const {
  // Older versions mark config.json.
  return options["model_type"].text("") == "CrossEncoder" ||
         config["sbert_ce_default_activation_function"].is_set() ||
         config["sentence_transformers"]["activation_fn"].is_set();
}

Settings Recipe::task_head() const {
  if (options["model_type"].text("") == "CrossEncoder") return options["model_type"];
  // The modules say what to pool, whatever the model was first trained for.
  if (lists_modules) return {};
  for (const Settings& name : config["architectures"].items()) {
    const std::string text = name.text();
    const bool is_pretraining = text.ends_with("ForMaskedLM") || text.ends_with("ForPreTraining");
    // Not as in RoFormerModel.
    const size_t task = text.rfind("For");
    if (task < text.size() && !text.substr(task).starts_with("Former") && !is_pretraining)
      return name;
  }
  return {};
}

}  // namespace jagged::models::bert

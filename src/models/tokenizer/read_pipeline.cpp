// Builds a tokenizer's stages from a Hugging Face folder.

#include <jagged/error.h>

#include <algorithm>

#include "src/models/tokenizer/pipeline.h"
#include "src/models/tokenizer/stages/stages.h"
#include "src/models/tokenizer/tokenizer_files.h"

namespace jagged::models::tokenizer {
namespace {

Vocabulary read_vocabulary(const TokenizerFiles& files) {
  if (files.description.is_set()) return Vocabulary::read(files.description["model"]["vocab"]);
  const bool is_word_piece =
      files.kind == TokenizerClass::bert || files.kind == TokenizerClass::mpnet;
  if (is_word_piece && exists(files.folder / "vocab.txt")) {
    return Vocabulary::read_lines(files.folder / "vocab.txt");
  }
  if (files.kind == TokenizerClass::roberta && exists(files.folder / "vocab.json")) {
    return Vocabulary::read(Settings::read(files.folder / "vocab.json"));
  }
  throw FileError(files.folder.string() +
                  (is_word_piece ? " has neither tokenizer.json nor vocab.txt"
                                 : " has no tokenizer.json, which save_pretrained writes"));
}

// The oldest files do not name it.
std::string subword_type(const Settings& model) {
  if (model["vocab"].is_list()) return model["type"].text("Unigram");
  return model["type"].text(model["merges"].is_set() ? "BPE" : "WordPiece");
}

void add_described_stages(const Settings& description, Pipeline& pipeline) {
  pipeline.normalizers = read_normalizers(description["normalizer"]);
  pipeline.pre_tokenizers = read_pre_tokenizers(description["pre_tokenizer"]);
  pipeline.templates = Templates::read(description["post_processor"]);
  pipeline.detokenizers = read_detokenizers(description["decoder"]);

  const Settings model = description["model"];
  const std::string type = subword_type(model);
  if (type == "Unigram") {
    pipeline.subwords = unigram(pipeline.vocabulary, model);
  } else if (type == "BPE") {
    pipeline.subwords = byte_pair(pipeline.vocabulary, model);
  } else if (type == "WordPiece") {
    const Settings unknown = model["unk_token"];
    pipeline.subwords = word_piece(
        pipeline.vocabulary, {.unknown = pipeline.vocabulary->id_of(unknown.text(), unknown),
                              .prefix = model["continuing_subword_prefix"].text("##"),
                              .longest_word = model["max_input_chars_per_word"].integer(0, 100)});
  } else {
    refuse_step(model);
  }
}

// Builds the stages of one of the encoders' classes.
class ClassStages {
 public:
  ClassStages(const TokenizerFiles& files, Pipeline& pipeline)
      : files_(files), pipeline_(pipeline), model_(files.description["model"]) {}

  void add() {
    if (files_.kind == TokenizerClass::roberta) return add_byte_pair();
    if (files_.kind == TokenizerClass::xlm_roberta || files_.kind == TokenizerClass::t5)
      return add_unigram();
    add_word_piece();
  }

 private:
  // One that the class cannot do without. The model has no row for a token that no file lists.
  int32_t id_for(std::string_view role) const {
    const std::string text = files_.token_for(role);
    if (text.empty()) files_.option(role).refuse("but the tokenizer needs that token");
    for (const Settings& token : files_.description["added_tokens"].items()) {
      if (token["content"].text() != text) continue;
      for (const auto& [id, added] : pipeline_.added_tokens) {
        if (added.text == text) return id;
      }
    }
    return pipeline_.vocabulary->id_of(text, files_.option(role));
  }

  void expect_model(const std::string& type) const {
    if (!model_.is_set() || subword_type(model_) == type) return;
    model_["type"].refuse("but the folder's class of tokenizer is one of " + type);
  }

  void add_word_piece() {
    expect_model("WordPiece");
    pipeline_.normalizers = {bert_normalizer(
        read_bert_rules(files_.option("do_lower_case"), files_.option("strip_accents"),
                        files_.option("tokenize_chinese_chars")))};
    pipeline_.pre_tokenizers = bert_pre_tokenizers();
    pipeline_.subwords = word_piece(pipeline_.vocabulary, {.unknown = id_for("unk_token")});
    const auto templates =
        files_.kind == TokenizerClass::bert ? Templates::bert : Templates::roberta;
    pipeline_.templates = templates(id_for("cls_token"), id_for("sep_token"));
    pipeline_.detokenizers = {word_piece_detokenizer()};
  }

  void add_byte_pair() {
    expect_model("BPE");
    pipeline_.pre_tokenizers =
        byte_level_pre_tokenizers(files_.option("add_prefix_space").flag(false));
    pipeline_.subwords = model_.is_set()
                             ? byte_pair(pipeline_.vocabulary, model_)
                             : byte_pair(pipeline_.vocabulary, files_.folder / "merges.txt");
    pipeline_.templates = Templates::roberta(id_for("cls_token"), id_for("sep_token"));
    pipeline_.detokenizers = {byte_level_detokenizer()};
  }

  void add_unigram() {
    expect_model("Unigram");
    for (const Settings& step : steps_of(files_.description["normalizer"], "normalizers")) {
      if (step["type"].text() != "Precompiled") continue;
      pipeline_.normalizers = read_normalizers(step);
      break;
    }
    const bool is_t5 = files_.kind == TokenizerClass::t5;
    const bool add_prefix_space = is_t5 || files_.option("add_prefix_space").flag(true);
    pipeline_.pre_tokenizers = sentence_piece_pre_tokenizers(add_prefix_space);
    pipeline_.subwords = unigram(pipeline_.vocabulary, model_);
    pipeline_.templates = is_t5 ? Templates::t5(id_for("eos_token"))
                                : Templates::roberta(id_for("bos_token"), id_for("eos_token"));
    pipeline_.detokenizers = {metaspace_detokenizer("▁", add_prefix_space)};
  }

  const TokenizerFiles& files_;
  Pipeline& pipeline_;
  Settings model_;
};

bool read_truncates_left(const TokenizerFiles& files) {
  const Settings side =
      files.option("truncation_side").or_else(files.description["truncation"]["direction"]);
  side.expect({R"("right")", R"("Right")", R"("left")", R"("Left")"});
  return side.text("right").ends_with("eft");
}

bool has_lowercase_step(const TokenizerFiles& files) {
  const auto is_lowercase = [](const Settings& step) { return step["type"].text() == "Lowercase"; };
  return files.kind == TokenizerClass::described &&
         std::ranges::any_of(steps_of(files.description["normalizer"], "normalizers"),
                             is_lowercase);
}

}  // namespace

Pipeline Pipeline::read(const std::filesystem::path& folder, bool lower_case_first) {
  const TokenizerFiles files(folder);
  for (const auto key : {"auto_map", "fast_tokenizer_files", "init_inputs"}) {
    files.config[key].expect_empty();
  }
  files.option("split_special_tokens").expect({"false"});
  files.option("fix_mistral_regex").expect({"false"});

  Pipeline pipeline;
  pipeline.truncates_left = read_truncates_left(files);
  pipeline.vocabulary = std::make_shared<Vocabulary>(read_vocabulary(files));
  const std::vector<AddedToken> added = files.read_added_tokens(*pipeline.vocabulary);
  for (const AddedToken& token : added) pipeline.added_tokens[token.id] = token;

  if (files.kind == TokenizerClass::described) {
    add_described_stages(files.description, pipeline);
    if (files.class_name == "GPT2Tokenizer" && files.option("add_prefix_space").flag(false)) {
      pipeline.pre_tokenizers = byte_level_pre_tokenizers(true);
    }
  } else {
    ClassStages(files, pipeline).add();
  }
  if (lower_case_first && !has_lowercase_step(files)) {
    pipeline.normalizers.insert(pipeline.normalizers.begin(), lower_case);
  }
  if (!files.has_token_types()) {
    for (Template* form : {&pipeline.templates.single, &pipeline.templates.pair}) {
      for (Template::Part& part : form->parts) part.type = 0;
    }
  }
  pipeline.typed_tokens = {added, false, pipeline.normalizers};
  pipeline.normalized_tokens = {added, true, pipeline.normalizers};
  return pipeline;
}

}  // namespace jagged::models::tokenizer

#include "src/models/tokenizer/stages/templates.h"

#include <algorithm>

#include "src/models/tokenizer/stages/stages.h"

namespace jagged::models::tokenizer {
namespace {

Template read_template(const Settings& parts, const Settings& special_tokens, size_t texts) {
  Template result;
  std::vector<size_t> order;
  for (const Settings& part : parts.items()) {
    if (const Settings text = part["Sequence"]; text.is_set()) {
      text["id"].expect({R"("A")", R"("B")"});
      order.push_back(text["id"].text() == "A" ? 0 : 1);
      result.parts.push_back({.text = order.back(), .type = text["type_id"].integer(0)});
      continue;
    }
    const Settings token = part["SpecialToken"];
    const Settings ids = special_tokens[token["id"].text()]["ids"];
    if (!ids.is_list()) ids.refuse("but must be a list of ids");
    for (const Settings& id : ids.items()) {
      result.parts.push_back({.id = id.integer(0), .type = token["type_id"].integer(0)});
    }
  }
  if (order.size() != texts || std::ranges::count(order, 0) != 1) {
    parts.refuse("but must have each text once");
  }
  return result;
}

Templates read_templates(const Settings& step) {
  const std::string type = step["type"].text();
  if (type == "TemplateProcessing") {
    return {.single = read_template(step["single"], step["special_tokens"], 1),
            .pair = read_template(step["pair"], step["special_tokens"], 2)};
  }
  if (type != "BertProcessing" && type != "RobertaProcessing") refuse_step(step);
  const int32_t cls = step["cls"].pair().second.integer(0);
  const int32_t sep = step["sep"].pair().second.integer(0);
  return type == "BertProcessing" ? Templates::bert(cls, sep) : Templates::roberta(cls, sep);
}

}  // namespace

int64_t Template::special_tokens() const {
  return std::ranges::count_if(parts, [](const Part& part) { return !part.text; });
}

Tokens Template::fill(std::span<const int32_t> first, std::span<const int32_t> second) const {
  Tokens tokens;
  for (const Part& part : parts) {
    const auto ids = !part.text ? std::span(&part.id, 1) : *part.text == 0 ? first : second;
    tokens.ids.insert(tokens.ids.end(), ids.begin(), ids.end());
    tokens.types.resize(tokens.ids.size(), part.type);
  }
  return tokens;
}

Templates Templates::read(const Settings& stage) {
  std::vector<Settings> steps = steps_of(stage, "processors");
  // That one changes only the tokens' offsets.
  std::erase_if(steps, [](const Settings& step) { return step["type"].text() == "ByteLevel"; });
  if (steps.size() > 1) stage.refuse("but jagged's tokenizer takes only one template");
  if (!steps.empty()) return read_templates(steps[0]);
  return {.single = {{{.text = 0}}}, .pair = {{{.text = 0}, {.text = 1, .type = 1}}}};
}

Templates Templates::bert(int32_t cls, int32_t sep) {
  return {
      .single = {{{.id = cls}, {.text = 0}, {.id = sep}}},
      .pair = {
          {{.id = cls}, {.text = 0}, {.id = sep}, {.text = 1, .type = 1}, {.id = sep, .type = 1}}}};
}

Templates Templates::t5(int32_t end) {
  return {.single = {{{.text = 0}, {.id = end}}},
          .pair = {{{.text = 0}, {.id = end}, {.text = 1}, {.id = end}}}};
}

Templates Templates::roberta(int32_t cls, int32_t sep) {
  return {.single = bert(cls, sep).single,
          .pair = {{{.id = cls}, {.text = 0}, {.id = sep}, {.id = sep}, {.text = 1}, {.id = sep}}}};
}

}  // namespace jagged::models::tokenizer

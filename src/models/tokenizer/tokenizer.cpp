#include "jagged/models/tokenizer.h"

#include <fmt/ranges.h>
#include <jagged/jagged.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "src/models/encoder/recipe.h"
#include "src/models/files/lines.h"
#include "src/models/files/model_files.h"
#include "src/models/tokenizer/pipeline.h"
#include "src/models/tokenizer/text/utf8.h"

namespace jagged::models {
namespace {

using tokenizer::Pipeline;

// Past this many tokens, it no longer matters which text of a pair is the longer.
constexpr int64_t kLongestCompared = 1 << 15;

// Its errors say which text is at fault. The name is made only then.
template <class Name>
TokenIds ids_of(const Pipeline& pipeline, std::string_view text, int64_t enough, const Name& name) {
  try {
    return pipeline.encode(text, enough);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(fmt::format("cannot tokenize {}: {}", name(), error.what()));
  }
}

std::span<const int32_t> cut_to(int64_t count, std::span<const int32_t> ids,
                                const Pipeline& pipeline) {
  count = std::min(count, std::ssize(ids));
  return pipeline.truncates_left ? ids.last(count) : ids.first(count);
}

template <class Name>
Tokens encode_text(const Tokenizer::Impl& tokenizer, std::string_view text, const Name& name) {
  const Pipeline& pipeline = *tokenizer.pipeline;
  const int64_t room = tokenizer.max_tokens - pipeline.templates.single.special_tokens();
  const TokenIds ids = ids_of(pipeline, tokenizer.prompt + std::string(text), room, name);
  Tokens tokens = pipeline.templates.single.fill(cut_to(room, ids, pipeline));
  tokens.truncated = std::ssize(ids) > room;
  return tokens;
}

// The longer text is cut first. If both must be, the longer one gets the odd token.
std::pair<int64_t, int64_t> share_room(int64_t first, int64_t second, int64_t room) {
  const int64_t shorter = std::min({first, second, room / 2});
  if (first > second) return {room - shorter, shorter};
  return {shorter, room - shorter};
}

}  // namespace

TokenBatch TokenBatch::of(std::span<const Tokens> texts) {
  std::vector<int64_t> lengths;
  lengths.reserve(texts.size());
  for (const Tokens& text : texts) {
    if (text.types.size() != text.ids.size()) {
      throw InvalidArgument(fmt::format("TokenBatch: text {} has {} ids, but {} types",
                                        lengths.size(), text.ids.size(), text.types.size()));
    }
    lengths.push_back(std::ssize(text.ids));
  }
  const Ragged ragged = Ragged::from_lengths(lengths);
  const auto joined = [&](TokenIds Tokens::*field) {
    const int64_t total = std::reduce(lengths.begin(), lengths.end());
    const Tensor values = empty({total}, DType::int32, Device::cpu());
    auto* next = values.mutable_data<int32_t>();
    for (const Tokens& text : texts) next = std::ranges::copy(text.*field, next).out;
    return JaggedTensor(values, ragged);
  };
  return {.ids = joined(&Tokens::ids),
          .types = joined(&Tokens::types),
          .truncated = std::ranges::count(texts, true, &Tokens::truncated)};
}

Tokenizer::Tokenizer(Impl impl) : impl_(std::make_shared<Impl>(std::move(impl))) {}

Tokenizer Tokenizer::load(const std::filesystem::path& folder) {
  return translating_errors(folder, [&] {
    const auto recipe = bert::Recipe::read(folder);
    const auto pipeline =
        std::make_shared<Pipeline>(Pipeline::read(recipe.transformer, recipe.lower_case));
    if (recipe.max_tokens < pipeline->templates.single.special_tokens()) {
      throw FileError(fmt::format("{}: a limit of {} tokens leaves no room for the special ones",
                                  folder.string(), recipe.max_tokens));
    }
    return Tokenizer({pipeline, recipe.max_tokens, recipe.default_prompt});
  });
}

Tokens Tokenizer::encode(std::string_view text) const {
  return encode_text(*impl_, text, [] { return "the text"; });
}

TokenBatch Tokenizer::encode_batch(const std::vector<std::string>& texts) const {
  std::vector<Tokens> all;
  all.reserve(texts.size());
  const auto name = [&] { return fmt::format("text {}", all.size()); };
  for (const std::string& text : texts) all.push_back(encode_text(*impl_, text, name));
  return TokenBatch::of(all);
}

TokenBatch Tokenizer::encode_lines(const std::filesystem::path& file) const {
  std::vector<Tokens> all;
  const auto name = [&] { return fmt::format("line {} of {}", all.size() + 1, file.string()); };
  for_each_line(file,
                [&](std::string_view line) { all.push_back(encode_text(*impl_, line, name)); });
  return TokenBatch::of(all);
}

std::vector<Tokens> Tokenizer::encode_pairs(std::string_view query,
                                            const std::vector<std::string>& documents,
                                            const PairOptions& options) const {
  const Pipeline& pipeline = *impl_->pipeline;
  const int64_t room = impl_->max_tokens - pipeline.templates.pair.special_tokens();
  const int64_t longest = options.max_document_tokens.value_or(std::numeric_limits<int64_t>::max());
  if (room < 0 || longest < 0) {
    throw InvalidArgument(fmt::format("a limit of {} tokens leaves no room for a pair",
                                      std::min(impl_->max_tokens, longest)));
  }
  const TokenIds first = ids_of(pipeline, impl_->prompt + std::string(query),
                                std::max(room, kLongestCompared), [] { return "the query"; });
  std::vector<Tokens> pairs;
  pairs.reserve(documents.size());
  for (const std::string& document : documents) {
    // Enough to tell which of the two is longer.
    const TokenIds ids = ids_of(pipeline, document, std::max(room, std::ssize(first)),
                                [&] { return fmt::format("document {}", pairs.size()); });
    const std::span second = cut_to(longest, ids, pipeline);
    const auto [first_room, second_room] = share_room(std::ssize(first), std::ssize(second), room);
    pairs.push_back(pipeline.templates.pair.fill(cut_to(first_room, first, pipeline),
                                                 cut_to(second_room, second, pipeline)));
    pairs.back().truncated = std::ssize(first) + std::ssize(second) > room;
  }
  return pairs;
}

std::string Tokenizer::decode(const TokenIds& ids) const { return impl_->pipeline->decode(ids); }

int64_t Tokenizer::max_tokens() const { return impl_->max_tokens; }

bool Tokenizer::truncates_left() const { return impl_->pipeline->truncates_left; }

Tokenizer Tokenizer::with_max_tokens(int64_t limit) const {
  if (limit < impl_->pipeline->templates.single.special_tokens()) {
    throw InvalidArgument(
        fmt::format("a limit of {} tokens leaves no room for the special tokens", limit));
  }
  return Tokenizer({impl_->pipeline, limit, impl_->prompt});
}

Tokenizer Tokenizer::with_prompt(std::string_view prompt) const {
  if (!tokenizer::is_utf8(prompt)) throw InvalidArgument("with_prompt: it is not valid UTF-8");
  return Tokenizer({impl_->pipeline, impl_->max_tokens, std::string(prompt)});
}

}  // namespace jagged::models

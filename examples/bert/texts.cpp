#include "bert/texts.h"

#include <vector>

#include "common/lines.h"

namespace bert {

Texts tokenize_lines(const std::filesystem::path& file, const Tokenizer& tokenizer) {
  std::vector<int32_t> ids;
  std::vector<int64_t> lengths;
  int64_t truncated = 0;
  common::for_each_line(file, [&](std::string_view line) {
    const Tokens tokens = tokenizer.encode(line);
    ids.insert(ids.end(), tokens.ids.begin(), tokens.ids.end());
    lengths.push_back(std::ssize(tokens.ids));
    truncated += tokens.truncated ? 1 : 0;
  });
  const jagged::Tensor values = clone(jagged::Tensor::borrow(ids, {ids.size()}));
  return {{values, jagged::Ragged::from_lengths(lengths)}, truncated};
}

}  // namespace bert

// Unigram takes the tokens whose scores have the greatest sum, which Viterbi's algorithm finds.

#include <algorithm>
#include <utility>
#include <vector>

#include "src/models/tokenizer/subwords/subwords.h"
#include "src/models/tokenizer/text/utf8.h"

namespace jagged::models::tokenizer {
namespace {

class Unigram {
 public:
  Unigram(SharedVocabulary vocabulary, const Settings& model)
      : vocabulary_(std::move(vocabulary)),
        unknown_(model["unk_id"].integer(0)),
        falls_back_to_bytes_(model["byte_fallback"].flag(false)) {
    for (const Settings& entry : model["vocab"].items()) {
      scores_.push_back(entry.pair().second.number(0));
    }
    if (unknown_ >= std::ssize(scores_)) model["unk_id"].refuse("which is not in the vocabulary");
    constexpr double kPenalty = 10;
    unknown_score_ = std::ranges::min(scores_) - kPenalty;
  }

  void operator()(std::string_view word, TokenIds& ids) const {
    const std::vector<Path> best = best_paths(word);
    const auto before = std::ssize(ids);
    for (size_t end = word.size(); end > 0;) {
      size_t begin = end - best[end].length;
      if (best[end].id != unknown_) {
        ids.push_back(best[end].id);
      } else {
        while (begin > 0 && best[begin].id == unknown_) begin -= best[begin].length;
        append_unknown_reversed(word.substr(begin, end - begin), ids);
      }
      end = begin;
    }
    std::reverse(ids.begin() + before, ids.end());
  }

 private:
  // The best way to a place in the word, by its last token.
  struct Path {
    double score = 0;
    uint32_t length = 0;
    int32_t id = 0;
  };

  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> best(word.size() + 1);
    for (std::string_view rest = word; !rest.empty();) {
      const size_t begin = word.size() - rest.size();
      const auto consider = [&](size_t length, int32_t id, double score) {
        Path& path = best[begin + length];
        score += best[begin].score;
        if (path.length == 0 || score > path.score)
          path = {score, static_cast<uint32_t>(length), id};
      };
      const size_t character = take_character_bytes(rest).size();
      bool is_known = false;
      vocabulary_->trie().for_each_prefix(word.substr(begin), [&](Trie::Match token) {
        consider(token.length, token.value, scores_[token.value]);
        is_known |= token.length == character;
      });
      if (!is_known) consider(character, unknown_, unknown_score_);
    }
    return best;
  }

  // A run of unknown characters is one token.
  void append_unknown_reversed(std::string_view run, TokenIds& ids) const {
    const auto before = std::ssize(ids);
    const std::optional<int32_t> own = vocabulary_->trie().find(run);
    if (own || !falls_back_to_bytes_ || !vocabulary_->append_bytes(run, ids)) {
      ids.push_back(own.value_or(unknown_));
    }
    std::reverse(ids.begin() + before, ids.end());
  }

  SharedVocabulary vocabulary_;
  std::vector<double> scores_;
  int32_t unknown_;
  double unknown_score_ = 0;
  bool falls_back_to_bytes_;
};

}  // namespace

SubwordModel unigram(const SharedVocabulary& vocabulary, const Settings& model) {
  return Unigram(vocabulary, model);
}

}  // namespace jagged::models::tokenizer

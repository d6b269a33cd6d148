#include "jagged/models/tokenizer.h"

#include <gmock/gmock.h>

#include <fstream>

#include "tests/io/files.h"
#include "tests/models/tiny_bert.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

using Ids = std::vector<int32_t>;

// TinyBert's vocabulary.
enum : uint8_t {
  kUnknown = 1,
  kCls,
  kSep,
  kMask,
  kThe,
  kCat,
  kThenS,
  kSat,
  kCafe,
  kStop,
  kZhong,
  kWen,
  kA,
  kThenA,
  kCafeAsTyped
};

models::Tokenizer tokenizer_with(std::string_view config, int64_t max_tokens = 200) {
  const TinyBert tiny;
  tiny.write("tokenizer_config.json", config);
  tiny.write_config(R"("max_position_embeddings": )" + std::to_string(max_tokens));
  return models::Tokenizer::load(tiny.folder());
}

// Without [CLS] and [SEP].
Ids pieces(std::string_view text, std::string_view config = "{}") {
  const Ids ids = tokenizer_with(config).encode(text).ids;
  return {ids.begin() + 1, ids.end() - 1};
}

TEST(WordPiece, SplitsWordsAtSpacesAndPunctuation) {
  EXPECT_EQ(pieces(""), Ids());
  EXPECT_EQ(pieces("The cats\nsat."), Ids({kThe, kCat, kThenS, kSat, kStop}));
  EXPECT_EQ(pieces("a\u00A0a\u3000a$a"), Ids({kA, kA, kA, kUnknown, kA}));
  EXPECT_EQ(pieces("catsx cat"), Ids({kUnknown, kCat}));
}

TEST(WordPiece, DropsControlCharactersWithoutEndingTheWord) {
  using namespace std::string_view_literals;
  EXPECT_EQ(pieces("c\0a\v\u200B\uFFFDt"sv), Ids({kCat}));
}

TEST(WordPiece, FoldsAndSplitsAsTheFolderSays) {
  EXPECT_EQ(pieces("CAFÉ cafe\u0301 a中文"), Ids({kCafe, kCafe, kA, kZhong, kWen}));
  EXPECT_EQ(pieces("Café The", R"({"do_lower_case": false})"), Ids({kCafeAsTyped, kUnknown}));
  EXPECT_EQ(pieces("Café CAFE", R"({"strip_accents": false})"), Ids({kUnknown, kCafe}));
  EXPECT_EQ(pieces("中文 中", R"({"tokenize_chinese_chars": false})"), Ids({kUnknown, kZhong}));
}

TEST(WordPiece, KnowsSpecialTokensOnlyAsTyped) {
  EXPECT_EQ(pieces("cat[MASK]s[SEP]"), Ids({kCat, kMask, kUnknown, kSep}));
  EXPECT_EQ(pieces("[mask]"), Ids(3, kUnknown));
}

TEST(WordPiece, AWordOfOver100CharactersIsUnknown) {
  EXPECT_EQ(pieces(std::string(100, 'a')).size(), 100);
  EXPECT_EQ(pieces(std::string(101, 'a')), Ids({kUnknown}));
}

TEST(WordPiece, CutsAtTheLimit) {
  const models::Tokenizer tokenizer = tokenizer_with("{}", 4);
  EXPECT_FALSE(tokenizer.encode("the cat \u200B ").truncated);
  for (const std::string_view text : {"the cats", "the cat[SEP]", "the cat sat"}) {
    EXPECT_EQ(tokenizer.encode(text).ids, Ids({kCls, kThe, kCat, kSep}));
    EXPECT_TRUE(tokenizer.encode(text).truncated);
  }
  EXPECT_THROW(tokenizer.encode("the \xFF"), InvalidArgument);
}

TEST(Tokenizer, GivesABatchAndCountsTheTextsThatItCut) {
  const models::Tokenizer tokenizer = tokenizer_with("{}", 4);
  const models::TokenBatch batch = tokenizer.encode_batch({"the cats", "", "cat"});
  EXPECT_EQ(batch.ids.values().to_vector<int32_t>(),
            Ids({kCls, kThe, kCat, kSep, kCls, kSep, kCls, kCat, kSep}));
  EXPECT_EQ(batch.ids.lengths().to_vector<int64_t>(), (Ints{4, 2, 3}));
  EXPECT_EQ(batch.truncated, 1);
  EXPECT_EQ(tokenizer.encode_batch({}).ids.size(0), 0);
  EXPECT_INVALID(tokenizer.encode_batch({"cat", "\xFF"}), "text 1: it is not valid UTF-8");
}

TEST(Tokenizer, JoinsPairsAndCutsTheLongerTextFirst) {
  const auto pairs = tokenizer_with("{}", 8).encode_pairs("the cat", {"sat", "a a a a a a", ""});
  EXPECT_EQ(pairs[0].ids, Ids({kCls, kThe, kCat, kSep, kSat, kSep}));
  EXPECT_EQ(pairs[0].types, Ids({0, 0, 0, 0, 1, 1}));
  EXPECT_EQ(pairs[1].ids, Ids({kCls, kThe, kCat, kSep, kA, kA, kA, kSep}));
  EXPECT_EQ(pairs[2].ids, Ids({kCls, kThe, kCat, kSep, kSep}));
  EXPECT_EQ(models::TokenBatch::of(pairs).truncated, 1);

  const auto short_pair =
      tokenizer_with("{}").encode_pairs("the", {"cat sat"}, {.max_document_tokens = 1})[0];
  EXPECT_EQ(short_pair.ids, Ids({kCls, kThe, kSep, kCat, kSep}));
  EXPECT_FALSE(short_pair.truncated);
  EXPECT_INVALID(tokenizer_with("{}").encode_pairs("a", {"a", "\xFF"}),
                 "document 1: it is not valid");
  EXPECT_INVALID(tokenizer_with("{}", 2).encode_pairs("a", {"a"}), "no room for a pair");
}

TEST(Tokenizer, TakesAPromptAndALimitAndDecodes) {
  const models::Tokenizer plain = tokenizer_with("{}");
  const models::Tokenizer changed = plain.with_prompt("the c").with_max_tokens(5);
  EXPECT_EQ(changed.encode("ats sat").ids, Ids({kCls, kThe, kCat, kThenS, kSep}));
  EXPECT_EQ(plain.decode(plain.encode("The cats sat.").ids), "the cats sat.");
  EXPECT_EQ(plain.decode({-1, kCat, 999}), "cat");
  EXPECT_INVALID(plain.with_max_tokens(1), "no room");
}

models::Tokenizer described_by(const std::string& members) {
  const Folder folder;
  std::ofstream(folder / "tokenizer.json") << "{" << members << "}";
  return models::Tokenizer::load(folder / "");
}

constexpr char kBytePair[] = R"("model": {"type": "BPE", "merges": ["a a", ["aa", "b"], "Ġ aa"],
    "vocab": {"a": 0, "b": 1, "Ġ": 2, "aa": 3, "aab": 4, "Ġaa": 5, "Ã": 6, "©": 7}},
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"})";

TEST(BytePair, MergesInTheOrderOfTheRanksAndMendsBrokenCharacters) {
  const models::Tokenizer tokenizer = described_by(kBytePair);
  EXPECT_EQ(tokenizer.encode("aaa aab aaé").ids, Ids({3, 0, 2, 4, 5, 6, 7}));
  EXPECT_EQ(tokenizer.decode({5, 6, 7, 6, 1}), " aaé\uFFFDb");
}

constexpr char kUnigram[] = R"("model": {"type": "Unigram", "unk_id": 0,
    "vocab": [["<unk>", 0], ["▁", -1], ["a", -3], ["b", -3], ["ab", -4], ["▁a", -1.5]]},
  "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"})";

TEST(Unigram, TakesTheBestSumAndJoinsUnknownCharacters) {
  EXPECT_EQ(described_by(kUnigram).encode("ab bab xyza").ids, Ids({5, 3, 1, 3, 4, 1, 0, 2}));
}

// Work that grew with the square of these would not end.
TEST(Tokenizer, TakesLongRunsOfOneCharacter) {
  const auto repeated = [](std::string_view part) {
    std::string text;
    for (int i = 0; i < 200'000; ++i) text += part;
    return text;
  };
  const models::Tokenizer byte_pair =
      described_by(R"("normalizer": {"type": "NFC"}, )" + std::string(kBytePair));
  EXPECT_EQ(byte_pair.encode(repeated("a")).ids, Ids(100'000, 3));
  EXPECT_EQ(byte_pair.encode(repeated(" ")).ids, Ids(200'000, 2));
  EXPECT_EQ(byte_pair.encode("b" + repeated("\u0345\u0334")).ids, Ids({1}));
  EXPECT_EQ(described_by(kUnigram).encode(repeated("b")).ids.size(), 200'001);
}

TEST(Tokenizer, NamesWhatItCannotFollowInTokenizerJson) {
  const auto split_by = [](const std::string& regex) {
    return R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": ")" + regex + "\"}}";
  };
  const auto precompiled = [](const std::string& rules) {
    return R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": ")" + rules + "\"}";
  };
  for (const auto& [members, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"("normalizer": {"type": "Nmt"})", R"(normalizer.type is "Nmt")"},
           {R"("pre_tokenizer": {"type": "UnicodeScripts"})", "no such step"},
           {split_by("("), "PCRE2 finds"},
           {split_by(R"(\\w+)"), R"(does not support \w)"},
           {split_by("a{1,3}+"), "does not support }+"},
           {split_by("[a[b]]"), "a class within a class"},
           {precompiled("*"), "not base64"},
           {precompiled("/////w=="), "cut short"},
           {R"("model": {"type": "WordLevel", "vocab": {"a": 0}})", "WordLevel"},
           {R"("model": {"type": "BPE", "vocab": {"a": 2000000000}})", "which is past"},
           {R"("model": {"type": "BPE", "vocab": {"a": 0}, "merges": ["a b"]})", "merges.0"},
           {R"("model": {"type": "BPE", "vocab": {"a": 0}, "dropout": 0.1})", "dropout"},
           {R"("model": {"type": "Unigram", "vocab": [["a", 0]], "unk_id": 1})", "unk_id"}}) {
    EXPECT_FILE_ERROR(described_by(kUnigram + ("," + members)), "tokenizer.json", cause);
  }
}

TEST(Tokenizer, WhatTheSystemCannotReadIsAFileError) {
  const Folder folder;
  std::filesystem::create_symlink("loop", folder / "loop");
  EXPECT_FILE_ERROR(models::Tokenizer::load(folder / "loop"), "loop", "symbolic links");
  EXPECT_FILE_ERROR(tokenizer_with("{}").encode_lines(folder / "absent"), "absent", "No such file");
}

}  // namespace
}  // namespace jagged::test

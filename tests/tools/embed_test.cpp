// Runs the program jagged-embed.

#include <fmt/format.h>

#include "tests/models/tiny_bert.h"
#include "tests/support/backends.h"
#include "tests/support/gpu.h"
#include "tests/support/shell.h"
#include "tests/support/tensors.h"
#include "tools/embed/progress.h"

namespace jagged::test {
namespace {

using namespace std::string_literals;
using Lines = std::vector<std::vector<int32_t>>;
using testing::ContainsRegex;
using testing::HasSubstr;

constexpr char kFiles[] = "texts.txt out.safetensors";

// The program, in a tiny model's folder.
struct Program {
  // Gives all that it prints.
  std::string run(std::string_view texts, const std::string& arguments = kFiles,
                  int expected_status = 0) const {
    tiny.write("texts.txt", texts);
    const std::string command = fmt::format("cd '{}' && '{}' --model . {}", tiny.folder().string(),
                                            JAGGED_EMBED, arguments);
    return run_in_shell(command, expected_status);
  }

  void expect_rows(const Lines& lines, double tolerance = 2e-5) const {
    const Tensor rows = load_safetensors(tiny.folder() / "out.safetensors").tensor("embeddings");
    ASSERT_EQ(rows.sizes(), Shape({lines.size(), TinyBert::kHidden}));
    for (size_t i = 0; i < lines.size(); ++i) {
      EXPECT_THAT(floats(rows[i]), testing::Pointwise(testing::DoubleNear(tolerance),
                                                      tiny.mean_hidden_state(lines[i])));
    }
  }

  std::string written() const {
    return testing::PrintToString(
        floats(load_safetensors(tiny.folder() / "out.safetensors").tensor("embeddings")));
  }

  void expect_failure(std::string_view texts, const std::string& arguments,
                      const std::string& message) const {
    EXPECT_THAT(run(texts, arguments, 1), HasSubstr(message));
    EXPECT_FALSE(std::filesystem::exists(tiny.folder() / "out.safetensors"));
  }

  TinyBert tiny;
};

Lines three_lines() { return {{2, 5, 6, 7, 3}, {2, 3}, {2, 9, 11, 3}}; }

TEST(Embed, GivesEachLineARowHoweverTheFileWasSaved) {
  for (const std::string_view texts : {"The cats\n\ncafé中\n", "The cats\r\n\r\ncafé中\r\n",
                                       "\uFEFFThe cats\n \ncafé中", "The\u2028cats\n\f\ncafé中"}) {
    const Program program;
    EXPECT_THAT(program.run(texts, "--threads 2 "s + kFiles),
                ContainsRegex("Embedded 3 lines \\(11 tokens\\) in .* [0-9]+ tokens/s\n$"));
    program.expect_rows(three_lines());
  }
}

TEST(Embed, AnEmptyFileHasNoRowsAndABlankLineHasOne) {
  const Program program;
  for (const auto& [texts, lines] :
       std::vector<std::pair<std::string, Lines>>{{"", {}}, {"\uFEFF", {}}, {"\n", {{2, 3}}}}) {
    program.run(texts);
    program.expect_rows(lines);
  }
}

TEST(Embed, SaysHowManyLinesItCut) {
  const Program program;
  program.tiny.write("tokenizer_config.json", R"({"model_max_length": 4})");
  EXPECT_THAT(program.run("the cat\n"), testing::Not(HasSubstr("Cut")));
  EXPECT_THAT(program.run("the cats\nthe cat\n" + std::string(1 << 20, '.')),
              HasSubstr("Cut 2 lines at the model's limit of 4 tokens\n"));
  program.expect_rows({{2, 5, 6, 3}, {2, 5, 6, 3}, {2, 10, 10, 3}});
}

TEST(Embed, NamesTheLineThatIsNotUtf8) {
  const Program program;
  program.expect_failure("cat\ncaf\xE9\n", kFiles, "line 2 is not UTF-8 at byte 4 (0xE9)");
  program.expect_failure(std::string(99, '.') + "\xED\xA0\x80", kFiles, "at byte 100");
  program.expect_failure("\xFF\xFEs\0"s, kFiles,
                         "line 1 begins with the byte-order mark of UTF-16");
  program.expect_failure("c\0a\0t\0"s, kFiles, "line 1 has a NUL byte, as in UTF-16");
  program.expect_failure("a\nthe\rcat\r", kFiles, "line 2 has a carriage return");
}

TEST(Embed, TellsItsVersion) {
  EXPECT_THAT(Program().run("", "--version"), ContainsRegex("^[0-9]+\\.[0-9]+\\.[0-9]+\n$"));
}

TEST(Embed, ChecksTheOutputBeforeAnythingElse) {
  const Program program;
  std::filesystem::create_symlink("texts.txt", program.tiny.folder() / "link");
  program.expect_failure("\xFF", "texts.txt ./texts.txt", "it is the input");
  program.expect_failure("\xFF", "texts.txt link", "it is the input");
  program.expect_failure("\xFF", "texts.txt model.safetensors", "it is part of the model");
  std::filesystem::create_directory(program.tiny.folder() / "2_Dense");
  program.tiny.write("2_Dense/model.safetensors", "weights");
  program.expect_failure("\xFF", "texts.txt 2_Dense/model.safetensors", "it is part of the model");
  program.expect_failure("\xFF", "texts.txt .", "it is not a file");
  program.expect_failure("\xFF", "texts.txt absent/out", "cannot write absent/out: No such file");
  program.expect_failure("\xFF", "model.safetensors texts.txt", "does not end in .safetensors");
}

TEST(Embed, ReadsNumbersInDecimalAndNamesAnUnknownFlag) {
  const Program program;
  // CLI11's own statuses.
  constexpr int kInvalid = 105;
  constexpr int kExtra = 109;
  EXPECT_THAT(program.run("cat", "--threads 08 "s + kFiles), HasSubstr("Embedded 1 line"));
  EXPECT_THAT(program.run("cat", "--threads 01025 "s + kFiles, kInvalid), HasSubstr(" 1025 "));
  for (const std::string number : {"0x2", "2.0", "1e1", "a", "''"}) {
    EXPECT_THAT(program.run("cat", fmt::format("--threads {} {}", number, kFiles), kInvalid),
                HasSubstr("is not an integer in decimal digits"));
  }
  for (const std::string flag : {"--top-p 0.9 ", "--top-p=0.9 ", "--top-p "}) {
    EXPECT_THAT(program.run("cat", flag + kFiles, kExtra), HasSubstr("There is no flag --top-p\n"));
  }
}

TEST(Embed, SaysWhyItHasNoGpu) {
  const auto reason = why_no_gpu();
  if (!reason) GTEST_SKIP() << "there is a GPU";
  Program().expect_failure("cat", "--device cuda "s + kFiles, *reason);
}

// Gives what it writes in float32, float16 and bfloat16.
std::vector<std::string> run_in_each_dtype(const Program& program, const std::string& device) {
  std::vector<std::string> written;
  for (const auto& [dtype, tolerance] :
       {std::pair("float32", 2e-5), {"float16", 5e-3}, {"bfloat16", 4e-2}}) {
    program.run("The cats\n\ncafé中\n",
                fmt::format("--device {} --dtype {} {}", device, dtype, kFiles));
    program.expect_rows(three_lines(), tolerance);
    EXPECT_THAT(written, testing::Not(testing::Contains(program.written()))) << dtype;
    written.push_back(program.written());
  }
  return written;
}

TEST(Embed, ComputesInFloat32OnTheCpuUnlessToldOtherwise) {
  const Program program;
  const std::vector<std::string> written = run_in_each_dtype(program, "cpu");
  program.run("The cats\n\ncafé中\n");
  EXPECT_EQ(program.written(), written[0]);
}

TEST_F(CudaTest, EmbedComputesInBFloat16OnTheGpuUnlessToldOtherwise) {
  const Program program;
  const std::vector<std::string> written = run_in_each_dtype(program, "cuda");
  program.run("The cats\n\ncafé中\n", "--device cuda "s + kFiles);
  EXPECT_EQ(program.written(), written[2]);
}

TEST(Embed, NamesTheLineThatOverflowsItsDType) {
  const Program program;
  const std::filesystem::path file = program.tiny.folder() / "model.safetensors";
  const Checkpoint checkpoint = load_safetensors(file);
  std::vector<NamedTensor> weights;
  for (const std::string& name : checkpoint.names()) {
    const Tensor weight = clone(checkpoint.tensor(name));
    if (name.ends_with("word_embeddings.weight")) copy_(weight[6][0], full({}, 1e5));
    weights.push_back({name, weight});
  }
  save_safetensors(file, weights);
  program.expect_failure("the\nthe cat\n", "--dtype float16 "s + kFiles, "infinity for line 2");
  program.run("the\nthe cat\n", "--dtype bfloat16 "s + kFiles);
}

std::string progress_of_1000_steps(bool terminal) {
  std::ostringstream stream;
  {
    tools::Progress progress(stream, terminal, 3000);
    for (int i = 0; i < 1000; ++i) progress.add(3);
  }
  return stream.str();
}

TEST(Embed, ProgressIsTenLinesInALogAndOneErasedLineOnATerminal) {
  const std::string log = progress_of_1000_steps(false);
  EXPECT_EQ(std::ranges::count(log, '\n'), 10);
  EXPECT_EQ(log.find_first_of("\r\033"), std::string::npos);
  EXPECT_THAT(log, testing::EndsWith("100%  3000 of 3000 tokens, 0 s left\n"));

  const std::string screen = progress_of_1000_steps(true);
  EXPECT_EQ(screen.find('\n'), std::string::npos);
  EXPECT_THAT(screen, testing::StartsWith("\r\033[K  0%  3 of 3000 tokens"));
  EXPECT_THAT(screen, testing::EndsWith("\r\033[K"));
}

}  // namespace
}  // namespace jagged::test

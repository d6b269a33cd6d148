#pragma once

#include <jagged/jagged.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace jagged::test {

// A temporary Hugging Face folder with a small random BERT, and that model in plain float64.
class TinyBert {
 public:
  using Vector = std::vector<double>;
  using Rows = std::vector<Vector>;

  static constexpr int kHidden = 24;
  static constexpr int kPositions = 20;

  explicit TinyBert(int labels = 3);
  TinyBert(const TinyBert&) = delete;
  TinyBert& operator=(const TinyBert&) = delete;
  ~TinyBert();

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path write(const std::string& name, std::string_view content) const;
  // Puts more members, as in `"a": 1`, after the usual ones, which they override.
  void write_config(const std::string& members) const;
  // Makes the folder one of sentence-transformers.
  void write_modules(const std::vector<std::string>& modules, std::string_view pooling) const;
  // With each name as `rename` gives it. The weights are exact in every float dtype.
  void write_weights(const std::function<std::string(const std::string&)>& rename,
                     DType dtype = DType::float32) const;

  // A row for each token.
  Rows hidden_states(const std::vector<int32_t>& ids, const std::vector<int32_t>& types = {}) const;
  Vector mean_hidden_state(const std::vector<int32_t>& ids) const;
  // Of its classification head.
  Vector logits(const std::vector<int32_t>& ids, const std::vector<int32_t>& types = {}) const;

  std::function<double(double)> activation;

 private:
  struct Parameter {
    Shape sizes;
    Vector values;
  };

  Rows linear(const Rows& x, const std::string& name) const;
  Rows add_and_norm(Rows x, const Rows& y, const std::string& name) const;

  std::filesystem::path folder_;
  std::map<std::string, Parameter> parameters_;
};

}  // namespace jagged::test

#include "tests/models/tiny_bert.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <random>

namespace jagged::test {
namespace {

namespace fs = std::filesystem;
using Rows = TinyBert::Rows;
using Vector = TinyBert::Vector;

constexpr int kLayers = 2;
constexpr int kHeads = 3;
constexpr int kHeadSize = TinyBert::kHidden / kHeads;
constexpr int kInner = 40;
constexpr int kTokens = 16;
// Large enough to show in the results.
constexpr double kEps = 0.01;

constexpr char kVocabulary[] =
    "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nthe\ncat\n##s\nsat\ncafe\n.\n中\n文\na\n##a\nCafé\n";

Rows attend(const Rows& queries, const Rows& keys, const Rows& values) {
  Rows result(queries.size(), Vector(TinyBert::kHidden));
  for (int first = 0; first < TinyBert::kHidden; first += kHeadSize) {
    for (size_t i = 0; i < queries.size(); ++i) {
      Vector weights;
      for (const Vector& key : keys) {
        double score = 0;
        for (int d = first; d < first + kHeadSize; ++d) score += queries[i][d] * key[d];
        weights.push_back(std::exp(score / std::sqrt(kHeadSize)));
      }
      const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
      for (size_t j = 0; j < keys.size(); ++j) {
        for (int d = first; d < first + kHeadSize; ++d) {
          result[i][d] += weights[j] / total * values[j][d];
        }
      }
    }
  }
  return result;
}

}  // namespace

TinyBert::TinyBert(int labels)
    : activation([](double x) { return x * (1 + std::erf(x / M_SQRT2)) / 2; }) {
  std::string name = fs::temp_directory_path() / "jagged-bert-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
  folder_ = name;

  std::mt19937 engine(1);
  const auto add = [&](const std::string& parameter, const Shape& sizes, double centre = 0) {
    Vector values(sizes[0].value() * (sizes.size() == 2 ? sizes[1].value() : 1));
    for (double& value : values) value = centre + (static_cast<int>(engine() % 129) - 64) / 128.0;
    parameters_[parameter] = {sizes, values};
  };
  const auto add_linear = [&](const std::string& module, int outputs, int inputs) {
    add(module + ".weight", {outputs, inputs});
    add(module + ".bias", {outputs});
  };
  const auto add_norm = [&](const std::string& module) {
    add(module + ".LayerNorm.weight", {kHidden}, 1);
    add(module + ".LayerNorm.bias", {kHidden});
  };
  add("embeddings.word_embeddings.weight", {kTokens, kHidden});
  add("embeddings.position_embeddings.weight", {kPositions, kHidden});
  add("embeddings.token_type_embeddings.weight", {2, kHidden});
  add_norm("embeddings");
  add_linear("pooler.dense", kHidden, kHidden);
  add_linear("classifier", labels, kHidden);
  for (int i = 0; i < kLayers; ++i) {
    const std::string layer = "encoder.layer." + std::to_string(i);
    for (const char* part : {".attention.self.query", ".attention.self.key",
                             ".attention.self.value", ".attention.output.dense"}) {
      add_linear(layer + part, kHidden, kHidden);
    }
    add_norm(layer + ".attention.output");
    add_linear(layer + ".intermediate.dense", kInner, kHidden);
    add_linear(layer + ".output.dense", kHidden, kInner);
    add_norm(layer + ".output");
  }
  write("vocab.txt", kVocabulary);
  write_config(R"("hidden_act": "gelu")");
  write_weights(std::identity());
}

TinyBert::~TinyBert() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

fs::path TinyBert::write(const std::string& name, std::string_view content) const {
  fs::create_directories((folder_ / name).parent_path());
  std::ofstream(folder_ / name, std::ios::binary) << content;
  return folder_ / name;
}

void TinyBert::write_config(const std::string& members) const {
  write("config.json", R"({"model_type": "bert", "vocab_size": 16, "hidden_size": 24,
    "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 40,
    "max_position_embeddings": 20, "type_vocab_size": 2, "layer_norm_eps": 0.01, )" +
                           members + "}");
}

void TinyBert::write_modules(const std::vector<std::string>& modules,
                             std::string_view pooling) const {
  std::string list = R"([{"path": "", "type": "sentence_transformers.models.Transformer"})";
  for (const std::string& module : modules) {
    list += R"(, {"path": ")" + module + R"(", "type": "sentence_transformers.models.)";
    list += module + "\"}";
  }
  write("modules.json", list + "]");
  write("Pooling/config.json", pooling);
}

void TinyBert::write_weights(const std::function<std::string(const std::string&)>& rename,
                             DType dtype) const {
  std::vector<NamedTensor> tensors;
  for (const auto& [name, parameter] : parameters_) {
    const std::vector<float> values(parameter.values.begin(), parameter.values.end());
    tensors.push_back({rename(name), clone(to(Tensor::borrow(values, parameter.sizes), dtype))});
  }
  save_safetensors(folder_ / "model.safetensors", tensors);
}

Rows TinyBert::linear(const Rows& x, const std::string& name) const {
  const Vector& weight = parameters_.at(name + ".weight").values;
  Rows result(x.size(), parameters_.at(name + ".bias").values);
  for (size_t i = 0; i < x.size(); ++i) {
    const size_t inputs = x[i].size();
    for (size_t w = 0; w < weight.size(); ++w)
      result[i][w / inputs] += weight[w] * x[i][w % inputs];
  }
  return result;
}

Rows TinyBert::add_and_norm(Rows x, const Rows& y, const std::string& name) const {
  const Vector& weight = parameters_.at(name + ".LayerNorm.weight").values;
  const Vector& bias = parameters_.at(name + ".LayerNorm.bias").values;
  for (size_t i = 0; i < x.size(); ++i) {
    Vector& row = x[i];
    for (int d = 0; d < kHidden; ++d) row[d] += y[i][d];
    const double mean = std::accumulate(row.begin(), row.end(), 0.0) / kHidden;
    double variance = 0;
    for (const double value : row) variance += (value - mean) * (value - mean) / kHidden;
    for (int d = 0; d < kHidden; ++d) {
      row[d] = (row[d] - mean) / std::sqrt(variance + kEps) * weight[d] + bias[d];
    }
  }
  return x;
}

Rows TinyBert::hidden_states(const std::vector<int32_t>& ids,
                             const std::vector<int32_t>& types) const {
  const auto entry = [&](const std::string& table, size_t row, int d) {
    return parameters_.at("embeddings." + table + "_embeddings.weight")
        .values.at(row * kHidden + d);
  };
  Rows words(ids.size());
  Rows places(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    for (int d = 0; d < kHidden; ++d) {
      words[i].push_back(entry("word", ids[i], d) +
                         entry("token_type", types.empty() ? 0 : types[i], d));
      places[i].push_back(entry("position", i, d));
    }
  }
  Rows x = add_and_norm(words, places, "embeddings");
  for (int i = 0; i < kLayers; ++i) {
    const std::string layer = "encoder.layer." + std::to_string(i);
    const Rows mixed =
        attend(linear(x, layer + ".attention.self.query"), linear(x, layer + ".attention.self.key"),
               linear(x, layer + ".attention.self.value"));
    x = add_and_norm(x, linear(mixed, layer + ".attention.output.dense"),
                     layer + ".attention.output");
    Rows inner = linear(x, layer + ".intermediate.dense");
    for (Vector& row : inner) std::ranges::transform(row, row.begin(), activation);
    x = add_and_norm(x, linear(inner, layer + ".output.dense"), layer + ".output");
  }
  return x;
}

Vector TinyBert::mean_hidden_state(const std::vector<int32_t>& ids) const {
  Vector mean(kHidden);
  for (const Vector& row : hidden_states(ids)) {
    for (int d = 0; d < kHidden; ++d) mean[d] += row[d] / static_cast<double>(ids.size());
  }
  return mean;
}

Vector TinyBert::logits(const std::vector<int32_t>& ids, const std::vector<int32_t>& types) const {
  Rows pooled = linear({hidden_states(ids, types).front()}, "pooler.dense");
  for (double& x : pooled[0]) x = std::tanh(x);
  return linear(pooled, "classifier")[0];
}

}  // namespace jagged::test

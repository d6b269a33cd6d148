#pragma once

#include <jagged/jagged.h>

#include <cstdint>
#include <filesystem>
#include <optional>

#include "src/models/encoder/architecture.h"

namespace jagged::models::bert {

// The config.json of BERT or one of its relatives.
struct Config {
  // Throws at any setting that would change the results and is not supported.
  static Config read(const std::filesystem::path& folder);

  const Architecture* architecture = nullptr;
  int64_t vocabulary_size = 0;
  // The rows of the table, and the most tokens in a text.
  int64_t positions = 0;
  int64_t max_length = 0;
  std::optional<int64_t> padding_id = {};
  int64_t token_types = 0;
  int64_t layers = 0;
  int64_t hidden_size = 0;
  int64_t heads = 0;
  int64_t intermediate_size = 0;
  int64_t relative_buckets = 0;
  double layer_norm_eps = 0;
  Activation activation = Activation::gelu;
};

}  // namespace jagged::models::bert

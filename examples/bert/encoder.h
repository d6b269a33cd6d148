#pragma once

#include <jagged/jagged.h>

#include <filesystem>

#include "bert/config.h"
#include "bert/model.h"
#include "bert/tokenizer.h"

namespace bert {

// Gives each text one vector, as sentence-transformers does. Threads may share it.
struct Encoder {
  // Reads a Hugging Face folder onto the current device, to compute in `dtype`.
  static Encoder load(const std::filesystem::path& folder,
                      jagged::DType dtype = jagged::DType::float32);
  // Unlike float16, it has float32's range, so that no model overflows in it.
  static constexpr jagged::DType kDTypeOnGpu = jagged::DType::bfloat16;

  Recipe recipe;
  Tokenizer tokenizer;
  Model model;
  // The model and the recipe's steps, compiled.
  jagged::Program<jagged::Tensor(const jagged::JaggedTensor&)> program;

  // From token ids [B, j] to f32[B, hidden_size].
  jagged::Tensor operator()(const jagged::JaggedTensor& ids) const { return program(ids); }
};

// The tokenizer alone, for a folder that may have no weights.
Tokenizer load_tokenizer(const Recipe& recipe);

}  // namespace bert

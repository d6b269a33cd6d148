#include "src/models/files/model_files.h"

#include <sstream>

namespace jagged::models {

void expect_folder(const std::filesystem::path& folder) {
  if (!std::filesystem::is_directory(folder)) {
    throw FileError(folder.string() +
                    " is not a model's folder; for a model on the hub, run `hf download NAME "
                    "--local-dir DIR` and pass DIR");
  }
}

void expect_float(DType dtype) {
  if (is_floating_point(dtype)) return;
  std::ostringstream message;
  message << "a model computes in f32, f16 or bf16, but the options' dtype is " << dtype;
  throw InvalidArgument(message.str());
}

Tensor StoredWeights::load(const std::string& name, const Shape& sizes) const {
  const Tensor stored = checkpoint_.tensor(name);
  if (stored.sizes() != sizes || !is_floating_point(stored.dtype())) {
    std::ostringstream message;
    message << folder_.string() << ": " << name << " is " << stored.dtype() << stored.sizes()
            << ", but config.json calls for floats " << sizes;
    throw FileError(message.str());
  }
  return to(stored, current_device());
}

}  // namespace jagged::models

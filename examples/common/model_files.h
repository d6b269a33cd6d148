#pragma once

#include <jagged/jagged.h>

#include <filesystem>
#include <string>

namespace common {

// Throws unless it is one, as a model's name on the hub is not.
void expect_folder(const std::filesystem::path& folder);

// The weights in a Hugging Face folder.
class StoredWeights {
 public:
  explicit StoredWeights(const std::filesystem::path& folder)
      : folder_(folder), checkpoint_(jagged::load_safetensors(folder)) {}

  const jagged::Checkpoint& checkpoint() const { return checkpoint_; }
  // On the current device, in the stored dtype. Throws unless it holds floats of these sizes.
  jagged::Tensor load(const std::string& name, const jagged::Shape& sizes) const;

 private:
  std::filesystem::path folder_;
  jagged::Checkpoint checkpoint_;
};

}  // namespace common

#include "common/model_files.h"

#include <sstream>
#include <stdexcept>

namespace common {

void expect_folder(const std::filesystem::path& folder) {
  if (!std::filesystem::is_directory(folder)) {
    throw std::runtime_error(folder.string() + " is not a folder; download the model first");
  }
}

jagged::Tensor StoredWeights::load(const std::string& name, const jagged::Shape& sizes) const {
  const jagged::Tensor stored = checkpoint_.tensor(name);
  if (stored.sizes() != sizes || !is_floating_point(stored.dtype())) {
    std::ostringstream message;
    message << folder_.string() << ": " << name << " is " << stored.dtype() << stored.sizes()
            << ", but config.json calls for floats " << sizes;
    throw std::runtime_error(message.str());
  }
  return to(stored, jagged::current_device());
}

}  // namespace common

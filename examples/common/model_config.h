#pragma once

#include <filesystem>

#include "common/settings.h"

namespace common {

// A folder's config.json. Throws at what makes transformers load other weights, settings or code
// than the usual files hold, whatever the kind of model.
Settings read_model_config(const std::filesystem::path& folder);

}  // namespace common

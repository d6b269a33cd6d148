#pragma once

#include <filesystem>

#include "src/models/files/settings.h"

namespace jagged::models {

// Throws if the folder has one of PEFT's.
void expect_no_adapter(const std::filesystem::path& folder);

// A folder's config.json. Throws at what makes transformers load other weights, settings or code
// than the usual files hold, whatever the kind of model.
Settings read_model_config(const std::filesystem::path& folder);

}  // namespace jagged::models

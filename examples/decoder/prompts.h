#pragma once

#include <filesystem>
#include <vector>

#include "decoder/config.h"
#include "decoder/step.h"

namespace decoder {

// A prompt of token ids on each line that is not blank. Spaces or tabs separate them, or else
// commas or semicolons, and brackets or quotes may surround a line. Throws, with the line's number,
// at anything that this model cannot take, or that may mean another prompt.
std::vector<TokenIds> read_prompts(const std::filesystem::path& file, const Config& config);

}  // namespace decoder

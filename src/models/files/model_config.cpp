#include "src/models/files/model_config.h"

#include <jagged/error.h>

#include <string>

#include "src/models/files/model_files.h"

namespace jagged::models {

void expect_no_adapter(const std::filesystem::path& folder) {
  if (const auto adapter = folder / "adapter_config.json"; std::filesystem::exists(adapter)) {
    throw FileError(adapter.string() +
                    " names an adapter, which jagged does not apply; merge it into "
                    "the weights with PEFT's merge_and_unload()");
  }
}

Settings read_model_config(const std::filesystem::path& folder) {
  expect_folder(folder);
  expect_no_adapter(folder);
  Settings config = Settings::read(folder / "config.json");
  for (const auto key : {"quantization_config", "per_layer_config", "configuration_files"}) {
    config[key].expect_empty();
  }
  config["transformers_weights"].expect(
      {R"("model.safetensors")", R"("model.safetensors.index.json")"});
  for (const Settings& code : config["auto_map"].items()) {
    // Phi-3 came with its own code before transformers had it.
    if (config["model_type"].text() == "phi3" &&
        (code.key() == "AutoTokenizer" || code.text().find("_phi3.Phi3") != std::string::npos)) {
      continue;
    }
    code.refuse("so the model needs code of its own");
  }
  return config;
}

}  // namespace jagged::models

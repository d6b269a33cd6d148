#include "src/io/onnx/imported_model.h"

namespace jagged {

Function load_onnx(const std::filesystem::path& path, const OnnxOptions& options) {
  return onnx::with_model({"load_onnx", path}, options, [](const onnx::ImportedModel& model) {
    // So that a fault shows now, and not at the first request.
    if (model.has_known_sizes()) model.record_on_examples();
    return Function(model.definition());
  });
}

}  // namespace jagged

#pragma once

#include <map>
#include <memory>

#include "jagged/onnx.h"
#include "src/core/runtime/fail.h"
#include "src/core/symbols/tracer.h"
#include "src/io/onnx/datum.h"
#include "src/io/onnx/signature.h"
#include "src/transforms/record.h"

namespace jagged::onnx {

// A model with its weights, which needs its file no more.
class ImportedModel : public std::enable_shared_from_this<ImportedModel> {
 public:
  ImportedModel(const io::FileAccess& access, const OnnxOptions& options);

  const Signature& signature() const { return signature_; }
  // It is vmap of the model at batch size 1.
  FunctionDefinition definition() const;

  // Whether the file states each size of the inputs but the batch's and the sequences'.
  bool has_known_sizes() const;
  // For inputs that are only shapes, with a guess for each open size.
  tracing::Recording record_on_examples() const;

 private:
  Values run(const Values& given) const;
  Value checked_input(const Port& port, const Value& given) const;
  // With no batch dimension, in the inputs that are mapped or in the outputs.
  Values run_one(const Values& inputs) const;

  Target target_;
  FlatModel model_;
  Signature signature_;
  std::map<ValueId, Datum> constants_;
};

// The model's faults are the file's.
template <class Use>
auto with_model(const io::FileAccess& access, const OnnxOptions& options, const Use& use) {
  const TracerScope untraced(nullptr);
  return naming_resource_errors(access.operation, [&] {
    const auto model = std::make_shared<ImportedModel>(access, options);
    try {
      return use(*model);
    } catch (const InvalidArgument& error) {
      access.throw_error(error.what());
    } catch (const TraceError& error) {
      access.throw_error(error.what());
    }
  });
}

}  // namespace jagged::onnx

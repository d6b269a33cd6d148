#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "jagged/tensor.h"
#include "src/io/files.h"
#include "src/io/onnx/proto.h"

namespace jagged::onnx {

// A model's bytes, and the tensors in them and beside them.
class ModelFile {
 public:
  explicit ModelFile(io::FileAccess access);

  std::string_view bytes() const { return {image_.get(), size_}; }

  // Read-only, on the CPU; float64 becomes float32. It frees the tensor's bytes, so that a model is
  // never held twice: read each only once.
  Tensor read(const TensorProto& stored);

 private:
  void read_bytes(const TensorProto& stored, std::span<char> into);
  const io::InputFile& external_file(const std::string& location);

  const io::FileAccess access_;
  size_t size_ = 0;
  std::shared_ptr<char> image_;
  std::map<std::string, io::InputFile> external_;
};

}  // namespace jagged::onnx

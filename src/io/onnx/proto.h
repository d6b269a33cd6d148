#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "jagged/dtype.h"
#include "src/io/file_access.h"

// The parts of onnx.proto that are read. Views point into the file's bytes.
namespace jagged::onnx {

// Of nodes, after functions are inlined, and of all other things that a file lists.
inline constexpr int64_t kMaxNodes = 1'000'000;
inline constexpr int64_t kMaxEntries = 10'000'000;
// Of subgraphs and functions within each other.
inline constexpr int kMaxNesting = 32;

// TensorProto.DataType.
enum ElementType : uint8_t {
  kFloat = 1,
  kUint8,
  kInt8,
  kInt16 = 5,
  kInt32,
  kInt64,
  kBool = 9,
  kFloat16,
  kDouble,
  kBfloat16 = 16,
};

std::optional<DType> dtype_of_element(int64_t type);
std::string element_name(int64_t type);

struct TensorProto {
  std::string name = {};
  int64_t type = 0;
  std::vector<int64_t> dims = {};
  // Its elements are in one of these four.
  std::string_view raw = {};
  std::vector<int64_t> integers = {};
  std::vector<double> floats = {};
  std::map<std::string, std::string> external = {};
};

struct GraphProto;

struct AttributeProto {
  int64_t integer = 0;
  double real = 0;
  std::string text = {};
  std::vector<int64_t> integers = {};
  std::vector<double> floats = {};
  std::shared_ptr<const TensorProto> tensor = {};
  std::shared_ptr<const GraphProto> graph = {};
  // In a function, the attribute of its call that this stands for.
  std::string reference = {};
};
using Attributes = std::map<std::string, std::shared_ptr<const AttributeProto>, std::less<>>;

struct NodeProto {
  std::string name = {};
  std::string op = {};
  // Empty for ONNX's own.
  std::string domain = {};
  std::string overload = {};
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  Attributes attributes = {};
};

struct ValueInfoProto {
  struct Dimension {
    std::optional<int64_t> size = {};
    std::string name = {};
  };

  std::string name = {};
  // 0 for what is no tensor.
  int64_t type = 0;
  std::optional<std::vector<Dimension>> shape = {};
};

struct GraphProto {
  std::vector<NodeProto> nodes = {};
  std::vector<std::shared_ptr<const TensorProto>> initializers = {};
  std::vector<ValueInfoProto> inputs = {};
  std::vector<ValueInfoProto> outputs = {};
};

struct FunctionProto {
  // Its name, domain, overload, parameters and defaults, in the form of a call.
  NodeProto signature = {};
  std::vector<NodeProto> nodes = {};
  std::optional<int64_t> opset = {};
};

struct ModelProto {
  int64_t opset = 0;
  GraphProto graph = {};
  std::vector<FunctionProto> functions = {};
};

ModelProto parse_model(const io::FileAccess& access, std::string_view bytes);

}  // namespace jagged::onnx

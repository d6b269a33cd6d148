// The numbers in the switches are those of the fields in onnx.proto.

#include "src/io/onnx/proto.h"

#include <protozero/pbf_reader.hpp>

namespace jagged::onnx {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

bool is_own_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

// Each getter checks the wire type, which protozero only asserts.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  bool next() { return reader_.next(); }
  uint32_t number() const { return reader_.tag(); }
  bool is(pbf_wire_type type) const { return reader_.wire_type() == type; }
  void skip() { reader_.skip(); }

  int64_t integer() { return expecting(pbf_wire_type::varint).get_int64(); }
  double real() { return expecting(pbf_wire_type::fixed32).get_float(); }
  double wide_real() { return expecting(pbf_wire_type::fixed64).get_double(); }
  std::string_view bytes() {
    const auto view = expecting(pbf_wire_type::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  // A repeated field may be packed or not.
  void add_to(std::vector<int64_t>& list) {
    if (!is(pbf_wire_type::length_delimited)) return list.push_back(integer());
    for (const int64_t x : reader_.get_packed_int64()) list.push_back(x);
  }
  void add_floats_to(std::vector<double>& list) {
    if (!is(pbf_wire_type::length_delimited)) return list.push_back(real());
    for (const float x : reader_.get_packed_float()) list.push_back(x);
  }
  void add_doubles_to(std::vector<double>& list) {
    if (!is(pbf_wire_type::length_delimited)) return list.push_back(wide_real());
    for (const double x : reader_.get_packed_double()) list.push_back(x);
  }

 private:
  pbf_reader& expecting(pbf_wire_type type) {
    if (!is(type)) throw protozero::unknown_pbf_wire_type_exception();
    return reader_;
  }

  pbf_reader reader_;
};

class ProtoParser {
 public:
  explicit ProtoParser(const io::FileAccess& access) : access_(access) {}

  ModelProto model(std::string_view message) {
    ModelProto model;
    bool has_graph = false;
    for (Fields field(message); next(field);) {
      switch (field.number()) {
        case 7:
          model.graph = graph(field.bytes());
          has_graph = true;
          break;
        case 8: model.opset = opset(field.bytes()).value_or(model.opset); break;
        case 25: model.functions.push_back(function(field.bytes())); break;
        default: field.skip();
      }
    }
    if (!has_graph || model.opset == 0) {
      access_.fail("it is cut short, or is no ONNX model: it has no {}",
                   has_graph ? "opset" : "graph");
    }
    return model;
  }

 private:
  bool next(Fields& field) {
    if (++entries_ > kMaxEntries) access_.fail("it is past the limit of {} fields", kMaxEntries);
    return field.next();
  }

  // ONNX's own version, if the message is for that domain.
  std::optional<int64_t> opset(std::string_view message) {
    std::string_view domain;
    int64_t version = 0;
    for (Fields field(message); next(field);) {
      switch (field.number()) {
        case 1: domain = field.bytes(); break;
        case 2: version = field.integer(); break;
        default: field.skip();
      }
    }
    return is_own_domain(domain) ? std::optional(version) : std::nullopt;
  }

  GraphProto graph(std::string_view message) {
    if (++depth_ > kMaxNesting)
      access_.fail("its subgraphs are past the limit of {} levels", kMaxNesting);
    GraphProto graph;
    for (Fields field(message); next(field);) {
      switch (field.number()) {
        case 1: graph.nodes.push_back(node(field.bytes())); break;
        case 5: graph.initializers.push_back(tensor(field.bytes())); break;
        case 11: graph.inputs.push_back(value_info(field.bytes())); break;
        case 12: graph.outputs.push_back(value_info(field.bytes())); break;
        case 15: access_.fail("it has a sparse initializer; store that dense");
        default: field.skip();
      }
    }
    --depth_;
    return graph;
  }

  FunctionProto function(std::string_view message) {
    FunctionProto function;
    NodeProto& signature = function.signature;
    for (Fields field(message); next(field);) {
      switch (field.number()) {
        case 1: signature.op = field.bytes(); break;
        case 4: signature.inputs.emplace_back(field.bytes()); break;
        case 5: signature.outputs.emplace_back(field.bytes()); break;
        case 7: function.nodes.push_back(node(field.bytes())); break;
        case 9:
          if (const auto version = opset(field.bytes())) function.opset = version;
          break;
        case 10: signature.domain = field.bytes(); break;
        case 11: signature.attributes.insert(attribute(field.bytes())); break;
        case 13: signature.overload = field.bytes(); break;
        default: field.skip();
      }
    }
    if (is_own_domain(signature.domain)) signature.domain.clear();
    return function;
  }

  NodeProto node(std::string_view message) {
    if (++nodes_ > kMaxNodes) access_.fail("it is past the limit of {} nodes", kMaxNodes);
    NodeProto node;
    for (Fields field(message); next(field);) {
      switch (field.number()) {
        case 1: node.inputs.emplace_back(field.bytes()); break;
        case 2: node.outputs.emplace_back(field.bytes()); break;
        case 3: node.name = field.bytes(); break;
        case 4: node.op = field.bytes(); break;
        case 5: node.attributes.insert(attribute(field.bytes())); break;
        case 7: node.domain = field.bytes(); break;
        case 8: node.overload = field.bytes(); break;
        default: field.skip();
      }
    }
    if (is_own_domain(node.domain)) node.domain.clear();
    return node;
  }

  Attributes::value_type attribute(std::string_view message) {
    std::string name;
    AttributeProto attribute;
    for (Fields field(message); next(field);) {
      switch (field.number()) {
        case 1: name = field.bytes(); break;
        case 2: attribute.real = field.real(); break;
        case 3: attribute.integer = field.integer(); break;
        case 4: attribute.text = field.bytes(); break;
        case 5: attribute.tensor = tensor(field.bytes()); break;
        case 6: attribute.graph = std::make_shared<GraphProto>(graph(field.bytes())); break;
        case 7: field.add_floats_to(attribute.floats); break;
        case 8: field.add_to(attribute.integers); break;
        case 21: attribute.reference = field.bytes(); break;
        default: field.skip();
      }
    }
    return {std::move(name), std::make_shared<AttributeProto>(std::move(attribute))};
  }

  std::shared_ptr<const TensorProto> tensor(std::string_view message) {
    TensorProto tensor;
    for (Fields field(message); next(field);) {
      switch (field.number()) {
        case 1: field.add_to(tensor.dims); break;
        case 2: tensor.type = field.integer(); break;
        case 4: field.add_floats_to(tensor.floats); break;
        case 5:
        case 7: field.add_to(tensor.integers); break;
        case 8: tensor.name = field.bytes(); break;
        case 9: tensor.raw = field.bytes(); break;
        case 10: field.add_doubles_to(tensor.floats); break;
        case 13: {
          const std::string_view entry = field.bytes();
          tensor.external[std::string(part(entry, 1).value_or(""))] = part(entry, 2).value_or("");
          break;
        }
        default: field.skip();
      }
    }
    return std::make_shared<TensorProto>(std::move(tensor));
  }

  // The bytes of one field.
  std::optional<std::string_view> part(std::string_view message, uint32_t number) {
    for (Fields field(message); next(field); field.skip()) {
      if (field.number() == number) return field.bytes();
    }
    return std::nullopt;
  }

  ValueInfoProto value_info(std::string_view message) {
    ValueInfoProto info{.name = std::string(part(message, 1).value_or(""))};
    const std::string_view tensor_type = part(part(message, 2).value_or(""), 1).value_or("");
    for (Fields field(tensor_type); next(field);) {
      switch (field.number()) {
        case 1: info.type = field.integer(); break;
        case 2: info.shape = shape(field.bytes()); break;
        default: field.skip();
      }
    }
    return info;
  }

  std::vector<ValueInfoProto::Dimension> shape(std::string_view message) {
    std::vector<ValueInfoProto::Dimension> dimensions;
    for (Fields listed(message); next(listed);) {
      ValueInfoProto::Dimension& dimension = dimensions.emplace_back();
      for (Fields field(listed.bytes()); next(field);) {
        switch (field.number()) {
          case 1:
            // Some converters write -1 for an unknown size.
            if (const int64_t size = field.integer(); size >= 0) dimension.size = size;
            break;
          case 2: dimension.name = field.bytes(); break;
          default: field.skip();
        }
      }
    }
    return dimensions;
  }

  const io::FileAccess& access_;
  int64_t entries_ = 0;
  int64_t nodes_ = 0;
  int depth_ = 0;
};

}  // namespace

std::optional<DType> dtype_of_element(int64_t type) {
  switch (type) {
    case kFloat: return DType::float32;
    case kUint8: return DType::uint8;
    case kInt8: return DType::int8;
    case kInt16: return DType::int16;
    case kInt32: return DType::int32;
    case kInt64: return DType::int64;
    case kBool: return DType::boolean;
    case kFloat16: return DType::float16;
    case kBfloat16: return DType::bfloat16;
    default: return std::nullopt;
  }
}

std::string element_name(int64_t type) {
  constexpr std::string_view kNames[] = {"no tensor",  "float32", "uint8",  "int8",   "uint16",
                                         "int16",      "int32",   "int64",  "string", "bool",
                                         "float16",    "float64", "uint32", "uint64", "complex64",
                                         "complex128", "bfloat16"};
  return type >= 0 && type < std::ssize(kNames) ? std::string(kNames[type])
                                                : fmt::format("element type {}", type);
}

ModelProto parse_model(const io::FileAccess& access, std::string_view bytes) try {
  return ProtoParser(access).model(bytes);
} catch (const protozero::end_of_buffer_exception&) {
  access.fail("it is cut short, or is no ONNX model: a field runs past its end");
} catch (const protozero::exception&) {
  access.fail("it is damaged, or is no ONNX model: it is not in ONNX's protobuf encoding");
}

}  // namespace jagged::onnx

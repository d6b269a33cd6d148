#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "jagged/copy.h"
#include "jagged/detail/arrow/abi.h"
#include "jagged/detail/arrow/column_type.h"
#include "jagged/factories.h"
#include "jagged/nested_tensor.h"
#include "jagged/sequences.h"

namespace jagged::detail::arrow {

inline constexpr std::string_view kToArrow = "to_arrow";

// What one level of an exported schema or array points to. Each level has its own, because a
// receiver may move a child out and release its parent.
template <class Struct, class Contents>
struct Exported {
  Exported(Contents given, Owned<Struct> below)
      : contents(std::move(given)), child(std::move(below)) {}

  // Completes `fields`, which point into `self`.
  static Owned<Struct> hand_over(std::unique_ptr<Exported> self, Struct fields) {
    fields.n_children = self->child.is_released() ? 0 : 1;
    fields.children = self->children.data();
    fields.private_data = self.release();
    fields.release = [](Struct* released) {
      delete static_cast<Exported*>(released->private_data);
      released->release = nullptr;
    };
    return Owned<Struct>(&fields);
  }

  Contents contents;
  Owned<Struct> child;
  std::array<Struct*, 1> children = {child.get()};
};

inline Owned<ArrowSchema> make_schema(std::string format, std::string metadata, const char* name,
                                      Owned<ArrowSchema> child) {
  using Node = Exported<ArrowSchema, std::array<std::string, 2>>;
  auto node =
      std::make_unique<Node>(std::array{std::move(format), std::move(metadata)}, std::move(child));
  ArrowSchema fields = {};
  fields.format = node->contents[0].c_str();
  fields.metadata = node->contents[1].empty() ? nullptr : node->contents[1].data();
  fields.name = name;
  // There are no nulls, but types compare equal to Arrow's usual ones only with this.
  fields.flags = ARROW_FLAG_NULLABLE;
  return Node::hand_over(std::move(node), fields);
}

// `data` is the buffer after the validity bitmap, which a fixed-size list lacks.
inline Owned<ArrowArray> make_array(int64_t length, const std::optional<Tensor>& data,
                                    Owned<ArrowArray> child) {
  struct Buffers {
    std::optional<Tensor> memory;
    std::array<const void*, 2> pointers;
  };
  using Node = Exported<ArrowArray, Buffers>;
  auto node = std::make_unique<Node>(Buffers{data, {nullptr, data ? data->data() : nullptr}},
                                     std::move(child));
  ArrowArray fields = {};
  fields.length = length;
  fields.n_buffers = data ? 2 : 1;
  fields.buffers = node->contents.pointers.data();
  return Node::hand_over(std::move(node), fields);
}

inline std::string tensor_metadata(const std::vector<int64_t>& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += (sizes.empty() ? "" : ",") + std::to_string(size);
  const std::string json = "{\"shape\":[" + sizes + "]}";
  std::string metadata;
  const auto write_count = [&](size_t count) {
    const auto word = static_cast<int32_t>(count);
    metadata.append(reinterpret_cast<const char*>(&word), sizeof(word));
  };
  write_count(2);
  for (const std::string_view text :
       {kExtensionName, kTensorExtension, kExtensionMetadata, std::string_view(json)}) {
    write_count(text.size());
    metadata += text;
  }
  return metadata;
}

inline Tensor packed_bits(const Tensor& bools) {
  const int64_t count = bools.numel().value();
  Tensor bits = zeros({(count + 7) / 8}, DType::uint8, Device::cpu());
  const auto* in = static_cast<const uint8_t*>(bools.data());
  auto* out = bits.mutable_data<uint8_t>();
  for (int64_t i = 0; i < count; ++i) out[i / 8] |= (in[i] != 0 ? 1 : 0) << i % 8;
  return bits;
}

// Writes a tensor as a column: a large list for each ragged dimension, and a fixed-size list for
// each dense one after the first.
class ColumnWriter {
 public:
  explicit ColumnWriter(const Tensor& x) : values_(x) {
    if (x.dim() == 0) {
      refuse(kToArrow, "a tensor of no dimensions has no rows; use unsqueeze(x, 0)");
    }
    describe();
  }
  explicit ColumnWriter(const JaggedTensor& x) : values_(x.values()), raggeds_{x.ragged()} {
    if (x.ragged_dim() != 1) {
      refuse(kToArrow, "the ragged dimension must be dimension 1, not ", x.ragged_dim(),
             "; use transpose()");
    }
    describe();
  }
  explicit ColumnWriter(const NestedTensor& x) : values_(x.values()) {
    for (int64_t level = 0; level < x.depth(); ++level) raggeds_.push_back(x.ragged(level));
    describe();
  }

  // Takes the kinds of list that the receiver asks for. As the protocol allows, any other
  // difference is left for it to cast.
  void follow(const ArrowSchema& requested) {
    const ColumnType wanted = read_type(kToArrow, requested, std::nullopt);
    if (wanted.tensor_shape) take_tensor_shape(wanted);
    if (!wanted.levels.empty()) fold_last_levels(wanted.levels.size() - 1, wanted.levels.back());
    if (wanted.levels.size() != type_.levels.size()) {
      refuse(kToArrow, "the requested type has ", wanted.levels.size(),
             " levels of lists, but the tensor has ", type_.levels.size());
    }
    for (size_t i = 0; i < wanted.levels.size(); ++i) {
      if (wanted.levels[i].has_offsets() && !wanted.levels[i].is_view()) {
        type_.levels[i].layout = wanted.levels[i].layout;
      }
    }
    if (dtype_ == DType::bfloat16 && wanted.element == format_of(DType::float32)) {
      dtype_ = DType::float32;
    }
  }

  Owned<ArrowSchema> schema() const {
    if (format_of(dtype_).empty()) {
      refuse(kToArrow, "Arrow has no ", traits_of(dtype_).name,
             "; convert the tensor to float32, which is exact");
    }
    const auto name = [](size_t depth) { return depth == 0 ? "" : "item"; };
    size_t depth = type_.levels.size();
    Owned<ArrowSchema> schema = make_schema(std::string(format_of(dtype_)), "", name(depth), {});
    while (depth-- > 0) {
      const bool is_tensor = type_.tensor_shape && depth + 1 == type_.levels.size();
      schema = make_schema(list_format(type_.levels[depth]),
                           is_tensor ? tensor_metadata(*type_.tensor_shape) : "", name(depth),
                           std::move(schema));
    }
    return schema;
  }

  Owned<ArrowArray> array() const {
    if (values_.device().is_cuda()) {
      refuse(kToArrow, "the tensor is on ", values_.device(), "; move it to the CPU with to()");
    }
    // Holes may hold anything, such as another request's tokens, so they stay behind.
    const Tensor values =
        to(raggeds_.empty() ? contiguous(values_)
                            : contiguous(JaggedTensor(values_, raggeds_.back())).values(),
           dtype_);
    std::vector<int64_t> lengths;
    lengths.reserve(type_.levels.size() + 1);
    for (const Ragged& ragged : raggeds_) lengths.push_back(ragged.batch_size().value());
    lengths.push_back(values.size(0).value());
    for (size_t i = raggeds_.size(); i < type_.levels.size(); ++i) {
      lengths.push_back(lengths.back() * type_.levels[i].size);
    }

    Owned<ArrowArray> array =
        make_array(lengths.back(), dtype_ == DType::boolean ? packed_bits(values) : values, {});
    for (size_t depth = type_.levels.size(); depth-- > 0;) {
      const std::optional<Tensor> offsets = offsets_of(depth, lengths[depth], array->length);
      array = make_array(lengths[depth], offsets, std::move(array));
    }
    return array;
  }

 private:
  void describe() {
    type_.levels.assign(raggeds_.size(), {.layout = Layout::large_list});
    for (int64_t dim = 1; dim < values_.dim(); ++dim) {
      type_.levels.push_back({.layout = Layout::fixed_size, .size = values_.size(dim).value()});
    }
  }

  void take_tensor_shape(const ColumnType& wanted) {
    const std::vector<int64_t>& shape = *wanted.tensor_shape;
    const int64_t rank = std::ssize(shape);
    if (rank >= values_.dim() || !std::ranges::is_sorted(wanted.permutation) ||
        !std::ranges::equal(shape.begin(), shape.end(), type_.levels.end() - rank,
                            type_.levels.end(), {}, {}, &Level::size)) {
      refuse(kToArrow, "the requested fixed_shape_tensor must have the tensor's last sizes as its ",
             "shape, and no permutation");
    }
    type_.tensor_shape = shape;
    type_.levels.erase(type_.levels.end() - rank, type_.levels.end());
    type_.levels.push_back(wanted.levels.back());
  }

  // For a fixed_shape_tensor, pyarrow asks for its storage: one list of all its elements.
  void fold_last_levels(size_t first, const Level& wanted) {
    if (wanted.layout != Layout::fixed_size || first < raggeds_.size()) return;
    if (first + 1 >= type_.levels.size()) return;
    int64_t size = 1;
    for (size_t i = first; i < type_.levels.size(); ++i) size *= type_.levels[i].size;
    if (size != wanted.size) return;
    type_.levels.resize(first);
    type_.levels.push_back(wanted);
  }

  static std::string list_format(const Level& level) {
    if (level.has_offsets()) return level.layout == Layout::list ? "+l" : "+L";
    if (level.size > INT32_MAX) {
      refuse(kToArrow, "a fixed-size list cannot have ", level.size,
             " values; request a large list");
    }
    return "+w:" + std::to_string(level.size);
  }

  std::optional<Tensor> offsets_of(size_t depth, int64_t lists, int64_t values) const {
    const Level& level = type_.levels[depth];
    if (!level.has_offsets()) return std::nullopt;
    const DType dtype = level.layout == Layout::list ? DType::int32 : DType::int64;
    if (dtype == DType::int32 && values > INT32_MAX) {
      refuse(kToArrow, "a list's offsets cannot count ", values, " values; request a large list");
    }
    if (depth < raggeds_.size()) return to(raggeds_[depth].packed().offsets(), dtype);
    if (level.size == 0) return zeros({lists + 1}, dtype, Device::cpu());
    return arange(0, values + 1, level.size, dtype, Device::cpu());
  }

  Tensor values_;
  // Outermost first. Only the last may have holes.
  std::vector<Ragged> raggeds_;
  DType dtype_ = values_.dtype();
  ColumnType type_;
};

}  // namespace jagged::detail::arrow

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "jagged/copy.h"
#include "jagged/detail/arrow/abi.h"
#include "jagged/detail/arrow/column_type.h"
#include "jagged/detail/arrow/elements.h"
#include "jagged/detail/arrow/runs.h"
#include "jagged/factories.h"
#include "jagged/nested_tensor.h"
#include "jagged/views.h"

namespace jagged::detail::arrow {

inline constexpr std::string_view kFromArrow = "from_arrow";

using Chunks = std::vector<Owned<ArrowArray>>;

// Reads a column's chunks as one tensor, a level at a time. Each level turns the runs of its own
// slots into those of its child's, so a value that no row reaches is never looked at.
class ColumnReader {
 public:
  using Result = std::variant<Tensor, JaggedTensor, NestedTensor>;

  ColumnReader(ColumnType type, std::optional<DType> dtype, const std::optional<Scalar>& fill_value,
               bool null_lists_as_empty)
      : type_(std::move(type)),
        dtype_(dtype_for(kFromArrow, type_.element, dtype)),
        null_lists_as_empty_(null_lists_as_empty) {
    try {
      if (fill_value) fill_ = full({}, *fill_value, dtype_, Device::cpu());
    } catch (const InvalidArgument&) {
      refuse(kFromArrow, "fill_value does not fit in ", dtype_, "; choose another, or set dtype");
    }
  }

  Result read(Chunks given) && {
    const auto chunks = std::make_shared<const Chunks>(std::move(given));
    for (const Owned<ArrowArray>& chunk : *chunks) {
      check_layout(*chunk);
      append(runs_, *chunk, 0, chunk->length);
      slots_ += chunk->length;
    }
    for (auto level = type_.levels.begin(); level != type_.levels.end(); ++level) {
      // No dense dimension can come before a ragged one, so a fixed-size list of lists is ragged.
      if (level->layout != Layout::structure &&
          std::ranges::any_of(level, type_.levels.end(), &Level::has_offsets)) {
        read_ragged(*level);
      } else {
        read_dense(*level);
      }
    }
    Tensor values = read_values(chunks);
    if (raggeds_.empty()) return values;
    NestedTensor nested(JaggedTensor(std::move(values), raggeds_.back()));
    for (auto it = raggeds_.rbegin() + 1; it != raggeds_.rend(); ++it) nested = {nested, *it};
    return nested.depth() == 1 ? Result(nested.jagged()) : Result(nested);
  }

 private:
  struct Span {
    int64_t offset;
    int64_t length;
  };

  // All that can be checked without reading a buffer. The interface does not give their sizes.
  void check_layout(const ArrowArray& root) const {
    const auto require = [](bool holds, const char* problem) {
      if (!holds) refuse(kFromArrow, "the array is malformed: ", problem);
    };
    const auto check = [&](const ArrowArray& array, int64_t buffers) {
      if (array.release == nullptr) refuse(kFromArrow, "the array is null, or was released");
      constexpr int64_t kLimit = int64_t{1} << 56;
      require(array.length >= 0 && array.offset >= 0 && array.length <= kLimit - array.offset,
              "its length or offset is out of range");
      if (buffers == 0) return;
      require(array.n_buffers == buffers && array.buffers != nullptr,
              "its number of buffers is not that of its schema's type");
      require(array.null_count <= 0 || array.buffers[0] != nullptr,
              "it has nulls, but no validity bitmap");
      require(
          array.length == 0 || std::count(array.buffers + 1, array.buffers + buffers, nullptr) == 0,
          "a buffer is missing");
    };
    const ArrowArray* array = &root;
    for (const Level& level : type_.levels) {
      check(*array, 1 + (level.has_offsets() ? 1 : 0) + (level.is_view() ? 1 : 0));
      require(level.child < array->n_children && has_its_children(*array), "a child is missing");
      const ArrowArray* child = array->children[level.child];
      if (const int64_t size = slots_below(level); size > 0 && array->length > 0) {
        require(array->offset + array->length <= child->length / size, "its child is too short");
      }
      array = child;
    }
    check(*array, type_.element == "n" ? 0 : 2);
  }

  // For each of a level's own, where that is fixed.
  static int64_t slots_below(const Level& level) {
    return level.layout == Layout::structure ? 1 : level.size;
  }

  // Names a slot of the level that is being read: "row 7", or "row 7 at [0, 2]".
  [[gnu::noinline]] std::string describe(int64_t position) const {
    std::string path;
    const auto enter = [&](int64_t index) {
      path.insert(0, std::to_string(index) + (path.empty() ? "]" : ", "));
    };
    for (auto size = dense_sizes_.rbegin(); size != dense_sizes_.rend(); ++size) {
      enter(position % *size);
      position /= *size;
    }
    for (auto ragged = raggeds_.rbegin(); ragged != raggeds_.rend(); ++ragged) {
      const std::vector<int64_t> offsets = ragged->offsets().to_vector<int64_t>();
      const auto list = std::ranges::upper_bound(offsets, position) - 1;
      enter(position - *list);
      position = list - offsets.begin();
    }
    return "row " + std::to_string(position) + (path.empty() ? "" : " at [" + path);
  }

  void allow_null_list(int64_t position) const {
    if (null_lists_as_empty_) return;
    refuse(kFromArrow, describe(position),
           " is null; set null_lists_as_empty to read it as an empty list");
  }

  void allow_null_value(int64_t position) const {
    if (!fill_) refuse(kFromArrow, describe(position), " is null; set fill_value to replace it");
  }

  [[noreturn, gnu::noinline]] void refuse_span(int64_t position, Span span,
                                               const ArrowArray& child) const {
    refuse(kFromArrow, "the array is malformed: ", describe(position), " has offset ", span.offset,
           " and length ", span.length, " in a child of length ", child.length);
  }

  void read_ragged(const Level& level) {
    const bool is_large =
        level.layout == Layout::large_list || level.layout == Layout::large_list_view;
    raggeds_.push_back(is_large ? read_lists<int64_t>(level) : read_lists<int32_t>(level));
    slots_ = raggeds_.back().num_tokens().value();
  }

  template <class Offset>
  Ragged read_lists(const Level& level) {
    if (!level.has_offsets()) {
      return walk_lists<Offset>([size = level.size](const void** /*buffers*/, int64_t i) {
        return Span{i * size, size};
      });
    }
    if (std::optional<Ragged> ragged = take_lists<Offset>(level)) return *std::move(ragged);
    if (level.is_view()) {
      return walk_lists<Offset>([](const void** buffers, int64_t i) {
        return Span{load<Offset>(buffers[1], i), load<Offset>(buffers[2], i)};
      });
    }
    return walk_lists<Offset>([](const void** buffers, int64_t i) {
      const int64_t offset = load<Offset>(buffers[1], i);
      // Unsigned, since malformed offsets may overflow.
      const auto next = static_cast<uint64_t>(load<Offset>(buffers[1], i + 1));
      return Span{offset, static_cast<int64_t>(next - static_cast<uint64_t>(offset))};
    });
  }

  // The usual column needs no walk: one run of lists that lie end to end, with nothing behind its
  // nulls. A fault is left for the walk, which names its row.
  template <class Offset>
  std::optional<Ragged> take_lists(const Level& level) {
    if (runs_.size() != 1 || runs_[0].array == nullptr) return std::nullopt;
    const Run run = runs_[0];
    const void* size_buffer = level.is_view() ? run.array->buffers[2] : nullptr;
    for (const void* buffer : {run.array->buffers[1], size_buffer}) {
      if (!is_aligned(buffer, sizeof(Offset))) return std::nullopt;
    }
    const auto* offsets = static_cast<const Offset*>(run.array->buffers[1]);
    const auto* sizes = static_cast<const Offset*>(size_buffer);
    bool hides_values = false;
    split_at_nulls(runs_, [&](const Run& part, int64_t position) {
      if (part.array != nullptr) return;
      allow_null_list(position);
      hides_values |= offsets[part.begin] != offsets[part.end() - (sizes != nullptr ? 1 : 0)];
      hides_values |= sizes != nullptr && sizes[part.end() - 1] != 0;
    });
    if (hides_values || (sizes != nullptr && has_gaps(offsets, sizes, run))) return std::nullopt;

    Ragged ragged;
    try {
      ragged = sizes != nullptr
                   ? Ragged::from_lengths(Tensor::borrow(sizes + run.begin, {run.count}))
                   : Ragged::from_offsets(Tensor::borrow(offsets + run.begin, {run.count + 1}));
    } catch (const InvalidArgument&) {
      return std::nullopt;
    }
    const ArrowArray& child = *run.array->children[0];
    const int64_t first = offsets[run.begin];
    const int64_t count = ragged.num_tokens().value();
    if (first < 0 || count > child.length - first) return std::nullopt;
    runs_.clear();
    append(runs_, child, first, count);
    return ragged.packed();
  }

  // Whether a view starts anywhere but at the end of the one before.
  template <class Offset>
  static bool has_gaps(const Offset* offsets, const Offset* sizes, Run run) {
    uint64_t gaps = 0;
    for (int64_t i = run.begin + 1, end = run.end(); i < end; ++i) {
      gaps |= static_cast<uint64_t>(offsets[i]) - offsets[i - 1] - sizes[i - 1];
    }
    return gaps != 0;
  }

  template <class Length, class SpanAt>
  Ragged walk_lists(const SpanAt& span_at) {
    const Tensor lengths = empty({slots_}, dtype_of<Length>, Device::cpu());
    auto* const first = lengths.mutable_data<Length>();
    Runs below;
    split_at_nulls(runs_, [&](const Run& part, int64_t position) {
      if (part.array == nullptr) {
        allow_null_list(position);
        std::fill_n(first + position, part.count, 0);
        return;
      }
      const ArrowArray& child = *part.array->children[0];
      Span adjacent = {0, 0};
      for (int64_t i = 0; i < part.count; ++i) {
        const auto [offset, length] = span_at(part.array->buffers, part.begin + i);
        if (offset < 0 || length < 0 || length > child.length - offset) {
          refuse_span(position + i, {offset, length}, child);
        }
        first[position + i] = static_cast<Length>(length);
        if (offset != adjacent.offset + adjacent.length) {
          append(below, child, adjacent.offset, adjacent.length);
          adjacent = {offset, 0};
        }
        adjacent.length += length;
      }
      append(below, child, adjacent.offset, adjacent.length);
    });
    runs_ = std::move(below);
    return Ragged::from_lengths(lengths);
  }

  // A null struct makes its field null, which the field's level then deals with.
  void read_dense(const Level& level) {
    const int64_t size = slots_below(level);
    Runs below;
    split_at_nulls(runs_, [&](const Run& part, int64_t position) {
      if (part.array != nullptr) {
        return append(below, *part.array->children[level.child], part.begin * size,
                      part.count * size);
      }
      if (level.layout == Layout::fixed_size) allow_null_value(position);
      below.push_back({.count = part.count * size});
    });
    runs_ = std::move(below);
    if (level.layout == Layout::fixed_size) dense_sizes_.push_back(size);
  }

  Tensor read_values(const std::shared_ptr<const Chunks>& owner) {
    if (type_.element == "n") {
      for (Run& run : runs_) run.array = nullptr;
    }
    Shape shape = {slots_};
    shape.insert(shape.end(), dense_sizes_.begin(), dense_sizes_.end());
    if (type_.tensor_shape) {
      shape.pop_back();
      shape.insert(shape.end(), type_.tensor_shape->begin(), type_.tensor_shape->end());
    }
    const void* in_place = values_in_place();
    Tensor values = in_place != nullptr
                        ? Tensor::borrow(in_place, dtype_, shape, {.deleter = [owner] {}})
                        : copy_values(shape);
    if (std::ranges::is_sorted(type_.permutation)) return values;

    const int64_t outer = values.dim() - std::ssize(type_.permutation);
    std::vector<int64_t> dims(outer);
    std::iota(dims.begin(), dims.end(), 0);
    for (const int64_t dim : type_.permutation) dims.push_back(outer + dim);
    return permute(values, dims);
  }

  static bool is_aligned(const void* buffer, int64_t size) {
    return reinterpret_cast<uintptr_t>(buffer) % size == 0;
  }

  // Arrow's bools are bits.
  bool has_same_bytes() const {
    return type_.element == format_of(dtype_) && dtype_ != DType::boolean;
  }

  const std::byte* bytes_of(const Run& run) const {
    return static_cast<const std::byte*>(run.array->buffers[1]) + run.begin * element_size(dtype_);
  }

  // Null unless they lie as a tensor's do.
  const void* values_in_place() const {
    if (runs_.size() != 1 || !has_same_bytes()) return nullptr;
    bool has_nulls = false;
    split_at_nulls(runs_, [&](const Run& part, int64_t) { has_nulls |= part.array == nullptr; });
    if (has_nulls || runs_[0].array == nullptr) return nullptr;
    return is_aligned(bytes_of(runs_[0]), element_size(dtype_)) ? bytes_of(runs_[0]) : nullptr;
  }

  Tensor copy_values(const Shape& shape) const {
    const Convert convert_run = has_same_bytes() ? nullptr : conversion(type_.element, dtype_);
    const DType written =
        convert_run != nullptr && is_floating_point(dtype_) ? DType::float32 : dtype_;
    const int64_t size = element_size(written);
    const Tensor values = empty(shape, written, Device::cpu());
    const Tensor fill = fill_ ? to(*fill_, written) : Tensor();
    const void* const fill_bytes = fill.data();
    auto* const first = static_cast<std::byte*>(values.mutable_data());
    split_at_nulls(runs_, [&](const Run& part, int64_t position) {
      std::byte* out = first + position * size;
      if (part.array == nullptr) {
        allow_null_value(position);
        for (int64_t i = 0; i < part.count; ++i) std::memcpy(out + i * size, fill_bytes, size);
      } else if (convert_run == nullptr) {
        std::memcpy(out, bytes_of(part), part.count * size);
      } else if (const int64_t done = convert_run(part, out); done < part.count) {
        refuse(kFromArrow, describe(position + done), " is ",
               number_text(type_.element, part.array->buffers[1], part.begin + done),
               ", which does not fit in ", dtype_, "; choose another dtype");
      }
    });
    return to(values, dtype_);
  }

  ColumnType type_;
  DType dtype_;
  std::optional<Tensor> fill_;
  bool null_lists_as_empty_;

  // The dimensions so far, after the rows'.
  std::vector<Ragged> raggeds_;
  std::vector<int64_t> dense_sizes_;
  // The slots of the next level, and their number before any dense dimension.
  Runs runs_;
  int64_t slots_ = 0;
};

}  // namespace jagged::detail::arrow

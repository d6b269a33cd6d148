#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <variant>

#include "jagged/detail/arrow/abi.h"
#include "jagged/detail/arrow/column_reader.h"
#include "jagged/detail/arrow/column_writer.h"
#include "jagged/nested_tensor.h"
#include "jagged/scalar.h"

// Columns to and from Apache Arrow, through its C Data Interface. This needs no Arrow library.
namespace jagged {

// With no level of lists of varying length, with one, or with more.
using ArrowColumn = std::variant<Tensor, JaggedTensor, NestedTensor>;

struct FromArrowOptions {
  // Converts the values. Floats are rounded; any other value that would change is an error.
  std::optional<DType> dtype = {};
  // What a null number becomes, and each number of a null fixed-size list. By default an error.
  std::optional<Scalar> fill_value = {};
  // Otherwise a null list is an error.
  bool null_lists_as_empty = false;
  // The field to read, of a record batch or a struct.
  std::optional<std::string> column = {};
};

struct ToArrowOptions {
  // Chooses lists, large lists or a fixed_shape_tensor, and float32 for bfloat16. It is only read.
  const ArrowSchema* requested_schema = nullptr;
};

namespace detail::arrow {

inline ColumnReader reader_for(const ArrowSchema& schema, const FromArrowOptions& options) {
  return {read_type(kFromArrow, schema, options.column), options.dtype, options.fill_value,
          options.null_lists_as_empty};
}

// Calls one of a stream's two getters.
template <class Struct>
Owned<Struct> fetch(ArrowArrayStream* stream, int (*getter)(ArrowArrayStream*, Struct*)) {
  Struct fetched = {};
  const int code = getter(stream, &fetched);
  if (code == 0) return Owned<Struct>(&fetched);
  const char* cause = stream->get_last_error(stream);
  throw Error("from_arrow: the stream failed: " +
              (cause != nullptr ? cause : std::generic_category().message(code)));
}

}  // namespace detail::arrow

// Takes both structs over, even if it throws. Where the values lie end to end, the result is a
// read-only view of them, and the array is released after its last view.
inline ArrowColumn from_arrow(ArrowSchema* schema, ArrowArray* array,
                              const FromArrowOptions& options = {}) {
  using namespace detail::arrow;
  const Owned<ArrowSchema> type(schema);
  Owned<ArrowArray> only(array);
  Chunks chunks;
  chunks.push_back(std::move(only));
  return reader_for(*type, options).read(std::move(chunks));
}

// The same for all that is left of a stream, such as the chunks of a column. Several are joined by
// one copy.
inline ArrowColumn from_arrow(ArrowArrayStream* stream, const FromArrowOptions& options = {}) {
  using namespace detail::arrow;
  Owned<ArrowArrayStream> source(stream);
  if (source.is_released()) refuse(kFromArrow, "the stream is null, or was released");
  ColumnReader reader = reader_for(*fetch(source.get(), source->get_schema), options);
  Chunks chunks;
  for (;;) {
    Owned<ArrowArray> chunk = fetch(source.get(), source->get_next);
    if (chunk.is_released()) return std::move(reader).read(std::move(chunks));
    chunks.push_back(std::move(chunk));
  }
}

// Fills in the structs that are not null, which the receiver releases; if it throws, neither.
// Dimension 0 becomes the rows. The array shares x's memory if that is contiguous.
template <class AnyTensor>
requires std::constructible_from<detail::arrow::ColumnWriter, AnyTensor>
void to_arrow(const AnyTensor& x, ArrowSchema* schema, ArrowArray* array,
              const ToArrowOptions& options = {}) {
  detail::arrow::ColumnWriter writer(x);
  if (options.requested_schema != nullptr) writer.follow(*options.requested_schema);
  detail::arrow::Owned<ArrowSchema> type = writer.schema();
  if (array != nullptr) writer.array().move_to(array);
  if (schema != nullptr) type.move_to(schema);
}

}  // namespace jagged

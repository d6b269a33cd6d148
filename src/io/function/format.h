#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "jagged/export.h"
#include "src/compile/function_impl.h"
#include "src/io/file_access.h"

// A saved Function is a safetensors file. Its tensors are the constants, named by their numbers,
// and its metadata has the rest. docs/reference/saved-functions.md states the format.
namespace jagged::io {

inline constexpr std::string_view kFunctionVersion = "1";
inline constexpr const char* kVersionKey = "jagged.function.version";
inline constexpr const char* kGraphKey = "jagged.function.graph";
inline constexpr const char* kChecksumKey = "jagged.function.checksum";

// By their enumerators' numbers.
inline constexpr std::string_view kRelationNames[] = {"==", "!=", "<", "<=", ">", ">="};
inline constexpr std::string_view kExpressionNames[] = {"symbol",    "sum", "product", "quotient",
                                                        "remainder", "min", "max"};
inline constexpr std::string_view kMeasureNames[] = {
    "integer",     "size",      "batch_size", "num_tokens", "min_seqlen",  "max_seqlen",
    "token_bound", "piece_end", "length",     "is_packed",  "same_lengths"};

// Any change to one 8-byte word changes it.
class Checksum {
 public:
  void add(std::string_view bytes);
  // Its type and its elements.
  void add(const Tensor& x);
  std::string text() const;

 private:
  uint64_t state_ = 0;
};

// The graph as JSON. It adds the constants to `tensors`.
std::string encode_function(const Exported& function, std::vector<Tensor>& tensors);

// Back. It takes each of `tensors` as soon as it has its final form.
Exported decode_function(const FileAccess& access, std::string_view text,
                         std::vector<Tensor> tensors, const LoadFunctionOptions& options);

}  // namespace jagged::io

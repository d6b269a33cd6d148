#pragma once

#include <span>
#include <string_view>

#include "jagged/paged.h"
#include "kernels/interface/attention/paged.h"
#include "src/ir/op.h"

namespace jagged {

// A GPU's kernels keep a position in a page in 32 bits.
inline constexpr int64_t kLargestPage = int64_t{1} << 30;

inline constexpr Parameters kPoolInputs = {in::tensor("keys"), in::tensor("values"),
                                           in::array("page_table"), in::ragged("lengths")};

// A PagedKV among a call's inputs, where its four fields follow each other.
class Pool {
 public:
  Pool(const Call& call, size_t first) : name_(call.name), fields_(call.inputs.subspan(first, 4)) {}

  // A PagedKV's table as an input.
  static Value table_of(const PagedKV& kv);

  const Tensor& keys() const { return std::get<Tensor>(fields_[0]); }
  const Tensor& values() const { return std::get<Tensor>(fields_[1]); }
  const Ragged& lengths() const { return std::get<Ragged>(fields_[3]); }

  // For shape rules. Throws unless it is well formed and has that many `sequences` for `batch`.
  void check(std::string_view what, const JaggedTensor& batch, const SymInt& sequences) const;
  // The most tokens that the table has room for, in all and in one sequence.
  SymInt capacity() const;
  int64_t longest_possible() const;

  // For launches.
  kernels::PageTable table() const;
  kernels::Lengths key_lengths() const;
  static kernels::Tokens pages_of(const Tensor& pool);

 private:
  const Value& page_table() const { return fields_[2]; }
  int64_t slots(const SymInt& entries) const;

  std::string_view name_;
  std::span<const Value> fields_;
};

// Throws the first fault of a table on the host.
void check_pages_on_host(std::string_view operation, const kernels::PageUse& use);

}  // namespace jagged

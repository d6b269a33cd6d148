#pragma once

#include "kernels/interface/indexing/gather.h"
#include "src/ir/op.h"

// What the operations that take rows by their numbers share.
namespace jagged {

// Throws unless `ids`, a Tensor or a JaggedTensor, is int32 or int64.
void check_ids(std::string_view operation, const Value& ids);

// For a launch: an input of ids as kernels see it. On the host, one that is not a row throws.
class FlatIds {
 public:
  FlatIds(std::string_view operation, const Value& ids, int64_t rows);

  const kernels::Ids& ids() const { return ids_; }

 private:
  Tensor values_;
  kernels::Ids ids_;
};

// The parts of an Op on (source, ids), in which the ids' dimensions replace `dim` of the
// source's values. A source that is a batch takes a plain list of ids.
Type gathered_type(const Call& call, int64_t dim);
void launch_gather(const Call& call, int64_t dim, const Value& result, Context::Impl& context);
void gather_gradient(Backward& backward, int64_t dim);
// For a call whose attribute `dim` names it.
void gather_gradient(Backward& backward);

}  // namespace jagged

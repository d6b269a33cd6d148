#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/attention/sequence.h"

namespace jagged::kernels::cpu {

// Partial results of one sequence, all of one dtype, and where their combination goes.
struct Merge {
  std::span<const SequenceOutput> parts;
  SequenceOutput merged;
  int64_t heads;
  int64_t value_size;
};

void merge_tokens(const Merge& merge, Span tokens);

}  // namespace jagged::kernels::cpu

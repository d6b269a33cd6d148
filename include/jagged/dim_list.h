#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

#include "jagged/dim.h"
#include "jagged/ragged_dim.h"

namespace jagged {
#pragma GCC visibility push(default)

// A parameter that takes one dimension or several: -1, or {2, 3}.
struct DimList {
  DimList(Dim dim) : dims{dim} {}
  DimList(int64_t dim) : dims{dim} {}
  DimList(std::initializer_list<int64_t> list) : dims(list) {}
  DimList(std::vector<int64_t> list) : dims(std::move(list)) {}
  template <class T>
  requires std::floating_point<T> || std::same_as<T, bool> DimList(T)
  = delete;  // A dimension is an integer.

  std::vector<int64_t> dims;
};

// The same for dimensions of a batch that include its first or its ragged one, so that reducing
// them gives a Tensor: kRaggedDim, {kRaggedDim, -1}, {kBatchDim, kRaggedDim} or kBatchDim.
struct SequenceDims {
  template <std::convertible_to<Dim>... More>
  SequenceDims(RaggedDim /*dim*/, More... more) : has_ragged(true), others{Dim(more)...} {}
  template <std::convertible_to<Dim>... More>
  SequenceDims(BatchDim /*dim*/, More... more) : others{0, Dim(more)...} {}
  template <std::convertible_to<Dim>... More>
  SequenceDims(BatchDim /*batch*/, RaggedDim /*ragged*/, More... more)
      : has_ragged(true), others{0, Dim(more)...} {}

  bool has_ragged = false;
  std::vector<int64_t> others;
};

#pragma GCC visibility pop
}  // namespace jagged

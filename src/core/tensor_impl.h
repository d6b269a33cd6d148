#pragma once

#include <cstddef>
#include <memory>

#include "jagged/tensor.h"
#include "kernels/strided.h"
#include "src/core/access.h"

namespace jagged {

class Memory;

struct Tensor::Impl {
  DType dtype = DType::float32;
  Shape sizes;
  kernels::Extents strides = {};
  std::byte* data = nullptr;
  bool writable = true;
  // Keeps the memory alive. Null for memory that was borrowed without a deleter.
  std::shared_ptr<const void> storage;
};

kernels::Extents row_major_strides(const Shape& sizes);

// A row-major tensor whose elements are not set.
Tensor allocate_tensor(Memory& memory, DType dtype, Shape sizes);

// A view of `base`'s memory that starts `offset` elements in.
Tensor view_of(const Tensor& base, Shape sizes, const kernels::Extents& strides,
               int64_t offset = 0);

// The tensor as kernels see it.
kernels::Strided strided(const Tensor& tensor);

}  // namespace jagged

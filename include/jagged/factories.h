#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jagged/context.h"
#include "jagged/jagged_tensor.h"
#include "jagged/scalar.h"
#include "jagged/tensor.h"

namespace jagged {
#pragma GCC visibility push(default)

// A new row-major tensor whose elements are not set.
Tensor empty(const Shape& sizes, DType dtype = DType::float32, Device device = current_device());

// A new row-major tensor of `value`, which `dtype` must be able to hold.
Tensor full(const Shape& sizes, const Scalar& value, DType dtype = DType::float32,
            Device device = current_device());
Tensor zeros(const Shape& sizes, DType dtype = DType::float32, Device device = current_device());
Tensor ones(const Shape& sizes, DType dtype = DType::float32, Device device = current_device());

// The same with x's shape and device, and by default its dtype. A batch is packed.
Tensor empty_like(const Tensor& x, std::optional<DType> dtype = {});
JaggedTensor empty_like(const JaggedTensor& x, std::optional<DType> dtype = {});
Tensor full_like(const Tensor& x, const Scalar& value, std::optional<DType> dtype = {});
JaggedTensor full_like(const JaggedTensor& x, const Scalar& value, std::optional<DType> dtype = {});
Tensor zeros_like(const Tensor& x, std::optional<DType> dtype = {});
JaggedTensor zeros_like(const JaggedTensor& x, std::optional<DType> dtype = {});
Tensor ones_like(const Tensor& x, std::optional<DType> dtype = {});
JaggedTensor ones_like(const JaggedTensor& x, std::optional<DType> dtype = {});

// A tensor that takes no memory, for tracing and examining a model that would not fit. Operations
// on one give another, unless their result's shape depends on data.
Tensor shape_only(const Shape& sizes, DType dtype = DType::float32,
                  Device device = current_device());

// x, which a trace that captures it prints as `name`. Loaded tensors have their names already.
Tensor with_name(const Tensor& x, std::string name);

// Copies tensors [length, ...] into one batch [B, j, ...].
JaggedTensor from_sequences(const std::vector<Tensor>& sequences);

#pragma GCC visibility pop
}  // namespace jagged

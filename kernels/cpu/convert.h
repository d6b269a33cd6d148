#pragma once

#include <cstddef>
#include <cstdint>

#include "jagged/dtype.h"

namespace jagged::kernels::cpu {

// Copies `count` evenly spaced elements, converting them. Strides are in elements.
using ConvertRun = void (*)(const std::byte* from, int64_t from_stride, std::byte* to,
                            int64_t to_stride, int64_t count);

ConvertRun convert_run(DType from, DType to);

// A run for a fill, with strides 0 and 1, that writes past the caches.
ConvertRun streaming_fill_run(DType dtype);

}  // namespace jagged::kernels::cpu

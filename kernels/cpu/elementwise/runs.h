#pragma once

#include <cstddef>
#include <cstdint>

#include "jagged/detail/elementwise_function.h"
#include "jagged/dtype.h"

namespace jagged::kernels::cpu {

// Runs have no tails: they take whole grains, which are whole vectors on every target.
inline constexpr int64_t kGrain = 32;

// Computes a function for `count` adjacent elements of each input.
using ElementwiseRun = void (*)(const std::byte* const* inputs, std::byte* result, int64_t count);

// In float32. Null for pow, remainder and floor_divide, which are left to the C library.
ElementwiseRun vector_run(detail::Elementwise function);

// The same numbers from bfloat16 to bfloat16, without a pass to convert either way. Only for
// arithmetic and the activations; else null.
ElementwiseRun bfloat16_run(detail::Elementwise function);

// A plain loop for those three, and for all on integers, where the compiler vectorises it.
ElementwiseRun plain_run(detail::Elementwise function, DType arithmetic);

}  // namespace jagged::kernels::cpu

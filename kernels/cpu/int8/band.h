#pragma once

#include <cstdint>

#include "kernels/cpu/int8/tile.h"

namespace jagged::kernels::cpu {

// What a task does with a band of x's rows. `quantized` has the groups of each in turn.
struct BandKernels {
  void (*quantize)(const Int8LinearArgs&, Span rows, QuantizedGroup* quantized) = nullptr;
  // The columns start at a multiple of kMaxInt8Columns.
  void (*multiply)(const Int8LinearArgs&, Span rows, const QuantizedGroup* quantized,
                   Span columns) = nullptr;
};

// For the best instruction set that there is.
BandKernels find_band_kernels();

}  // namespace jagged::kernels::cpu

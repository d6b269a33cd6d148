#pragma once

#include <cublasLt.h>

// Stands in for the library's header of this name: the emulator's cuBLAS is linked in.
#define JAGGED_CUBLAS_FUNCTION(name) (&name)

#pragma once

#include <cublasLt.h>
#include <dlfcn.h>

#include <string>

#include "jagged/error.h"

// Finds cuBLAS's functions. The tests' emulator replaces this header.
namespace jagged::kernels::cuda {

// Linking would map over 500 MB into every process, and require them of one that never uses a GPU.
// It would also load our copy ahead of PyTorch's, which needs its own; this way we share that one.
inline void* find_in_cublas(const char* name) {
  static const std::string file = "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR);
  void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) {
    throw DeviceError(std::string("cannot load cuBLAS: ") + dlerror() +
                      "; install it, or add its folder to LD_LIBRARY_PATH");
  }
  return function;
}

}  // namespace jagged::kernels::cuda

#define JAGGED_CUBLAS_FUNCTION(name) reinterpret_cast<decltype(&name)>(find_in_cublas(#name))

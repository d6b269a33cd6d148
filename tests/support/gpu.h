#pragma once

#include <jagged/jagged.h>

#include <memory>
#include <optional>
#include <string>

// What tests need of CUDA. In a build without it, nothing here but why_no_gpu is ever called.
namespace jagged::test {

std::optional<std::string> why_no_gpu();

// Unless it is blocking, it does not wait for the default stream.
std::shared_ptr<CUstream_st> make_stream(Device device, bool is_blocking = false);

// Takes each block from CUDA at its exact size, so that a read past it is caught.
std::shared_ptr<Allocator> exact_gpu_allocator();

}  // namespace jagged::test

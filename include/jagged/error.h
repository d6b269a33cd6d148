#pragma once

#include <stdexcept>

namespace jagged {
#pragma GCC visibility push(default)

// The base of all that the library throws. Every object involved stays usable afterwards.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The call was wrong: a shape, a dtype, an offset, an option.
class InvalidArgument : public Error {
 public:
  using Error::Error;
};

// The call was right, but its memory could not be had.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

// A PagedKVCache has too few free pages.
class OutOfPages : public OutOfMemory {
 public:
  using OutOfMemory::OutOfMemory;
};

// A file could not be read or written, or does not hold what it should.
class FileError : public Error {
 public:
  using Error::Error;
};

// A traced function did what a trace cannot record, such as reading a tensor's data.
class TraceError : public Error {
 public:
  using Error::Error;
};

// The GPU is missing, or CUDA reported a failure.
class DeviceError : public Error {
 public:
  using Error::Error;
};

#pragma GCC visibility pop
}  // namespace jagged

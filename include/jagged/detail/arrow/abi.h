#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

// The structs of Arrow's C Data and C Stream interfaces. The specification asks for these guards,
// so that Arrow's abi.h or any other copy may come before or after this one.
extern "C" {

#ifndef ARROW_C_DATA_INTERFACE
#define ARROW_C_DATA_INTERFACE

#define ARROW_FLAG_DICTIONARY_ORDERED 1
#define ARROW_FLAG_NULLABLE 2
#define ARROW_FLAG_MAP_KEYS_SORTED 4

struct ArrowSchema {
  const char* format;
  const char* name;
  const char* metadata;
  int64_t flags;
  int64_t n_children;
  struct ArrowSchema** children;
  struct ArrowSchema* dictionary;
  void (*release)(struct ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t n_buffers;
  int64_t n_children;
  const void** buffers;
  struct ArrowArray** children;
  struct ArrowArray* dictionary;
  void (*release)(struct ArrowArray*);
  void* private_data;
};

#endif

#ifndef ARROW_C_STREAM_INTERFACE
#define ARROW_C_STREAM_INTERFACE

struct ArrowArrayStream {
  int (*get_schema)(struct ArrowArrayStream*, struct ArrowSchema* out);
  int (*get_next)(struct ArrowArrayStream*, struct ArrowArray* out);
  const char* (*get_last_error)(struct ArrowArrayStream*);
  void (*release)(struct ArrowArrayStream*);
  void* private_data;
};

#endif
}

namespace jagged::detail::arrow {

// Arrow only recommends that buffers be aligned.
template <class T>
T load(const void* buffer, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(buffer) + index * sizeof(T), sizeof(T));
  return value;
}

// One of the three structs, which this releases unless it has been moved out.
template <class Struct>
class Owned {
 public:
  Owned() = default;
  // Moves it as the specification says: copies the fields, and marks the source as released.
  explicit Owned(Struct* source) {
    if (source == nullptr) return;
    value_ = *source;
    source->release = nullptr;
  }
  Owned(Owned&& other) noexcept : Owned(other.get()) {}
  Owned& operator=(Owned other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~Owned() {
    if (!is_released()) value_.release(&value_);
  }

  bool is_released() const { return value_.release == nullptr; }
  Struct* get() { return &value_; }
  const Struct& operator*() const { return value_; }
  const Struct* operator->() const { return &value_; }
  void move_to(Struct* destination) { *destination = std::exchange(value_, {}); }

 private:
  Struct value_ = {};
};

}  // namespace jagged::detail::arrow

#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <iterator>
#include <memory>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "jagged/device.h"
#include "jagged/dim.h"
#include "jagged/dtype.h"
#include "jagged/sym_int.h"

namespace jagged {
#pragma GCC visibility push(default)

struct BorrowOptions {
  // In elements, none negative. Empty means row-major.
  std::vector<int64_t> strides = {};
  // Called once, when the last view of the memory is gone and no stream or graph still uses it; not
  // called if `borrow` throws. It must not throw.
  std::function<void()> deleter = {};
  // Where the memory lies.
  Device device = {};
};

// A dense strided view of shared memory, with at most 8 dimensions. Copying one copies the handle.
class Tensor {
 public:
  struct [[gnu::visibility("hidden")]] Impl;

  // f32[0].
  Tensor() = default;

  // A view of the caller's memory, which must outlive it. Const memory stays read-only.
  static Tensor borrow(void* data, DType dtype, Shape sizes, BorrowOptions options = {});
  static Tensor borrow(const void* data, DType dtype, Shape sizes, BorrowOptions options = {});

  template <Element T>
  static Tensor borrow(T* data, Shape sizes, BorrowOptions options = {}) {
    return borrow(data, dtype_of<T>, std::move(sizes), std::move(options));
  }

  // The same for a vector, array or span, which is checked to be large enough.
  template <class Container>
  requires std::is_class_v<std::remove_reference_t<Container>> &&
      std::ranges::contiguous_range<Container> && std::ranges::borrowed_range<Container>
  static Tensor borrow(Container&& container, Shape sizes, BorrowOptions options = {}) {
    check_capacity(std::size(container), sizes, options.strides);
    return borrow(std::data(container), std::move(sizes), std::move(options));
  }

  DType dtype() const;
  Device device() const;
  int64_t dim() const;
  const Shape& sizes() const;
  SymInt size(Dim dim) const;
  SymInt numel() const;
  // In elements.
  std::span<const int64_t> strides() const;
  bool is_contiguous() const;
  bool is_writable() const;

  // The first element, on the tensor's device. These throw if T is not the dtype, or to write to
  // read-only memory.
  const void* data() const;
  void* mutable_data() const;
  template <Element T>
  const T* data() const {
    check_dtype(dtype_of<T>);
    return static_cast<const T*>(data());
  }
  template <Element T>
  T* mutable_data() const {
    check_dtype(dtype_of<T>);
    return static_cast<T*>(mutable_data());
  }

  // The elements in row-major order, converted to T and brought to the CPU.
  template <Element T>
  std::vector<T> to_vector() const {
    const Tensor flat = contiguous_on_cpu(dtype_of<T>);
    const T* first = flat.data<T>();
    return std::vector<T>(first, first + flat.numel().value());
  }

  // select(*this, 0, index).
  Tensor operator[](const SymInt& index) const;

 private:
  friend struct detail::Access;
  explicit Tensor(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  static void check_capacity(size_t capacity, const Shape& sizes, std::span<const int64_t> strides);
  void check_dtype(DType requested) const;
  Tensor contiguous_on_cpu(DType dtype) const;
  const Impl& impl() const;

  std::shared_ptr<const Impl> impl_;
};

// Prints the type and the elements, with the middle of a large tensor left out.
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

#pragma GCC visibility pop
}  // namespace jagged

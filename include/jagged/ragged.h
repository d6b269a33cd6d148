#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "jagged/nested_int.h"
#include "jagged/sym_int.h"
#include "jagged/tensor.h"

namespace jagged {
#pragma GCC visibility push(default)

// A parameter that takes integers as a braced list, a container, or a 1-D int32 or int64 Tensor.
// Like a span, it may refer to its argument and must not outlive the call.
class Indices {
 public:
  Indices(Tensor tensor) : tensor_(std::move(tensor)) {}
  Indices(std::initializer_list<SymInt> list) : tensor_(copy_of(list)) {}
  template <class Container>
  requires requires(const Container& container) { std::data(container); }
  Indices(const Container& container) {
    if constexpr (Element<std::remove_pointer_t<decltype(std::data(container))>>) {
      tensor_ = Tensor::borrow(std::data(container), {std::size(container)});
    } else {
      tensor_ = copy_of(Shape(std::begin(container), std::end(container)));
    }
  }

  const Tensor& tensor() const { return tensor_; }

 private:
  static Tensor copy_of(std::span<const SymInt> list);

  Tensor tensor_;
};

// What the caller believes about the lengths. Each is verified, and none changes a result.
struct RaggedOptions {
  std::optional<SymInt> min_seqlen = {};
  std::optional<SymInt> max_seqlen = {};
  // No sequence is longer than this, though none need reach it.
  std::optional<SymInt> length_bound = {};
};

// Where the sequences of a batch lie in a buffer of tokens. It copies what it is built from and
// never changes, so threads and tensors can share it.
//
// Built from tensors on a GPU, it lives there: it is checked there, errors come at the next
// synchronisation, and whatever gives the host a number that depends on the lengths fetches them.
class Ragged {
 public:
  struct [[gnu::visibility("hidden")]] Impl;

  // A batch of no sequences.
  Ragged() = default;

  // Sequences that lie end to end from token 0.
  static Ragged from_lengths(const Indices& lengths, const RaggedOptions& options = {});
  // Sequence i is tokens offsets[i] to offsets[i + 1].
  static Ragged from_offsets(const Indices& offsets, const RaggedOptions& options = {});
  // Sequence i is lengths[i] tokens from offsets[i]; the rest, up to offsets[i + 1], is a hole.
  static Ragged from_offsets(const Indices& offsets, const Indices& lengths,
                             const RaggedOptions& options = {});
  // Makes from_offsets({0, 4}, {3}) mean lengths, not options.
  static Ragged from_offsets(const Indices& offsets, std::initializer_list<SymInt> lengths) {
    return from_offsets(offsets, Indices(lengths));
  }

  Device device() const;
  SymInt batch_size() const;
  // The sum of the lengths.
  SymInt num_tokens() const;
  // Exact, and 0 for a batch of no sequences.
  SymInt min_seqlen() const;
  SymInt max_seqlen() const;
  NestedInt nested_int() const;

  // Read-only views on device(): i64[batch_size + 1] and i64[batch_size].
  Tensor offsets() const;
  Tensor lengths() const;

  // Whether the offsets are the running sum of the lengths.
  bool is_packed() const;
  // The same lengths, packed.
  Ragged packed() const;

 private:
  friend struct detail::Access;
  explicit Ragged(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  const Impl& impl() const;

  std::shared_ptr<const Impl> impl_;
};

std::ostream& operator<<(std::ostream& stream, const Ragged& ragged);

#pragma GCC visibility pop
}  // namespace jagged

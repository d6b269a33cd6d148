#pragma once

#include <bit>
#include <cstdint>

#include "kernels/cuda/attention/tiling.h"
#include "kernels/cuda/guard.h"

// What the attention kernels are given.
namespace jagged::kernels::cuda {

// Division of numbers below 2^31 by a multiplication and a shift.
struct Divisor {
  int value = 1;
  int shift = 31;
  uint32_t multiplier = 1U << 31;

  Divisor() = default;
  explicit Divisor(int divisor)
      : value(divisor),
        shift(31 + static_cast<int>(std::bit_width(static_cast<unsigned>(divisor) - 1))),
        multiplier(static_cast<uint32_t>(((uint64_t{1} << shift) + divisor - 1) / divisor)) {}

  JAGGED_DEVICE uint32_t divide(uint32_t n) const {
    return static_cast<uint32_t>(uint64_t{multiplier} * n >> shift);
  }
  JAGGED_DEVICE uint32_t remainder(uint32_t n) const { return n - divide(n) * value; }
};

// [tokens, heads, size], with strides in bytes.
struct Operand {
  std::byte* data = nullptr;
  // Null for a pool, and for an output that is not wanted.
  const int64_t* starts = nullptr;
  // Of a pool.
  int64_t page_stride = 0;
  int64_t token_stride = 0;
  int64_t head_stride = 0;
  int64_t feature_stride = 0;
  int size = 0;
  // Whether each head is made of whole, aligned 16-byte chunks, as cp.async needs.
  bool in_chunks = false;

  Operand() = default;
  explicit Operand(const Tokens& x) : data(x.rows.data), starts(x.starts) {
    const int64_t element = element_size(x.rows.dtype);
    page_stride = x.sequence_stride * element;
    token_stride = x.rows.strides[0] * element;
    head_stride = x.rows.sizes[1] > 1 ? x.rows.strides[1] * element : 0;
    feature_stride = x.rows.strides[2] * element;
    size = static_cast<int>(x.rows.sizes[2]);
    const int64_t steps = page_stride | token_stride | head_stride | size * element;
    in_chunks = feature_stride == element && (reinterpret_cast<intptr_t>(data) | steps) % 16 == 0;
  }

  JAGGED_DEVICE std::byte* at(int64_t sequence, int64_t token, int64_t head) const {
    return data + (starts[sequence] + token) * token_stride + head * head_stride;
  }
};

// A tile's rows in a query, an output or a log-sum-exp.
struct Rows {
  const Operand& operand;
  const Divisor& group;
  // The sequence's first query, at the group's first head.
  std::byte* data;
  int first_row;

  JAGGED_DEVICE std::byte* at(int row_in_tile) const {
    const uint32_t row = first_row + row_in_tile;
    return data + group.divide(row) * operand.token_stride +
           group.remainder(row) * operand.head_stride;
  }
};

enum Role : uint8_t { kQuery, kKey, kValue, kOutput, kLse, kRoles };

struct AttentionParameters {
  Operand operands[kRoles];
  // Whether both key and value are in chunks, and whether they also have the kernel's full size.
  bool kv_in_chunks;
  bool kv_fills_tiles;
  // Then they are pools, and never count as filling the tiles.
  bool is_paged;
  PageTable pages;
  DType dtype;
  Divisor group;
  int kv_heads;

  // The window, at most kMaxGpuRows on each side.
  int left;
  int right;
  // The kernels work in base 2: this times a product, or times its tanh if there is a softcap, is
  // a logit.
  float factor;
  // The tanh's argument over the product.
  float softcap_factor;
  bool has_softcap;
  // Whether the logits are just the products times a positive factor.
  bool is_plain;
  // The factor if so, and otherwise 1.
  float plain_factor;
  const float* alibi_slopes;
  const float* sinks;

  // The tiles from *first_tile up to *end_tile are this launch's.
  const Tile* tiles;
  const int64_t* first_tile;
  const int64_t* end_tile;
  // Starts at 0, and hands out tasks as blocks become free. Without it, they take turns.
  unsigned long long* tasks_taken;

  // For each partial row and KV head: the weighted values, then the softmax's shift and sum.
  float* partials;
  int partial_size;

  CapacityGuard guard;

  static constexpr int partial_stride(int size) { return size + 4; }
  JAGGED_DEVICE float* partial(int64_t row, int kv_head) const {
    return partials + (row * kv_heads + kv_head) * partial_stride(partial_size);
  }
  JAGGED_DEVICE int64_t head_of(int row, int kv_head) const {
    return int64_t{kv_head} * group.value + group.remainder(row);
  }
};

}  // namespace jagged::kernels::cuda

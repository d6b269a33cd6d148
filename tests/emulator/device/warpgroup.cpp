// Hopper's wgmma. Each warp computes its own 16 rows, as late as it may: at the wait.

#include "tests/emulator/device/warpgroup.h"

#include <Eigen/Core>
#include <bit>
#include <cstring>
#include <vector>

#include "tests/emulator/device/hazards.h"
#include "tests/emulator/device/scheduler.h"
#include "tests/emulator/device/shared_memory.h"

namespace jagged::emulator {
namespace {

constexpr int kMaxColumns = 128;

struct Started {
  Product product;
  float (*sums[kLanes])[4];
  uint32_t a[kLanes][4];
  int64_t group;
};

struct WarpProducts {
  std::vector<Started> in_flight;
  int64_t committed_groups = 0;
};

WarpProducts& products_of(int warp) {
  static auto* const all = new WarpProducts[kMaxThreads / kLanes];
  return all[warp];
}
WarpProducts& own_products() { return products_of(thread_index() / kLanes); }

float widen(uint16_t bits, bool is_float16) {
  return is_float16 ? widen_float16(bits) : std::bit_cast<float>(uint32_t{bits} << 16);
}

// A swizzled matrix in shared memory, by the fields of its descriptor.
struct Described {
  uint32_t start;
  uint32_t panel_step;
  uint32_t eight_row_step;
  uint32_t pitch;

  explicit Described(uint64_t bits)
      : start(field(bits, 0)),
        panel_step(field(bits, 16)),
        eight_row_step(field(bits, 32)),
        pitch(256 >> (bits >> 62)) {
    if (pitch != 128 && pitch != 64)
      fault("a descriptor asks for a swizzling that is not emulated");
  }
  static uint32_t field(uint64_t bits, int first) { return (bits >> first & 0x3FFF) * 16; }

  // Eight elements, to places `step` apart.
  void read(int row, int chunk, bool is_float16, float* to, int64_t step) const {
    const uint32_t byte = chunk * kChunkBytes;
    uint32_t address = start + row / 8 * eight_row_step + row % 8 * pitch +
                       byte / pitch * panel_step + byte % pitch;
    address ^= address >> 3 & (pitch - kChunkBytes);
    const uint32_t offset = checked_offset(address, kChunkBytes);
    record_warp_read(offset);
    uint16_t elements[8];
    std::memcpy(elements, shared_bytes_at(offset), kChunkBytes);
    for (int i = 0; i < 8; ++i) to[i * step] = widen(elements[i], is_float16);
  }
};

void finish(const Started& started) {
  const Product& product = started.product;
  const bool is_float16 = product.is_float16;
  float a[16][16];
  float b[16][kMaxColumns];
  if (product.a_registers != nullptr) {
    for (int i = 0; i < kLanes * 8; ++i) {
      const int lane = i / 8;
      const int block = i / 2 % 4;
      a[block % 2 * 8 + lane / 4][block / 2 * 8 + lane % 4 * 2 + i % 2] =
          widen(started.a[lane][block] >> i % 2 * 16, is_float16);
    }
    const Described rows(product.b);
    for (int i = 0; i < 2 * product.columns; ++i)
      rows.read(i % 16, i / 16, is_float16, &b[i % 16][i / 16 * 8L], 1);
  } else {
    const Described left(product.a);
    const Described columns(product.b);
    const int first_row = thread_index() / kLanes % 4 * 16;
    for (int i = 0; i < 32; ++i)
      left.read(first_row + i / 2, i % 2, is_float16, &a[i / 2][i % 2 * 8L], 1);
    for (int i = 0; i < 2 * product.columns; ++i)
      columns.read(i / 2, i % 2, is_float16, &b[i % 2 * 8L][i / 2], kMaxColumns);
  }

  using Piece = Eigen::Array<float, 8, 1>;
  for (int64_t piece = 0; piece < product.columns / 8; ++piece) {
    for (int row = 0; row < 16; ++row) {
      Piece sum = Piece::Zero();
      for (int k = 0; k < 16; ++k) sum += a[row][k] * Piece::Map(&b[k][8 * piece]);
      for (int column = 0; column < 8; ++column) {
        float& c = started.sums[row % 8 * 4 + column / 2][piece][row / 8 * 2 + column % 2];
        c = product.adds ? c + sum[column] : sum[column];
      }
    }
  }
}

void compute_start(const LaneOperands& lanes) {
  WarpProducts& products = own_products();
  Started& started = products.in_flight.emplace_back();
  started.product = *static_cast<const Product*>(lanes[0]);
  started.group = products.committed_groups;
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& own = *static_cast<const Product*>(lanes[lane]);
    if (own.a != started.product.a || own.b != started.product.b)
      fault("the lanes' descriptors differ");
    started.sums[lane] = own.sums;
    if (own.a_registers != nullptr)
      std::memcpy(started.a[lane], own.a_registers, sizeof(started.a[lane]));
  }
}

void compute_commit(const LaneOperands& /*lanes*/) { ++own_products().committed_groups; }

void compute_wait(const LaneOperands& lanes) {
  auto& [in_flight, committed_groups] = own_products();
  const int64_t end = committed_groups - *static_cast<const int*>(lanes[0]);
  auto product = in_flight.begin();
  for (; product != in_flight.end() && product->group < end; ++product) finish(*product);
  in_flight.erase(in_flight.begin(), product);
}

constexpr Collective kStart = {"start_product", compute_start, true};
constexpr Collective kCommit = {"commit_products", compute_commit, true};
constexpr Collective kWait = {"wait_for_products", compute_wait, true};

}  // namespace

void reset_products() {
  for (int warp = 0; warp < kMaxThreads / kLanes; ++warp) products_of(warp).in_flight.clear();
}

void start_product(Product product) { execute(kStart, &product); }

void commit_products() {
  int nothing = 0;
  execute(kCommit, &nothing);
}

void wait_for_products(int pending_groups) { execute(kWait, &pending_groups); }

}  // namespace jagged::emulator

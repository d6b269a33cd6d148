#include "kernels/cuda/attention_backward/relative_sums.h"

#include "kernels/cuda/grid.h"

namespace jagged::kernels::cuda {
namespace {

// Enough to fill an H100 when a KV head's tables have 32,768 entries.
constexpr int64_t kMaxFloats = int64_t{32} << 20;

// The tables of all KV heads, side by side, are laid out as the gradient.
struct Copies {
  const float* tables;
  int64_t count;
  int64_t elements;
  float* gradient;
};

JAGGED_KERNEL(kLoopThreads, 1) void add_tables_kernel(JAGGED_PARAMETER Copies p) {
  for (int64_t i = loop_thread(); i < p.elements; i += loop_threads()) {
    float sum = 0;
    for (int64_t copy = 0; copy < p.count; ++copy) sum += p.tables[copy * p.elements + i];
    p.gradient[i] = sum;
  }
}

}  // namespace

int64_t RelativeSums::Size::most_blocks(int64_t wanted, int warps) const {
  if (elements == 0) return 0;
  const int64_t per_head = std::min(wanted / kv_heads, kMaxFloats / (elements * warps));
  return std::max<int64_t>(per_head, 1) * kv_heads;
}

RelativeSums::RelativeSums(const Size& size, int64_t tables, Resources& resources)
    : elements_(size.elements),
      copies_(tables / size.kv_heads),
      memory_(resources, copies_ * elements_ * int64_t{sizeof(float)}) {
  if (memory_.data() == nullptr) return;
  check(cudaMemsetAsync(memory_.data(), 0, copies_ * elements_ * sizeof(float),
                        resources.gpu().stream),
        "clear a gradient");
}

void RelativeSums::add_up(float* gradient, const Gpu& gpu) const {
  if (elements_ == 0) return;
  launch_loop(add_tables_kernel, elements_, gpu, Copies{tables(), copies_, elements_, gradient});
}

}  // namespace jagged::kernels::cuda

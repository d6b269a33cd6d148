#pragma once

#include "kernels/cuda/attention/tile/fragments.h"
#include "kernels/cuda/attention_backward/task.h"

namespace jagged::kernels::cuda {

// Takes the logits' gradients from a warp that owns queries. They are the pair bias's gradient as
// they stand, and their diagonals add to the warp's own table of RelativeSums. All lanes call the
// functions together.
template <class Shape>
class BiasGradients {
 public:
  // The rows that lanes have at one own row are summed together.
  static constexpr int kStagedRows = 8;
  static constexpr int kStagingBytes = kStagedRows * Shape::kKeys * int{sizeof(float)};

  JAGGED_DEVICE BiasGradients(const BackwardParameters& p, const BackwardTask& task,
                              SharedAddress staging)
      : p_(p), task_(task), staging_(staging) {}

  // Hidden keys have zeros, as have the rows and keys that the task or the bias lacks.
  JAGGED_DEVICE void add(Scores<Shape>& of_logits, int first_key) {
    JAGGED_UNROLL
    for (int i = 0; i < Shape::kOwnRows; ++i) {
      if (p_.bias_gradient.starts != nullptr) store_pairs(of_logits, i, first_key);
      if (p_.relative_sums != nullptr) add_offsets(of_logits, i, first_key);
    }
  }

  JAGGED_DEVICE void finish() const {
    if (p_.relative_sums == nullptr) return;
    const int row = lane_index() / 4;
    const int column = lane_index() % 4;
    store_shared(staged(row, column), at_end_);
    // Without a reach the two ends are one entry, and the first has all.
    const bool adds = row < group() && (column % 2 == 0 || reach() > 0);
    JAGGED_UNROLL
    for (int i = 0; i < Shape::kOwnRows; ++i) {
      sync_warp();
      if (!adds || column / 2 != i) continue;
      entry(first_row(i) + row, column % 2 == 0 ? -reach() : reach()) +=
          sum_of_head(row, column, 0);
    }
  }

 private:
  JAGGED_DEVICE int group() const { return p_.queries.group.value; }
  JAGGED_DEVICE int reach() const { return GeneralVariant(p_.variant).relative_reach(); }
  JAGGED_DEVICE int first_row(int own_row) const {
    return task_.first_own + Shape::first_row_of_warp() + kStagedRows * own_row;
  }

  // The gradient starts as zeros, and a number that is not 0 is known to lie within it.
  JAGGED_DEVICE void store_pairs(Scores<Shape>& of_logits, int own_row, int first_key) const {
    const QueryRows rows = task_.query_rows(p_);
    const int row = task_.first_own + Shape::own_row(own_row);
    if (row >= rows.row_end) return;
    auto* first = reinterpret_cast<float*>(
        p_.bias_gradient.at(GeneralVariant(p_.variant).bias_row(rows, row),
                            first_key + of_logits.first_column(), rows.head(row)));
    of_logits.update_row(own_row, [&](float x, int column) {
      if (x != 0) first[column] = x;
      return x;
    });
  }

  // Most keys are past the table's reach, and are summed in registers.
  JAGGED_DEVICE void add_offsets(Scores<Shape>& of_logits, int own_row, int first_key) {
    const QueryRows rows = task_.query_rows(p_);
    const int first = first_row(own_row);
    const int ahead =
        first_key + of_logits.first_column() - rows.position(first + lane_index() / 4);
    float before = 0;
    float after = 0;
    of_logits.update_row(own_row, [&](float x, int column) {
      const bool is_before = ahead + column <= -reach() || reach() == 0;
      before += is_before ? x : 0;
      after += !is_before && ahead + column >= reach() ? x : 0;
      return x;
    });
    const bool keeps_after = lane_index() % 2 != 0;
    float sum = (keeps_after ? after : before) + shuffle_xor(keeps_after ? before : after, 1);
    sum += shuffle_xor(sum, 2);
    if (lane_index() % 4 / 2 == own_row) at_end_ += sum;

    const int first_offset = first_key - rows.position(first);
    if (first_offset - kStagedRows >= reach() || first_offset + Shape::kKeys <= -reach()) return;

    of_logits.update_row(own_row, [&](float x, int column) {
      store_shared(staged(lane_index() / 4, of_logits.first_column() + column), x);
      return x;
    });
    sync_warp();
    // A lane takes a diagonal of one head, by its column in the head's first row.
    constexpr int kDiagonals = Shape::kKeys + kStagedRows;
    JAGGED_NO_UNROLL
    for (int i = lane_index(); i < std::min(group(), int{kStagedRows}) * kDiagonals; i += kLanes) {
      const int row = i / kDiagonals;
      const int column = i % kDiagonals - kStagedRows;
      const int offset = first_key + column - rows.position(first + row);
      if (-reach() < offset && offset < reach()) {
        entry(first + row, offset) += sum_of_head(row, column, 1);
      }
    }
    sync_warp();
  }

  // Over the staged rows of one head, moving `step` columns with each.
  JAGGED_DEVICE float sum_of_head(int row, int column, int step) const {
    float sum = 0;
    JAGGED_NO_UNROLL
    for (; row < kStagedRows; row += group(), column += step) {
      if (column >= 0 && column < Shape::kKeys) sum += load_shared<float>(staged(row, column));
    }
    return sum;
  }

  // Rows share banks, since an address for each column would cost registers that large heads lack.
  JAGGED_DEVICE SharedAddress staged(unsigned row, unsigned column) const {
    return staging_ + 4 * (row * Shape::kKeys + column);
  }

  JAGGED_DEVICE float& entry(int row, int offset) const {
    const int64_t warp = block_index() / p_.kv_heads * Shape::kWarps + warp_index();
    const int64_t table = warp * p_.kv_heads + task_.kv_head;
    return p_.relative_sums[p_.variant.relative_bias.index(
        table * group() + p_.queries.group.remainder(row), offset)];
  }

  const BackwardParameters& p_;
  const BackwardTask& task_;
  SharedAddress staging_;
  // The four lanes of a row hold the sums for the table's first and last entries: two for each own
  // row.
  float at_end_ = 0;
};

}  // namespace jagged::kernels::cuda

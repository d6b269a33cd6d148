#include "kernels/interface/indexing/embedding_bag.h"

#include <algorithm>
#include <array>
#include <limits>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/embedding_bag.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

// The features whose totals are kept at a time.
constexpr int64_t kSlab = 2048;

constexpr float identity_of(bool is_max) {
  if (is_max) return -std::numeric_limits<float>::infinity();
  return 0;
}

template <class T>
struct Group {
  std::array<const T*, kRowsPerGroup> rows;
  // Those that follow, to prefetch.
  std::array<const T*, kRowsPerGroup> next_rows;
  std::array<float, kRowsPerGroup> weights;
  int64_t count = 0;
};

template <bool kIsMax>
HWY_INLINE Vec fold(Vec so_far, Vec x, float weight) {
  if constexpr (kIsMax) {
    return hn::IfThenElse(hn::Or(hn::Gt(x, so_far), hn::IsNaN(x)), x, so_far);
  } else {
    return hn::MulAdd(x, splat(weight), so_far);
  }
}

// Reading the group's rows side by side keeps that many loads from memory in flight.
template <bool kIsMax, class T>
void fold_group(const Group<T>& group, int64_t stride, int64_t width, float* totals) {
  constexpr int kVectors = 4;
  constexpr int64_t kPerLine = kCacheLine / sizeof(T);
  const Vec identity = splat(identity_of(kIsMax));
  int64_t at = 0;
  for (; stride == 1 && at + kVectors * kLanes <= width; at += kVectors * kLanes) {
    Vec parts[kVectors];
    unrolled<kVectors>([&](int v) JAGGED_INLINE { parts[v] = identity; });
    for (int64_t i = 0; i < group.count; ++i) {
      for (int64_t line = 0; line < kVectors * kLanes; line += kPerLine) {
        prefetch_into_l2(address_of(group.next_rows[i] + at + line));
      }
      unrolled<kVectors>([&](int v) JAGGED_INLINE {
        parts[v] = fold<kIsMax>(parts[v], load(group.rows[i] + at + v * kLanes), group.weights[i]);
      });
    }
    unrolled<kVectors>([&](int v) JAGGED_INLINE {
      float* total = totals + at + v * kLanes;
      store(fold<kIsMax>(load(total), parts[v], 1), total);
    });
  }
  for (; at < width; at += kLanes) {
    Vec part = identity;
    for (int64_t i = 0; i < group.count; ++i) {
      const Vec x = load_some(group.rows[i] + at * stride, stride, width - at);
      part = fold<kIsMax>(part, x, group.weights[i]);
    }
    store(fold<kIsMax>(load(totals + at), part, 1), totals + at);
  }
}

template <class T>
void reduce_slab(const EmbeddingBagArgs& args, int64_t bag, Span features) {
  const Lengths& lengths = args.ids.lengths;
  const Strided& table = args.table;
  const bool is_max = args.reduction == BagReduction::max;
  const bool is_empty = lengths.lengths[bag] == 0;
  const int64_t width = features.size();
  const auto row_of = [&](int64_t i) {
    return reinterpret_cast<const T*>(table.data) + args.ids.row(i) * table.strides[0] +
           features.begin * table.strides[1];
  };

  HWY_ALIGN float totals[kSlab];
  std::fill_n(totals, whole_vectors(width), identity_of(is_max && !is_empty));
  const int64_t end = lengths.packed_offsets[bag + 1];
  for (int64_t first = lengths.packed_offsets[bag]; first < end; first += kRowsPerGroup) {
    Group<T> group;
    group.count = std::min(kRowsPerGroup, end - first);
    for (int64_t i = 0; i < group.count; ++i) {
      group.rows[i] = row_of(first + i);
      group.next_rows[i] = row_of(std::min(first + group.count + i, args.ids.count - 1));
      group.weights[i] = args.weight(bag, first + i);
    }
    (is_max ? fold_group<true, T> : fold_group<false, T>)(group, table.strides[1], width, totals);
  }

  const bool is_mean = args.reduction == BagReduction::mean;
  const Vec divisor = splat(is_mean && !is_empty ? static_cast<float>(lengths.lengths[bag]) : 1);
  T* result = reinterpret_cast<T*>(args.bags.at(bag * table.sizes[1] + features.begin));
  for (int64_t at = 0; at < width; at += kLanes) {
    store_some(hn::Div(load(totals + at), divisor), result + at, 1, width - at);
  }
}

}  // namespace

void reduce_bags(const EmbeddingBagArgs& args, Span bags) {
  const int64_t width = args.table.sizes[1];
  visit_float_dtype(args.table.dtype, [&]<class T>(T) {
    for (int64_t bag = bags.begin; bag < bags.end; ++bag) {
      for (int64_t first = 0; first < width; first += kSlab) {
        reduce_slab<T>(args, bag, {first, std::min(first + kSlab, width)});
      }
    }
  });
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(reduce_bags);

void embedding_bag(const EmbeddingBagArgs& args, Resources& resources) {
  const Lengths& lengths = args.ids.lengths;
  // Threads share the rows that are read and written. A bag goes to the one that has its first.
  const auto bag_from = [&](int64_t row) {
    const int64_t* offsets = lengths.packed_offsets;
    return std::partition_point(
               offsets, offsets + lengths.count,
               [&](const int64_t& offset) { return offset + (&offset - offsets) < row; }) -
           offsets;
  };
  const int64_t row_bytes = args.table.sizes[1] * element_size(args.table.dtype);
  parallel_spans(resources, lengths.total() + lengths.count, row_bytes, [&](Span rows) {
    HWY_DYNAMIC_DISPATCH(reduce_bags)(args, Span{bag_from(rows.begin), bag_from(rows.end)});
  });
}

}  // namespace jagged::kernels::cpu
#endif

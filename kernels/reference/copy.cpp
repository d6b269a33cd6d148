#include "kernels/interface/copy.h"

#include "kernels/interface/dtypes/element.h"

namespace jagged::kernels::reference {
namespace {

// The array at `offset` elements from `array`, less its first dimension.
Strided inner_at(const Strided& array, int64_t offset) {
  Strided inner = array.without_first_dim();
  inner.data = array.at(offset);
  return inner;
}

void copy_elements(const Strided& source, const Strided& destination) {
  if (source.rank == 0) {
    visit_dtype(source.dtype, [&]<class T>(T) {
      store_element(*reinterpret_cast<const T*>(source.data), destination.data, destination.dtype);
    });
    return;
  }
  for (int64_t i = 0; i < source.sizes[0]; ++i) {
    copy_elements(inner_at(source, i * source.strides[0]),
                  inner_at(destination, i * destination.strides[0]));
  }
}

}  // namespace

void copy(const CopyArgs& args, Resources& /*resources*/) {
  if (args.destination.numel() > 0) copy_elements(args.source, args.destination);
}

void fill(const FillArgs& args, Resources& resources) { copy(args.as_copy(), resources); }

void copy_sequences(const CopySequencesArgs& args, Resources& /*resources*/) {
  if (args.destination.rows.numel() == 0) return;
  for (int64_t sequence = 0; sequence < args.lengths.count; ++sequence) {
    for (int64_t token = 0; token < args.lengths.lengths[sequence]; ++token) {
      copy_elements(inner_at(args.source.rows, args.source.offset(sequence, token)),
                    inner_at(args.destination.rows, args.destination.offset(sequence, token)));
    }
  }
}

void pad(const PadArgs& args, Resources& /*resources*/) {
  if (args.padded.numel() == 0) return;
  const int64_t width = args.padded.sizes[1];
  Strided padding = args.source.rows.without_first_dim();
  padding.data = const_cast<std::byte*>(args.pad_value);
  padding.strides = {};
  for (int64_t sequence = 0; sequence < args.lengths.count; ++sequence) {
    const Strided row = inner_at(args.padded, sequence * args.padded.strides[0]);
    const int64_t length = args.lengths.lengths[sequence];
    for (int64_t slot = 0; slot < width; ++slot) {
      const int64_t token = args.pad_left ? slot - (width - length) : slot;
      copy_elements(token >= 0 && token < length
                        ? inner_at(args.source.rows, args.source.offset(sequence, token))
                        : padding,
                    inner_at(row, slot * row.strides[0]));
    }
  }
}

}  // namespace jagged::kernels::reference

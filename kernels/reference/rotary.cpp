#include "kernels/interface/attention/rotary.h"

#include <cmath>

#include "kernels/interface/dtypes/element.h"

namespace jagged::kernels::reference {
namespace {

void rotate(const RotaryArgs& args, int64_t sequence, int64_t token, int64_t head, int64_t pair) {
  const auto feature = [&](const Tokens& x, int member) {
    const int64_t index = args.pairs_adjacent ? 2 * pair + member : pair + member * args.pairs();
    return x.rows.at(x.offset(sequence, token) + head * x.rows.strides[1] +
                     index * x.rows.strides[2]);
  };
  const DType dtype = args.source.rows.dtype;
  const double angle = args.position(sequence, token) * *args.frequency(sequence, pair);
  const auto a = load_element<double>(feature(args.source, 0), dtype) * args.scale;
  const auto b = load_element<double>(feature(args.source, 1), dtype) * args.scale;
  store_element(a * std::cos(angle) - b * std::sin(angle), feature(args.destination, 0), dtype);
  store_element(a * std::sin(angle) + b * std::cos(angle), feature(args.destination, 1), dtype);
}

}  // namespace

void rotary(const RotaryArgs& args, Resources& /*resources*/) {
  for (int64_t sequence = 0; sequence < args.lengths.count; ++sequence) {
    for (int64_t token = 0; token < args.lengths.lengths[sequence]; ++token) {
      for (int64_t head = 0; head < args.heads(); ++head) {
        for (int64_t pair = 0; pair < args.pairs(); ++pair)
          rotate(args, sequence, token, head, pair);
      }
    }
  }
}

}  // namespace jagged::kernels::reference

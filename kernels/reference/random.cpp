#include "kernels/interface/random.h"

#include <algorithm>
#include <functional>
#include <vector>

namespace jagged::kernels::reference {

void draw_random(const RandomArgs& args, Resources& /*resources*/) {
  for (int64_t row = 0; row < args.rows; ++row) {
    for (int64_t i = 0; i < args.width; ++i) {
      const RandomWords words =
          philox(args.counter(row, i / 4), args.key(row, 0), args.key(row, 1));
      args.result[row * args.width + i] =
          static_cast<float>(args.element<double>(words, static_cast<int>(i % 4)));
    }
  }
}

void find_nucleus(const NucleusArgs& args, Resources& /*resources*/) {
  for (int64_t row = 0; row < args.rows; ++row) {
    std::vector<float> probabilities(args.probabilities + row * args.width,
                                     args.probabilities + (row + 1) * args.width);
    std::erase_if(probabilities, [](float probability) { return std::isnan(probability); });
    std::ranges::sort(probabilities, std::greater());
    double total = 0;
    const auto last = std::ranges::find_if(
        probabilities, [&](float probability) { return (total += probability) >= args.mass; });
    args.least[row] = last == probabilities.end() ? 0 : *last;
  }
}

}  // namespace jagged::kernels::reference

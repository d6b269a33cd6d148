#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/interface/dtypes/element.h"
#include "kernels/interface/reductions/reductions.h"

namespace jagged::kernels::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Calls body(elements, segment, column) with each column of each segment.
template <class Number, class Body>
void for_each_column(const Segments& x, const Body& body) {
  for (int64_t segment = 0; segment < x.count; ++segment) {
    for (int64_t column = 0; column < x.width; ++column) {
      std::vector<Number> elements(x.length_of(segment));
      for (int64_t row = 0; row < std::ssize(elements); ++row) {
        const int64_t offset = x.offset(segment, row) + column;
        elements[row] = load_element<Number>(x.data + offset * element_size(x.dtype), x.dtype);
      }
      body(elements, segment, column);
    }
  }
}

// The same, in float64 or int64 as the dtype asks.
template <class Body>
void for_each_column_exactly(const Segments& x, const Body& body) {
  visit_accumulator(x.dtype, [&]<class T>(T) {
    for_each_column<std::conditional_t<std::integral<T>, T, double>>(x, body);
  });
}

template <class Number>
void put(Number value, std::byte* array, int64_t offset, DType dtype) {
  store_element(value, array + offset * element_size(dtype), dtype);
}

int64_t packed_offset(const Segments& x, int64_t segment, int64_t row, int64_t column) {
  return (x.rows_before(segment) + row) * x.width + column;
}

double add(double a, double b) { return a + b; }
int64_t add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

double multiply(double a, double b) { return a * b; }
int64_t multiply(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

// The first NaN, or else the first of the largest or smallest; -1 if there is none.
template <class Number>
int64_t find_extreme(const std::vector<Number>& x, bool largest) {
  int64_t best = -1;
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    if (std::isnan(x[i])) return i;
    if (best < 0 || (largest ? x[i] > x[best] : x[i] < x[best])) best = i;
  }
  return best;
}

double parameter(const std::optional<Strided>& list, int64_t index, double otherwise) {
  return list ? load_element<double>(list->at(index * list->strides[0]), list->dtype) : otherwise;
}

}  // namespace

void reduce(const ReduceArgs& args, Resources& /*resources*/) {
  const DType dtype = result_dtype(args.reduction, args.x.dtype);
  const bool largest = seeks_largest(args.reduction);
  for_each_column_exactly(
      args.x, [&]<class Number>(const std::vector<Number>& x, int64_t segment, int64_t column) {
        const auto give = [&](auto value) {
          put(value, args.result, segment * args.x.width + column, dtype);
        };
        if (args.reduction == Reduction::prod) {
          Number product = 1;
          for (const Number element : x) product = multiply(product, element);
          return give(product);
        }
        if (is_sum(args.reduction)) {
          Number total = 0;
          for (const Number element : x) total = add(total, element);
          if (args.reduction == Reduction::sum) return give(total);
          return give(static_cast<double>(total) / static_cast<double>(x.size()));
        }
        const int64_t best = find_extreme(x, largest);
        if (gives_index(args.reduction)) return give(best);
        if (best >= 0) return give(x[best]);
        if (dtype == DType::boolean) return give(largest ? 0.0 : 1.0);
        give(largest ? -kInfinity : kInfinity);
      });
}

void cumsum(const CumsumArgs& args, Resources& /*resources*/) {
  const DType dtype = result_dtype(Reduction::sum, args.x.dtype);
  for_each_column_exactly(
      args.x, [&]<class Number>(const std::vector<Number>& x, int64_t segment, int64_t column) {
        Number total = 0;
        for (int64_t row = 0; row < std::ssize(x); ++row) {
          total = add(total, x[row]);
          put(total, args.result, packed_offset(args.x, segment, row, column), dtype);
        }
      });
}

void rescale(const RescaleArgs& args, Resources& /*resources*/) {
  for_each_column<double>(args.x, [&](const auto& x, int64_t segment, int64_t column) {
    if (x.empty()) return;
    const double top = x[find_extreme(x, true)];
    double exponentials = 0;
    double squares = 0;
    for (const double element : x) {
      exponentials += std::exp(element - top);
      squares += element * element;
    }
    const auto rescaled = [&](double element) {
      switch (args.rescaling) {
        case Rescaling::softmax: return std::exp(element - top) / exponentials;
        case Rescaling::log_softmax: return element - top - std::log(exponentials);
        default: return element / std::max(std::sqrt(squares), args.eps);
      }
    };
    for (int64_t row = 0; row < std::ssize(x); ++row) {
      put(rescaled(x[row]), args.result, packed_offset(args.x, segment, row, column), args.x.dtype);
    }
  });
}

void layer_norm(const LayerNormArgs& args, Resources& /*resources*/) {
  for_each_column<double>(args.x, [&](auto x, int64_t segment, int64_t column) {
    for (int64_t i = 0; args.residual != nullptr && i < std::ssize(x); ++i) {
      const int64_t offset = packed_offset(args.x, segment, i, column) * element_size(args.x.dtype);
      x[i] += load_element<double>(args.residual + offset, args.x.dtype);
      if (args.sum == nullptr) continue;
      put(x[i], args.sum + offset, 0, args.x.dtype);
      x[i] = load_element<double>(args.sum + offset, args.x.dtype);
    }
    const auto size = static_cast<double>(x.size());
    const double mean = args.centers ? std::accumulate(x.begin(), x.end(), 0.0) / size : 0;
    double squares = 0;
    for (const double element : x) squares += (element - mean) * (element - mean);
    const double deviation = std::sqrt(squares / size + args.eps);
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      put((x[i] - mean) / deviation * parameter(args.weight, i, 1) + parameter(args.bias, i, 0),
          args.result, packed_offset(args.x, segment, i, column), args.x.dtype);
    }
  });
}

void topk(const TopKArgs& args, Resources& /*resources*/) {
  for_each_column_exactly(args.x, [&](const auto& x, int64_t segment, int64_t column) {
    const auto is_larger = [&](int64_t a, int64_t b) {
      return x[a] > x[b] || (std::isnan(x[a]) && !std::isnan(x[b]));
    };
    std::vector<int64_t> order(x.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
      return args.largest ? is_larger(a, b) : is_larger(b, a);
    });
    for (int64_t rank = 0; rank < std::min(args.k, std::ssize(x)); ++rank) {
      const int64_t offset = args.result_offset(segment, rank) + column;
      put(x[order[rank]], args.values, offset, args.x.dtype);
      args.indices[offset] = order[rank];
    }
  });
}

}  // namespace jagged::kernels::reference

#include "src/core/tensor/shape.h"

#include "kernels/interface/strided.h"

namespace jagged {
namespace {

// A no is a guard too, since what follows it may be a check that a 1 would fail.
// A size from data is checked to be 1 only if it can be no more, as that of x[:1].
bool is_one(const SymInt& size) {
  return (!depends_on_data(size) || provably(size, detail::Relation::le, 1)) && size == 1;
}

}  // namespace

void check_sizes(std::string_view operation, const Shape& sizes) {
  if (sizes.size() > kernels::kMaxRank) {
    fail(operation, "a shape of {} dimensions is past the limit of {}", sizes.size(),
         kernels::kMaxRank);
  }
  // Zeros count as ones, so that the strides of an empty tensor cannot overflow either.
  int64_t count = 1;
  for (const SymInt& size : sizes) {
    if (size.is_nested()) fail(operation, "a dense tensor cannot have the ragged shape {}", sizes);
    if (size < 0) fail(operation, "the shape {} has a negative size", sizes);
    // A program checks these in each call.
    if (size.is_symbolic()) continue;
    if (__builtin_mul_overflow(count, std::max<int64_t>(size.value(), 1), &count) ||
        count > kMaxElements) {
      fail(operation, "the shape {} is past the limit of 2^56 elements", sizes);
    }
  }
}

bool broadcasts_to(const SymInt& from, const SymInt& to) {
  return known_equal(from, 1) || equal_in_example(from, to) || is_one(from) || !(from != to);
}

std::optional<SymInt> broadcast_size(const SymInt& a, const SymInt& b) {
  if (known_equal(a, 1)) return b;
  if (known_equal(b, 1) || equal_in_example(b, a) || equal_in_example(b, 1)) return a;
  if (is_one(a)) return b;
  return is_one(b) || !(b != a) ? std::optional(a) : std::nullopt;
}

SymInt product(std::span<const SymInt> sizes) {
  SymInt count = 1;
  for (const SymInt& size : sizes) count = count * size;
  return count;
}

Shape with_rank(const Shape& sizes, size_t rank) {
  return splice(sizes, 0, 0, Shape(rank - sizes.size(), 1));
}

Shape splice(const Shape& sizes, int64_t begin, int64_t end, const Shape& replacement) {
  Shape result;
  result.reserve(sizes.size() + replacement.size());
  result.insert(result.end(), sizes.begin(), sizes.begin() + begin);
  result.insert(result.end(), replacement.begin(), replacement.end());
  result.insert(result.end(), sizes.begin() + end, sizes.end());
  return result;
}

}  // namespace jagged

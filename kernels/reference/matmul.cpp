#include "kernels/interface/linear/matmul.h"

#include <vector>

#include "kernels/interface/dtypes/element.h"

namespace jagged::kernels::reference {
namespace {

double element(const Matrix& x, int64_t row, int64_t column) {
  return load_element<double>(x.at(row, column), x.dtype);
}

void multiply(const Product& product, const Epilogue& epilogue) {
  const int64_t depth = product.depth;
  std::vector<double> a(product.rows * depth);
  for (int64_t m = 0; m < product.rows; ++m) {
    for (int64_t k = 0; k < depth; ++k) a[m * depth + k] = element(product.a, m, k);
  }
  std::vector<double> column(depth);
  for (int64_t n = 0; n < product.columns; ++n) {
    for (int64_t k = 0; k < depth; ++k) column[k] = element(product.b, k, n);
    const double* b = column.data();
    for (int64_t m = 0; m < product.rows; ++m) {
      const double* row = a.data() + m * depth;
      double sum = epilogue.bias ? element(*epilogue.bias, 0, n) : 0;
      for (int64_t k = 0; k < depth; ++k) sum += row[k] * b[k];
      if (epilogue.activation) sum = evaluate(*epilogue.activation, sum);
      store_element(sum, product.out.at(m, n), product.out.dtype);
    }
  }
}

template <class Args>
void multiply_all(const Args& args, const Epilogue& epilogue = {}) {
  for (int64_t i = 0; i < args.count(); ++i) multiply(args.product(i), epilogue);
}

}  // namespace

void matmul(const MatmulArgs& args, Resources& /*resources*/) { multiply_all(args, args.epilogue); }

void project_sequences(const ProjectSequencesArgs& args, Resources& /*resources*/) {
  multiply_all(args);
}

void contract_sequences(const ContractSequencesArgs& args, Resources& /*resources*/) {
  multiply_all(args);
}

void pairwise(const PairwiseArgs& args, Resources& /*resources*/) { multiply_all(args); }

}  // namespace jagged::kernels::reference

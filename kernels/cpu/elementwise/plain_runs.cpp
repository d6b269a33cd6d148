#include <algorithm>
#include <array>

#include "kernels/cpu/elementwise/runs.h"
#include "kernels/interface/dtypes/dtype_dispatch.h"
#include "kernels/interface/elementwise/scalar_functions.h"

namespace jagged::kernels::cpu {
namespace {

template <class T, class F>
void run(const std::byte* const* inputs, std::byte* result_bytes, int64_t count) {
  std::array<const std::byte*, scalar::kArity<F, T>> from;
  std::copy_n(inputs, from.size(), from.begin());
  T* __restrict result = reinterpret_cast<T*>(result_bytes);
  for (int64_t grain = 0; grain < count; grain += kGrain) {
    for (int64_t i = grain; i < grain + kGrain; ++i) {
      result[i] =
          scalar::call<T>(F{}, [&](int k) { return reinterpret_cast<const T*>(from[k])[i]; });
    }
  }
}

template <class T>
ElementwiseRun integer_run(Elementwise function) {
  return scalar::visit_function<T>(function,
                                   []<class F>(F) -> ElementwiseRun { return run<T, F>; });
}

template <float (*kFunction)(float, float)>
struct OnFloats {
  float operator()(float a, float b) const { return kFunction(a, b); }
};

ElementwiseRun float_run(Elementwise function) {
  switch (function) {
    case Elementwise::pow: return run<float, OnFloats<scalar::pow>>;
    case Elementwise::remainder: return run<float, OnFloats<scalar::remainder>>;
    default: return run<float, OnFloats<scalar::floor_divide>>;
  }
}

}  // namespace

ElementwiseRun plain_run(Elementwise function, DType arithmetic) {
  return ArithmeticDTypes::visit(arithmetic, [&]<class T>(T) {
    if constexpr (std::integral<T>) {
      return integer_run<T>(function);
    } else {
      return float_run(function);
    }
  });
}

}  // namespace jagged::kernels::cpu

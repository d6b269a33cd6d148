#include "kernels/cuda/matmul/cublas.h"

#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "jagged/error.h"
#include "kernels/cuda/beside_captures.h"
#include "kernels/cuda/matmul/library.h"

namespace jagged::kernels::cuda {
namespace {

// What cuBLAS asks of a workspace, and the most that it can use of an operand.
constexpr uint32_t kFullAlignment = 256;

// Some of cuBLAS's kernels make these a dimension of their grid, which cannot pass 65,535.
constexpr int64_t kMaxProductsPerCall = 65535;
constexpr int64_t kMaxRowsPerCall = 1 << 20;

// Before 13.0.2, int8 products could be wrong: CUB-8874 in NVIDIA's release notes.
constexpr size_t kFirstVersionForInt8 = 130002;

// The sizes that cuBLAS recommends: more from Hopper on.
int64_t workspace_bytes(const Gpu& gpu) { return int64_t{gpu.capability >= 9 ? 32 : 4} << 20; }

struct Functions {
#define JAGGED_FIND(member, name) decltype(&name) member = JAGGED_CUBLAS_FUNCTION(name)
  JAGGED_FIND(create, cublasLtCreate);
  JAGGED_FIND(version, cublasLtGetVersion);
  JAGGED_FIND(status_string, cublasLtGetStatusString);
  JAGGED_FIND(create_layout, cublasLtMatrixLayoutCreate);
  JAGGED_FIND(set_layout, cublasLtMatrixLayoutSetAttribute);
  JAGGED_FIND(destroy_layout, cublasLtMatrixLayoutDestroy);
  JAGGED_FIND(create_operation, cublasLtMatmulDescCreate);
  JAGGED_FIND(set_operation, cublasLtMatmulDescSetAttribute);
  JAGGED_FIND(destroy_operation, cublasLtMatmulDescDestroy);
  JAGGED_FIND(create_preference, cublasLtMatmulPreferenceCreate);
  JAGGED_FIND(set_preference, cublasLtMatmulPreferenceSetAttribute);
  JAGGED_FIND(destroy_preference, cublasLtMatmulPreferenceDestroy);
  JAGGED_FIND(choose_algorithm, cublasLtMatmulAlgoGetHeuristic);
  JAGGED_FIND(matmul, cublasLtMatmul);
#undef JAGGED_FIND
};

const Functions& cublas() {
  static const Functions functions;
  return functions;
}

// `action` completes "cannot ...".
void check(cublasStatus_t status, const char* action = "describe a product to cuBLAS") {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message =
      std::string("cannot ") + action + ": " + cublas().status_string(status);
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory(message);
  throw DeviceError(message);
}

// Threads may share a handle. None is destroyed, as that would wait for the device.
cublasLtHandle_t handle_of(const Gpu& gpu) {
  static std::mutex mutex;
  static auto* const handles = new std::map<int, cublasLtHandle_t>;
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = (*handles)[gpu.index];
  if (handle == nullptr) check(cublas().create(&handle), "start cuBLAS");
  return handle;
}

template <class T>
using Descriptor = std::unique_ptr<T, cublasStatus_t (*)(T*)>;

template <class T, class Create, class... Arguments>
Descriptor<T> describe(Create create, cublasStatus_t (*destroy)(T*), Arguments... arguments) {
  T* created = nullptr;
  check(create(&created, arguments...));
  return {created, destroy};
}

template <class Set, class T, class Attribute, class Value>
void set(Set setter, const Descriptor<T>& descriptor, Attribute attribute, const Value& value) {
  check(setter(descriptor.get(), attribute, static_cast<const void*>(&value), sizeof(Value)));
}

cudaDataType type_of(DType dtype) {
  if (dtype == DType::int8) return CUDA_R_8I;
  if (dtype == DType::int32) return CUDA_R_32I;
  if (dtype == DType::float32) return CUDA_R_32F;
  return dtype == DType::float16 ? CUDA_R_16F : CUDA_R_16BF;
}

// The largest power of two that divides the address of every matrix in a series.
uint32_t alignment_of(const Matrix& first, int64_t step) {
  const auto address = reinterpret_cast<uintptr_t>(first.data);
  return 1U << std::countr_zero(address | step * element_size(first.dtype) | kFullAlignment);
}

// How cuBLAS, which is column-major, reads the transposes of a series of matrices.
class Layout {
 public:
  Layout(const Matrix& x, int64_t rows, int64_t columns, int64_t count, int64_t step)
      : operation(pitch_of(x, rows, columns) > 0 ? CUBLAS_OP_N : CUBLAS_OP_T),
        descriptor(operation == CUBLAS_OP_N ? by_rows(x, rows, columns)
                                            : by_rows(x.transposed(), columns, rows)),
        alignment(alignment_of(x, count > 1 ? step : 0)) {
    if (count == 1) return;
    set(cublas().set_layout, descriptor, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(count));
    set(cublas().set_layout, descriptor, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, step);
  }

  const cublasOperation_t operation;
  const Descriptor<cublasLtMatrixLayoutOpaque_t> descriptor;
  const uint32_t alignment;

 private:
  static Descriptor<cublasLtMatrixLayoutOpaque_t> by_rows(const Matrix& x, int64_t rows,
                                                          int64_t columns) {
    return describe(cublas().create_layout, cublas().destroy_layout, type_of(x.dtype), columns,
                    rows, pitch_of(x, rows, columns));
  }
};

cublasLtEpilogue_t code_of(const Epilogue& epilogue) {
  if (epilogue.activation) {
    return epilogue.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  }
  return epilogue.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

// In column-major terms out' = b' x a', so cuBLAS's A is our b.
bool call_cublas(const ProductSeries& series, void* workspace, uint64_t bytes, const Gpu& gpu) {
  const auto& [rows, depth, columns, a, b, out] = series.first;
  const Layout left(b, depth, columns, series.count, series.b_step);
  const Layout right(a, rows, depth, series.count, series.a_step);
  const Layout result(out, rows, columns, series.count, series.out_step);

  // The floats' compute type has no TF32.
  const bool is_int8 = a.dtype == DType::int8;
  const auto operation = describe(cublas().create_operation, cublas().destroy_operation,
                                  is_int8 ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F,
                                  is_int8 ? CUDA_R_32I : CUDA_R_32F);
  const auto state = [&](auto attribute, const auto& value) {
    set(cublas().set_operation, operation, attribute, value);
  };
  state(CUBLASLT_MATMUL_DESC_TRANSA, left.operation);
  state(CUBLASLT_MATMUL_DESC_TRANSB, right.operation);
  state(CUBLASLT_MATMUL_DESC_EPILOGUE, code_of(series.epilogue));
  if (series.epilogue.bias) state(CUBLASLT_MATMUL_DESC_BIAS_POINTER, series.epilogue.bias->data);

  const auto preference = describe(cublas().create_preference, cublas().destroy_preference);
  const auto prefer = [&](auto attribute, const auto& value) {
    set(cublas().set_preference, preference, attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, bytes);
  // Partial sums stay in float32 too.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, left.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, right.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result.alignment);

  // cuBLAS keeps its own cache of these choices.
  cublasLtHandle_t handle = handle_of(gpu);
  cublasLtMatmulHeuristicResult_t choice = {};
  int found = 0;
  const cublasStatus_t status = cublas().choose_algorithm(
      handle, operation.get(), left.descriptor.get(), right.descriptor.get(),
      result.descriptor.get(), result.descriptor.get(), preference.get(), 1, &choice, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "choose one of cuBLAS's kernels");
  if (found == 0) return false;

  // In the sums' type.
  const int32_t alpha = is_int8 ? 1 : std::bit_cast<int32_t>(1.0F);
  const int32_t beta = 0;
  const cublasStatus_t launched =
      cublas().matmul(handle, operation.get(), &alpha, b.data, left.descriptor.get(), a.data,
                      right.descriptor.get(), &beta, out.data, result.descriptor.get(), out.data,
                      result.descriptor.get(), &choice.algo, workspace, bytes, gpu.stream);
  if (launched != CUBLAS_STATUS_NOT_SUPPORTED) check(launched, "multiply with cuBLAS");
  return launched == CUBLAS_STATUS_SUCCESS;
}

}  // namespace

bool multiply_with_cublas(const ProductSeries& series, Resources& resources) {
  if (series.first.a.dtype == DType::int8 && cublas().version() < kFirstVersionForInt8) {
    throw DeviceError(
        "int8 needs the cuBLAS of CUDA 13.0 Update 1 or later, but this one's version is " +
        std::to_string(cublas().version()));
  }
  const Gpu& gpu = resources.gpu();
  const Scratch scratch(resources, workspace_bytes(gpu) + kFullAlignment);
  void* workspace = scratch.data();
  size_t room = workspace_bytes(gpu) + kFullAlignment;
  std::align(kFullAlignment, workspace_bytes(gpu), workspace, room);
  // cuBLAS allocates when it starts, and may when it loads a kernel.
  const BesideCaptures beside;
  const Product& all = series.first;
  for (int64_t first = 0; first < series.count; first += kMaxProductsPerCall) {
    for (int64_t row = 0; row < all.rows; row += kMaxRowsPerCall) {
      ProductSeries part = series;
      part.count = std::min(series.count - first, kMaxProductsPerCall);
      part.first.rows = std::min(all.rows - row, kMaxRowsPerCall);
      part.first.a = all.a.moved_by(first * series.a_step + row * all.a.row_stride);
      part.first.b = all.b.moved_by(first * series.b_step);
      part.first.out = all.out.moved_by(first * series.out_step + row * all.out.row_stride);
      if (!call_cublas(part, workspace, workspace_bytes(gpu), gpu)) return false;
    }
  }
  return true;
}

}  // namespace jagged::kernels::cuda

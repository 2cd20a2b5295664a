// D = op(A)·op(B) + bias on column-major matrices of f32 or bf16, as cublasLt.h defines it.
#include <cublasLt.h>

#include <cstring>

#include "cuda_driver/mock/mock.hpp"

namespace {

constexpr std::size_t workspace_wanted = 1000;

struct Layout {
  cudaDataType type;
  std::int64_t rows, columns, leading;
  std::int32_t batches = 1;
  std::int64_t batch_stride = 0;

  std::int64_t place(std::int64_t batch, std::int64_t row, std::int64_t column, bool transposed = false) const {
    return batch * batch_stride + (transposed ? row * leading + column : column * leading + row);
  }
  float load(const void* data, std::int64_t place) const {
    return type == CUDA_R_32F ? static_cast<const float*>(data)[place]
                              : static_cast<float>(static_cast<const __nv_bfloat16*>(data)[place]);
  }
};

struct Operation {
  cublasComputeType_t compute;
  std::int32_t transpose_a = CUBLAS_OP_N;
  std::int32_t transpose_b = CUBLAS_OP_N;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

int product_count = 0;
bool last_used_tf32 = false;

cublasStatus_t valid_if(bool condition) { return condition ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE; }

template <class Value>
cublasStatus_t assign(Value& field, const void* value, std::size_t bytes) {
  if (bytes == sizeof(Value)) std::memcpy(static_cast<void*>(&field), value, bytes);
  return valid_if(bytes == sizeof(Value));
}

template <class Pointer, class Object>
cublasStatus_t hand_out(Pointer* place, const Object& object) {
  *place = reinterpret_cast<Pointer>(new Object(object));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Object>
cublasStatus_t take_back(void* object) {
  delete static_cast<Object*>(object);
  return CUBLAS_STATUS_SUCCESS;
}

bool is_aligned(const void* address, std::size_t bytes = 16) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

}  // namespace

int mock::products() { return product_count; }
bool mock::used_tf32() { return last_used_tf32; }

// NOLINTBEGIN(readability-identifier-naming)

const char* cublasLtGetStatusName(cublasStatus_t /*status*/) { return "CUBLAS_STATUS_INVALID_VALUE"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return hand_out(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return take_back<int>(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, std::uint64_t rows,
                                          std::uint64_t columns, std::int64_t leading) {
  const Layout matrix{type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), leading};
  return leading < matrix.rows ? CUBLAS_STATUS_INVALID_VALUE : hand_out(layout, matrix);
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return take_back<Layout>(layout); }
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, std::size_t bytes) {
  auto& matrix = *reinterpret_cast<Layout*>(layout);
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(matrix.batches, value, bytes);
  return name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET ? assign(matrix.batch_stride, value, bytes)
                                                             : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute,
                                        cudaDataType_t /*scale*/) {
  return hand_out(operation, Operation{compute});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return take_back<Operation>(operation); }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description, cublasLtMatmulDescAttributes_t name,
                                              const void* value, std::size_t bytes) {
  auto& operation = *reinterpret_cast<Operation*>(description);
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return assign(operation.transpose_a, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_TRANSB) return assign(operation.transpose_b, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(operation.epilogue, value, bytes);
  return name == CUBLASLT_MATMUL_DESC_BIAS_POINTER ? assign(operation.bias, value, bytes) : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return hand_out(preference, 0);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return take_back<int>(preference);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t /*preference*/,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void* /*value*/,
                                                    std::size_t bytes) {
  return valid_if(bytes == (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4));
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*operation*/,
                                              cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t /*b*/,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                                              cublasLtMatmulPreference_t /*preference*/, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  results[0] = {.workspaceSize = workspace_wanted};
  *found = 1;
  return mock::has_current_context() ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description, const void* /*alpha*/,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* /*beta*/, const void* /*c*/,
                              cublasLtMatrixLayout_t /*c_layout*/, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* /*algorithm*/, void* workspace, std::size_t workspace_bytes,
                              cudaStream_t /*stream*/) {
  const auto& operation = *reinterpret_cast<Operation*>(description);
  const auto& left = *reinterpret_cast<Layout*>(a_layout);
  const auto& right = *reinterpret_cast<Layout*>(b_layout);
  const auto& result = *reinterpret_cast<Layout*>(d_layout);
  const bool turn_a = operation.transpose_a == CUBLAS_OP_T;
  const bool turn_b = operation.transpose_b == CUBLAS_OP_T;
  const std::int64_t k = turn_a ? left.rows : left.columns;
  const bool fits = (turn_a ? left.columns : left.rows) == result.rows && (turn_b ? right.columns : right.rows) == k &&
                    (turn_b ? right.rows : right.columns) == result.columns && left.batches == result.batches &&
                    right.batches == result.batches && left.type == right.type;
  const bool aligned = is_aligned(a) && is_aligned(b) && is_aligned(d) && is_aligned(operation.bias) &&
                       is_aligned(workspace, 256) && workspace_bytes >= workspace_wanted;
  if (!fits || !aligned || !mock::has_current_context()) return CUBLAS_STATUS_INVALID_VALUE;

  std::memset(workspace, 0, workspace_bytes);
  for (std::int64_t item = 0; item < result.batches * result.rows * result.columns; ++item) {
    const std::int64_t row = item % result.rows;
    const std::int64_t column = item / result.rows % result.columns;
    const std::int64_t batch = item / result.rows / result.columns;
    float sum = operation.epilogue == CUBLASLT_EPILOGUE_BIAS ? result.load(operation.bias, row) : 0;
    for (std::int64_t i = 0; i < k; ++i) {
      sum += left.load(a, left.place(batch, row, i, turn_a)) * right.load(b, right.place(batch, i, column, turn_b));
    }
    if (result.type == CUDA_R_32F) {
      static_cast<float*>(d)[result.place(batch, row, column)] = sum;
    } else {
      static_cast<__nv_bfloat16*>(d)[result.place(batch, row, column)] = sum;
    }
  }
  ++product_count;
  last_used_tf32 = operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-identifier-naming)

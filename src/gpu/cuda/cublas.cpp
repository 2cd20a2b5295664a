// cuBLASLt's matrices are column-major, so it sees each of our row-major ones transposed, and is asked for
// resultᵀ = bᵀ·aᵀ. Its bias has an element for each row of that.
#include "gpu/cuda/cublas.hpp"

#include <cublasLt.h>

#include "base/format.hpp"
#include "gpu/plans/matrices.hpp"

namespace ranvier::detail::gpu::cuda {
namespace {

/// What NVIDIA recommends for Hopper. A recipe takes only what its kernel needs.
constexpr std::uint64_t most_cublas_workspace = 32 << 20;

template <class Pointer>
using Owned = std::shared_ptr<std::remove_pointer_t<Pointer>>;

cudaDataType_t cublas_type(DType dtype) {
  return dtype == DType::f32 ? CUDA_R_32F : dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

}  // namespace

struct Cublas::Functions {
  SharedLibrary library;
  RANVIER_IMPORT(cublasLtCreate);
  RANVIER_IMPORT(cublasLtDestroy);
  RANVIER_IMPORT(cublasLtGetStatusName);
  RANVIER_IMPORT(cublasLtMatmul);
  RANVIER_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  RANVIER_IMPORT(cublasLtMatmulDescCreate);
  RANVIER_IMPORT(cublasLtMatmulDescDestroy);
  RANVIER_IMPORT(cublasLtMatmulDescSetAttribute);
  RANVIER_IMPORT(cublasLtMatmulPreferenceCreate);
  RANVIER_IMPORT(cublasLtMatmulPreferenceDestroy);
  RANVIER_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  RANVIER_IMPORT(cublasLtMatrixLayoutCreate);
  RANVIER_IMPORT(cublasLtMatrixLayoutDestroy);
  RANVIER_IMPORT(cublasLtMatrixLayoutSetAttribute);

  void check(cublasStatus_t status, const char* call) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::out_of_memory : ErrorCode::internal, "{} failed with {}",
         call, cublasLtGetStatusName(status));
  }

  // The value must have exactly the type that cublasLt.h gives for the attribute.

  template <class Value>
  void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, Value value) const {
    check(cublasLtMatmulDescSetAttribute(operation, name, static_cast<const void*>(&value), sizeof(Value)),
          "cublasLtMatmulDescSetAttribute");
  }
  template <class Value>
  void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name, Value value) const {
    check(cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof value), "cublasLtMatrixLayoutSetAttribute");
  }
  template <class Value>
  void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name, Value value) const {
    check(cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value),
          "cublasLtMatmulPreferenceSetAttribute");
  }

  /// Of the memory as it lies.
  Owned<cublasLtMatrixLayout_t> layout_of(const Operand& matrices, BlasMatrix blas) const {
    const auto length = static_cast<std::uint64_t>(matrices.size(blas.column_major ? 1 : 2));
    const auto lines = static_cast<std::uint64_t>(matrices.size(blas.column_major ? 2 : 1));
    cublasLtMatrixLayout_t layout = nullptr;
    check(cublasLtMatrixLayoutCreate(&layout, cublas_type(matrices.dtype()), length, lines, blas.leading),
          "cublasLtMatrixLayoutCreate");
    Owned<cublasLtMatrixLayout_t> owner(layout, cublasLtMatrixLayoutDestroy);
    if (matrices.size(0) > 1) {
      set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(matrices.size(0)));
      set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, std::int64_t{matrices.stride(0)});
    }
    return owner;
  }

  Owned<cublasLtMatmulDesc_t> operation_of(BlasMatrix first, BlasMatrix second, bool has_bias, bool tf32) const {
    cublasLtMatmulDesc_t operation = nullptr;
    check(cublasLtMatmulDescCreate(&operation, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
          "cublasLtMatmulDescCreate");
    Owned<cublasLtMatmulDesc_t> owner(operation, cublasLtMatmulDescDestroy);
    set(operation, CUBLASLT_MATMUL_DESC_TRANSA, std::int32_t{first.column_major ? CUBLAS_OP_T : CUBLAS_OP_N});
    set(operation, CUBLASLT_MATMUL_DESC_TRANSB, std::int32_t{second.column_major ? CUBLAS_OP_T : CUBLAS_OP_N});
    if (has_bias) {
      set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, std::uint32_t{CUBLASLT_EPILOGUE_BIAS});
      // The heuristic looks only at its alignment.
      set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, plain_pointer(library_alignment));
    }
    return owner;
  }

  Owned<cublasLtMatmulPreference_t> preference_for(DType result) const {
    cublasLtMatmulPreference_t preference = nullptr;
    check(cublasLtMatmulPreferenceCreate(&preference), "cublasLtMatmulPreferenceCreate");
    Owned<cublasLtMatmulPreference_t> owner(preference, cublasLtMatmulPreferenceDestroy);
    set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_cublas_workspace);
    // The other schemes keep the parts of a sum in the result's type.
    const std::uint32_t schemes =
        result == DType::f32 ? CUBLASLT_REDUCTION_SCHEME_MASK : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes);
    for (const auto name : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      set(preference, name, std::uint32_t{library_alignment});
    }
    return owner;
  }
};

struct Cublas::Product {
  const Functions& functions;
  cublasLtHandle_t handle;
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> first;
  Owned<cublasLtMatrixLayout_t> second;
  Owned<cublasLtMatrixLayout_t> result;
  cublasLtMatmulHeuristicResult_t choice{};

  bool choose(DType result_type) {
    int found = 0;
    const cublasStatus_t status = functions.cublasLtMatmulAlgoGetHeuristic(
        handle, operation.get(), first.get(), second.get(), result.get(), result.get(),
        functions.preference_for(result_type).get(), 1, &choice, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return false;
    functions.check(status, "cublasLtMatmulAlgoGetHeuristic");
    return found > 0 && choice.state == CUBLAS_STATUS_SUCCESS;
  }

  /// The tensors are the first, the second, the bias and the result. It changes `operation`, which is safe since
  /// library calls are made one at a time.
  void operator()(CUstream stream, std::span<void* const> tensors, void* workspace) const {
    if (tensors[2]) functions.set(operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, tensors[2]);
    const float one = 1;
    const float zero = 0;
    functions.check(functions.cublasLtMatmul(handle, operation.get(), &one, tensors[0], first.get(), tensors[1],
                                             second.get(), &zero, tensors[3], result.get(), tensors[3], result.get(),
                                             &choice.algo, workspace, choice.workspaceSize, stream),
                    "cublasLtMatmul");
  }
};

std::unique_ptr<Cublas> Cublas::open(const PrimaryContext& context) {
  const SharedLibrary library = open_toolkit_library("libcublasLt.so", context.driver_version());
  if (!library) return nullptr;
  auto functions = std::make_shared<const Functions>(Functions{library});
  const auto current = context.enter();
  cublasLtHandle_t handle = nullptr;
  const cublasStatus_t status = functions->cublasLtCreate(&handle);
  if (status == CUBLAS_STATUS_ALLOC_FAILED) functions->check(status, "cublasLtCreate");
  if (status != CUBLAS_STATUS_SUCCESS) return nullptr;
  Handle owner = context.own(handle, functions->cublasLtDestroy);
  return std::unique_ptr<Cublas>(new Cublas(context, std::move(functions), std::move(owner)));
}

bool Cublas::add_product(Recipe& recipe, const Operand& a, const Operand& b, const Operand& bias,
                         const Operand& result) const {
  const auto current = context_.enter();
  const Functions& functions = *functions_;
  const BlasMatrix first = as_blas_matrix(b).value();
  const BlasMatrix second = as_blas_matrix(a).value();
  const bool tf32 = recipe.target().tf32 && a.dtype() == DType::f32;
  Product product{functions,
                  static_cast<cublasLtHandle_t>(handle_.get()),
                  functions.operation_of(first, second, bias.defined(), tf32),
                  functions.layout_of(b, first),
                  functions.layout_of(a, second),
                  functions.layout_of(result, {false, result.size(2)})};
  if (!product.choose(result.dtype())) return false;
  const auto workspace = static_cast<Index>(product.choice.workspaceSize);
  add_library_call(recipe, &context_, {in(b), in(a), in(bias), out(result)}, workspace, std::move(product));
  return true;
}

}  // namespace ranvier::detail::gpu::cuda

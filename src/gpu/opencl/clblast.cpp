#include "gpu/opencl/clblast.hpp"

#include "gpu/opencl/api.hpp"
// After the version of OpenCL has been chosen.
#include <clblast_c.h>

#include <algorithm>
#include <limits>

#include "base/format.hpp"
#include "gpu/plans/contraction.hpp"
#include "gpu/plans/matrices.hpp"

namespace ranvier::detail::gpu::opencl {
namespace {

struct ClBlast {
  SharedLibrary library{"libclblast.so.1", "libclblast.1.dylib"};
  RANVIER_IMPORT(CLBlastSGemmTempBufferSize);
  RANVIER_IMPORT(CLBlastSgemm);
  RANVIER_IMPORT(CLBlastSgemmStridedBatched);
};

/// Null if it is missing or too old.
const ClBlast* clblast() {
  static const ClBlast* const functions = []() -> const ClBlast* {
    try {
      return new ClBlast;
    } catch (const Error&) {
      return nullptr;
    }
  }();
  return functions;
}

void check_blast(CLBlastStatusCode status, const char* call) {
  if (status == CLBlastSuccess) return;
  if (status == CLBlastTempBufferAllocFailure || status == CLBlastOpenCLOutOfHostMemory)
    fail(ErrorCode::out_of_memory, "{} ran out of memory", call);
  fail(ErrorCode::internal, "{} failed with status {}", call, static_cast<int>(status));
}

/// CLBlast's kernels count elements in `int`, and so do those that pad a matrix to whole tiles.
constexpr Index most_blast_elements = std::numeric_limits<int>::max();
/// A product with fewer multiplications than this is bound by its launch, and not worth compiling CLBlast for.
constexpr Index least_blast_work = Index{1} << 23;

/// One of the three operands of a call.
struct BlastMatrix {
  CLBlastTranspose transpose;
  std::size_t leading;
  std::size_t batch_step;
  /// The elements from the first to the last of the whole batch.
  Index extent;

  static std::optional<BlastMatrix> of(const Operand& operand) {
    const std::optional<BlasMatrix> matrix = as_blas_matrix(operand);
    const Index batch_step = operand.size(0) > 1 ? operand.stride(0) : 0;
    const Index extent = offset_range(operand.spec).size();
    if (!matrix || batch_step < 0 || extent > most_blast_elements / 2) return std::nullopt;
    return BlastMatrix{matrix->column_major ? CLBlastTransposeYes : CLBlastTransposeNo,
                       static_cast<std::size_t>(matrix->leading), static_cast<std::size_t>(batch_step), extent};
  }

  std::size_t offset_at(Address address) const {
    const Index offset = address.offset / Index{sizeof(float)};
    if (offset + extent > most_blast_elements)
      fail(ErrorCode::unsupported, "CLBlast cannot reach past 8 GB into a buffer; turn the engine's libraries off");
    return static_cast<std::size_t>(offset);
  }
};

/// c = a·b + beta·c, with c row-major.
struct Gemm {
  std::size_t batches, m, n, k;
  BlastMatrix a, b, c;
  float beta;

  /// Whether CLBlast would first copy the operands into tiles. It always would, if it does when they have an offset.
  bool is_indirect(cl_command_queue queue) const {
    std::size_t bytes = 0;
    check_blast(clblast()->CLBlastSGemmTempBufferSize(CLBlastLayoutRowMajor, a.transpose, b.transpose, m, n, k, 1,
                                                      a.leading, 1, b.leading, 1, c.leading, &queue, &bytes),
                "CLBlastSGemmTempBufferSize");
    return bytes > 0;
  }

  void operator()(void* handle, std::span<const Address> addresses) const {
    auto* queue = static_cast<cl_command_queue>(handle);
    const auto buffer = [&](std::size_t i) { return static_cast<cl_mem>(addresses[i].buffer); };
    const std::size_t a_first = a.offset_at(addresses[0]);
    const std::size_t b_first = b.offset_at(addresses[1]);
    const std::size_t c_first = c.offset_at(addresses[2]);
    // The indirect kind of batched call ignores the offset and the step of an operand that it need not copy.
    if (batches > 1 && !is_indirect(queue)) {
      return check_blast(clblast()->CLBlastSgemmStridedBatched(
                             CLBlastLayoutRowMajor, a.transpose, b.transpose, m, n, k, 1, buffer(0), a_first, a.leading,
                             a.batch_step, buffer(1), b_first, b.leading, b.batch_step, beta, buffer(2), c_first,
                             c.leading, c.batch_step, batches, &queue, nullptr),
                         "CLBlastSgemmStridedBatched");
    }
    for (std::size_t i = 0; i < batches; ++i) {
      check_blast(
          clblast()->CLBlastSgemm(CLBlastLayoutRowMajor, a.transpose, b.transpose, m, n, k, 1, buffer(0),
                                  a_first + i * a.batch_step, a.leading, buffer(1), b_first + i * b.batch_step,
                                  b.leading, beta, buffer(2), c_first + i * c.batch_step, c.leading, &queue, nullptr),
          "CLBlastSgemm");
    }
  }
};

Declined check_sizes(const Matrices& product) {
  constexpr Index least_side = 16;
  const Index outputs = product.output.count();
  if (product.batch_rank() > 1) return "its batches are not evenly spaced";
  if (std::min(product.m(), product.n()) < least_side) return "it has few rows or columns";
  if (product.k() < ceil_div(least_blast_work, outputs)) return "it is small";
  if (product.k() > std::max(outputs, longest_running_sum)) return "it has few outputs, and long sums to share out";
  return accepted;
}

Declined plan_clblast(Recipe& recipe, const Call& call) {
  Matrices product = Matrices::of(call);
  for (const Operand& operand : {product.a, product.b, product.output}) {
    if (operand.dtype() != DType::f32) return "it takes only f32";
  }
  if (const Declined reason = check_sizes(product)) return reason;
  if (product.output.stride(-1) != 1) product = product.transposed();
  const auto a = BlastMatrix::of(product.a);
  const auto b = BlastMatrix::of(product.b);
  const auto c = BlastMatrix::of(product.output);
  if (!a || !b || !c) return "BLAS cannot describe its strides";

  const auto size = [](Index count) { return static_cast<std::size_t>(count); };
  if (product.bias.defined()) recipe.copy(product.bias, product.output);
  for (Index part = 0; part < ceil_div(product.k(), longest_running_sum); ++part) {
    const Range terms = block_of(product.k(), longest_running_sum, part);
    const float beta = part > 0 || product.bias.defined() ? 1 : 0;
    recipe.call_library(
        {in(product.a.slice(2, terms.begin, terms.end)), in(product.b.slice(1, terms.begin, terms.end)),
         out(product.output)},
        Gemm{size(product.batches()), size(product.m()), size(product.n()), size(terms.size()), *a, *b, *c, beta});
  }
  return accepted;
}

}  // namespace

std::span<const Planner> clblast_planners() {
  static constexpr Planner planners[] = {{"matmul", "clblast", plan_clblast}, {"linear", "clblast", plan_clblast}};
  return clblast() ? planners : std::span<const Planner>();
}

}  // namespace ranvier::detail::gpu::opencl

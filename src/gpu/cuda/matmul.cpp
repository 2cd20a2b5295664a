// Matrix products on cuBLASLt: one strided batch, with an f32 result's bias along the rows in its epilogue.
#include <algorithm>
#include <limits>

#include "gpu/cuda/cublas.hpp"
#include "gpu/cuda/planners.hpp"
#include "gpu/plans/matrices.hpp"

namespace ranvier::detail::gpu::cuda {
namespace {

/// The library's kernels put the batch on the third axis of their grid.
constexpr Index most_batches = 65535;

/// With the batch axes outermost first, and the output row-major if it is either, so that it is usually contiguous.
Matrices in_contiguous_order(const Matrices& product) {
  Dims axes;
  for (int axis = product.batch_rank() - 1; axis >= 0; --axis) axes.push_back(axis);
  axes.push_back(product.batch_rank());
  axes.push_back(product.batch_rank() + 1);
  const Matrices ordered{product.a.permute(axes), product.b.permute(axes), product.bias.permute(axes),
                         product.output.permute(axes)};
  const std::optional<BlasMatrix> blas = as_blas_matrix(ordered.output);
  return blas && blas->column_major ? ordered.transposed() : ordered;
}

/// A view or a copy, as [batch,rows,columns] that BLAS can read.
Operand as_strided_batch(Recipe& recipe, const Operand& operand, Index batches, DType dtype) {
  const Dims shape{batches, operand.size(-2), operand.size(-1)};
  const std::optional<Operand> view = operand.view(shape);
  if (view && operand.dtype() == dtype && as_blas_matrix(*view) && (batches == 1 || view->stride(0) >= 0)) return *view;
  return recipe.in_layout(operand, Layout::contiguous, dtype).view(shape).value();
}

/// The bias as [n], if it is the same for every row.
Operand as_row(const Operand& bias) {
  if (!bias.defined()) return {};
  for (int axis = 0; axis + 1 < bias.rank(); ++axis) {
    if (bias.size(axis) > 1 && bias.stride(axis) != 0) return {};
  }
  return bias.as_strided(bias.size(-1), bias.stride(-1));
}

}  // namespace

Declined plan_matmul(Recipe& recipe, const Call& call, Cublas& cublas) {
  const Matrices product = in_contiguous_order(Matrices::of(call));
  const auto& [a, b, bias, output] = product;
  if (product.k() == 0) return "there is nothing to sum";
  if (product.batches() > most_batches) return "the batch has over 65,535 matrices";
  if (std::max({product.m(), product.n(), product.k()}) > std::numeric_limits<int>::max()) {
    return "a size does not fit in 32 bits";
  }
  const DType dtype = a.dtype() == b.dtype() ? a.dtype() : DType::f32;
  const Operand left = as_strided_batch(recipe, a, product.batches(), dtype);
  const Operand right = as_strided_batch(recipe, b, product.batches(), dtype);

  const auto multiply = [&](const Operand& row, const Operand& result) {
    const Operand matrices = result.view({product.batches(), product.m(), product.n()}).value();
    return cublas.add_product(recipe, left, right, recipe.in_layout(row, Layout::contiguous, result.dtype()), matrices);
  };
  // A narrow result must be rounded once, but some of the library's kernels add the bias to a result that they have
  // already rounded, and it does not say which.
  if (dtype != DType::f32 && output.dtype() == dtype && !bias.defined()) {
    const Operand result = result_for(recipe, output, Layout::contiguous, dtype);
    if (multiply({}, result)) return deliver(recipe, result, {}, output);
  }
  const Operand result = result_for(recipe, output, Layout::contiguous, DType::f32);
  const Operand row = as_row(bias);
  if (result == output && row.defined() && multiply(row, result)) return accepted;
  return multiply({}, result) ? deliver(recipe, result, bias, output) : "cuBLASLt has no kernel for it";
}

}  // namespace ranvier::detail::gpu::cuda

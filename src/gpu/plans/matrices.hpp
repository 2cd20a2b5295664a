// A call of matmul or linear as a batch of matrices, for our kernels and for the vendors' libraries.
#pragma once

#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu {

/// output = a·b + bias. All have the same batch axes, at least one and *innermost first*, with a stride of 0 where an
/// operand is broadcast. They are as few as the strides allow, and those that only add rows to `a` have joined m. The
/// stride of an axis of size 1 means nothing.
struct Matrices {
  /// [batch...,m,k]
  Operand a;
  /// [batch...,k,n]
  Operand b;
  /// [batch...,m,n], or absent.
  Operand bias;
  /// [batch...,m,n]
  Operand output;

  /// For a call of either op.
  static Matrices of(const Call& call);

  Index m() const { return output.size(-2); }
  Index n() const { return output.size(-1); }
  /// The only size that may be 0.
  Index k() const { return a.size(-1); }
  int batch_rank() const { return output.rank() - 2; }
  Index batches() const { return output.count() / (m() * n()); }
  /// The same product, as outputᵀ = bᵀ·aᵀ + biasᵀ.
  Matrices transposed() const { return {b.transpose(), a.transpose(), bias.transpose(), output.transpose()}; }
};

/// How BLAS would read the last two axes of an operand.
struct BlasMatrix {
  bool column_major;
  /// In elements, from one row to the next, or one column. It is at least their length.
  Index leading;
};
/// Nothing if BLAS cannot. A matrix that could be either is row-major.
std::optional<BlasMatrix> as_blas_matrix(const Operand& operand);

}  // namespace ranvier::detail::gpu

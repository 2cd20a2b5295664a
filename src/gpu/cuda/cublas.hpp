// cuBLASLt.
#pragma once

#include "gpu/cuda/library_call.hpp"

namespace ranvier::detail::gpu::cuda {

class Cublas {
 public:
  /// Null if it is not installed, or does not start. The context must outlive it.
  static std::unique_ptr<Cublas> open(const PrimaryContext& context);

  /// result = a·b + bias, summed in f32, for a [batch,m,k] and b [batch,k,n] of one type, which BLAS can read. The
  /// result is contiguous, and of their type or f32. The bias is absent, or a contiguous [n] of the result's type.
  /// False, with nothing added, if the library has no kernel for it.
  bool add_product(Recipe& recipe, const Operand& a, const Operand& b, const Operand& bias,
                   const Operand& result) const;

 private:
  struct Functions;
  struct Product;

  Cublas(const PrimaryContext& context, std::shared_ptr<const Functions> functions, Handle handle)
      : context_(context), functions_(std::move(functions)), handle_(std::move(handle)) {}

  const PrimaryContext& context_;
  std::shared_ptr<const Functions> functions_;
  Handle handle_;
};

}  // namespace ranvier::detail::gpu::cuda

// The planners that call NVIDIA's libraries. Where one declines, our own kernels take the call.
#pragma once

#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu::cuda {

class Cublas;
class Cudnn;

/// For matmul and linear.
Declined plan_matmul(Recipe& recipe, const Call& call, Cublas& cublas);

/// For conv, conv_transpose and both gradients. The second accepts only if cuDNN's first choice is Winograd's method.
Declined plan_convolution(Recipe& recipe, const Call& call, Cudnn& cudnn);
Declined plan_winograd_convolution(Recipe& recipe, const Call& call, Cudnn& cudnn);

Declined plan_attention(Recipe& recipe, const Call& call, Cudnn& cudnn);
Declined plan_attention_backward(Recipe& recipe, const Call& call, Cudnn& cudnn);

}  // namespace ranvier::detail::gpu::cuda

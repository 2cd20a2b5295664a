// A backward pass that tells how far it has come, so that gradients can be sent off while the others are computed.
#pragma once

#include <ranvier/tensor.hpp>

#include "base/function_ref.hpp"

namespace ranvier::detail {

/// `output.backward(grad_output, options)`, which calls `settled(i)` once for each of the distinct `leaves`, as soon as
/// the pass has nothing more to add to its `grad()`. Those that the output does not depend on come first. The current
/// stream is then one that follows all of the pass so far.
void backward_reporting(const Tensor& output, const Tensor& grad_output, const BackwardOptions& options,
                        TensorList leaves, FunctionRef<void(std::size_t)> settled);

}  // namespace ranvier::detail

// Optimiser steps. Each updates any number of parameters in place, in one call.
#pragma once

#include <ranvier/op.hpp>

namespace ranvier {

/// With g = gradient + weight_decay · parameter: velocity = momentum · velocity + g, and then
/// parameter −= learning_rate · velocity. Velocities start as zeros; without momentum they may be left out.
/// `learning_rate` is a one-element f32 tensor, read when the op runs.
struct Sgd {
  static constexpr std::string_view op_name = "sgd";
  double momentum = 0;
  double weight_decay = 0;
};
RANVIER_API void sgd(const Tensor& learning_rate, TensorList parameters, TensorList gradients,
                     TensorList velocities = {}, const Sgd& options = {});

}  // namespace ranvier

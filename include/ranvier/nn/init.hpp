// Initial values. Each function fills a float tensor in place, parameter or not, from `generator()`. The values do not
// depend on the tensor's layout. A weight is [outputs,inputs,kernel...], and its fans are inputs and outputs, each
// times the kernel's size.
#pragma once

#include <ranvier/export.h>

#include <ranvier/tensor.hpp>

namespace ranvier::nn::init {

RANVIER_API void uniform(const Tensor& tensor, double low = 0, double high = 1);
RANVIER_API void normal(const Tensor& tensor, double mean = 0, double deviation = 1);

/// Mean 0 and variance gain² · 2 / (fan in + fan out).
RANVIER_API void xavier_uniform(const Tensor& weight, double gain = 1);
RANVIER_API void xavier_normal(const Tensor& weight, double gain = 1);

/// `in` keeps the variance of activations from layer to layer, and `out` that of gradients.
enum class Fan { in, out };

struct KaimingOptions {
  /// Below 0, of the activation that follows: 0 for ReLU, and 1 for none.
  double slope = 0;
  Fan fan = Fan::in;
};
/// Mean 0 and variance 2 / ((1 + slope²) · fan).
RANVIER_API void kaiming_uniform(const Tensor& weight, const KaimingOptions& options = {});
RANVIER_API void kaiming_normal(const Tensor& weight, const KaimingOptions& options = {});

/// As a matrix [outputs,the rest], its rows or its columns, whichever are fewer, are orthogonal and of length `gain`.
RANVIER_API void orthogonal(const Tensor& weight, double gain = 1);

}  // namespace ranvier::nn::init

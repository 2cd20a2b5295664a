#include <algorithm>
#include <cmath>
#include <ranvier/autograd.hpp>
#include <ranvier/nn/init.hpp>
#include <ranvier/nn/module.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/random.hpp>
#include <ranvier/ops/reduce.hpp>

#include "base/element.hpp"
#include "core/placement.hpp"
#include "nn/layer_support.hpp"

namespace ranvier::nn::init {
namespace {

using detail::require;

void draw_into(const Tensor& tensor, const Op& distribution) {
  detail::require_present(distribution.name(), "tensor", tensor);
  const NoGradScope scope;
  const detail::EngineScope beside(tensor);
  call(distribution, {generator()}, {tensor});
  advance_random_state(generator());  // Afterwards, so that a refusal changes nothing.
}

void check_weight(std::string_view name, const Tensor& weight, double gain) {
  detail::require_present(name, "weight", weight);
  require(weight.rank() >= 2, "{}: weight {} must have at least two axes", name, weight.shape());
  require(gain >= 0 && std::isfinite(gain), "{}: gain is {}, but must be finite and at least 0", name, gain);
}

/// An empty weight, whose values do not matter, has fans of 1.
double fan_of(const Tensor& weight, Fan fan) {
  const std::int64_t count = weight.element_count();
  return static_cast<double>(count == 0 ? 1 : count / weight.size(fan == Fan::in ? 0 : 1));
}

double xavier_deviation(std::string_view name, const Tensor& weight, double gain) {
  check_weight(name, weight, gain);
  return gain * std::sqrt(2 / (fan_of(weight, Fan::in) + fan_of(weight, Fan::out)));
}

double kaiming_deviation(std::string_view name, const Tensor& weight, const KaimingOptions& options) {
  require(std::isfinite(options.slope), "{}: slope is {}, but must be finite", name, options.slope);
  const double gain = std::sqrt(2 / (1 + options.slope * options.slope));
  check_weight(name, weight, gain);
  return gain / std::sqrt(fan_of(weight, options.fan));
}

void uniform_with_deviation(const Tensor& weight, double deviation) {
  uniform(weight, -std::sqrt(3.0) * deviation, std::sqrt(3.0) * deviation);
}

/// Gram-Schmidt. A second pass takes out what the rounding of the first has left.
void orthonormalize_rows(const Tensor& matrix) {
  for (std::int64_t i = 0; i < matrix.size(0); ++i) {
    const Tensor done = matrix.slice(0, 0, i);
    Tensor row = matrix.select(0, i);
    for (int pass = 0; pass < 2; ++pass) row = row - matmul(matmul(done, row), done);
    copy_into(matrix.select(0, i), row / vector_norm(row));
  }
}

}  // namespace

void uniform(const Tensor& tensor, double low, double high) {
  draw_into(tensor, Uniform{tensor.shape(), low, high, tensor.dtype()});
}

void normal(const Tensor& tensor, double mean, double deviation) {
  draw_into(tensor, Normal{tensor.shape(), mean, deviation, tensor.dtype()});
}

void xavier_uniform(const Tensor& weight, double gain) {
  uniform_with_deviation(weight, xavier_deviation("xavier_uniform", weight, gain));
}

void xavier_normal(const Tensor& weight, double gain) {
  normal(weight, 0, xavier_deviation("xavier_normal", weight, gain));
}

void kaiming_uniform(const Tensor& weight, const KaimingOptions& options) {
  uniform_with_deviation(weight, kaiming_deviation("kaiming_uniform", weight, options));
}

void kaiming_normal(const Tensor& weight, const KaimingOptions& options) {
  normal(weight, 0, kaiming_deviation("kaiming_normal", weight, options));
}

void orthogonal(const Tensor& weight, double gain) {
  check_weight("orthogonal", weight, gain);
  if (!detail::is_floating(weight.dtype())) {
    detail::fail(ErrorCode::invalid_type, "orthogonal: weight is {}, but must be floating-point", weight.dtype());
  }
  if (weight.element_count() == 0) return;
  const NoGradScope scope;
  const detail::EngineScope beside(weight);
  const std::int64_t rows = weight.size(0);
  const std::int64_t columns = weight.element_count() / rows;
  const Tensor wide = Tensor::empty({std::min(rows, columns), std::max(rows, columns)},
                                    weight.dtype() == DType::f64 ? DType::f64 : DType::f32);
  normal(wide);
  orthonormalize_rows(wide);
  const Tensor matrix = (rows <= columns ? wide : wide.transpose()) * gain;
  copy_into(weight, detail::as_type(matrix, weight.dtype()).reshape(weight.shape()));
}

}  // namespace ranvier::nn::init

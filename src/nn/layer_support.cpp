#include "nn/layer_support.hpp"

#include <algorithm>
#include <cmath>
#include <ranvier/nn/init.hpp>
#include <ranvier/nn/module.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/random.hpp>

#include "core/placement.hpp"

namespace ranvier::detail {

void require_count(std::string_view layer, std::string_view name, std::int64_t value) {
  require(value >= 1, "{}: {} is {}, but must be at least 1", layer, name, value);
}

void require_fraction(std::string_view layer, std::string_view name, double value) {
  require(value >= 0 && value <= 1, "{}: {} is {}, but must be from 0 to 1", layer, name, value);
}

void require_present(std::string_view layer, std::string_view name, const Tensor& tensor) {
  require(tensor.defined(), "{}: {} is required, but is absent", layer, name);
}

bool shape_can_be(const Dims& shape, const Dims& expected) { return std::ranges::equal(shape, expected, size_can_be); }

Tensor initial_parameter(const Dims& shape, std::int64_t fan, Layout layout) {
  Tensor tensor = Tensor::empty(shape, DType::f32, layout);
  const double bound = 1 / std::sqrt(static_cast<double>(fan));
  nn::init::uniform(tensor, -bound, bound);
  return tensor;
}

Tensor as_type(const Tensor& tensor, DType dtype) {
  return !tensor.defined() || tensor.dtype() == dtype ? tensor : cast(tensor, dtype);
}

Tensor dropped_out(const Tensor& input, double probability) {
  const EngineScope scope(input.defined() ? input.engine() : Engine());
  return dropout(input, advance_random_state(nn::generator()), {probability});
}

}  // namespace ranvier::detail

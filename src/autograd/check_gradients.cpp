#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranvier/autograd.hpp>
#include <ranvier/ops/elementwise.hpp>

#include "base/element.hpp"
#include "base/format.hpp"
#include "core/placement.hpp"
#include "core/record.hpp"

namespace ranvier {

using namespace detail;

namespace {

bool is_checked(const Tensor& tensor) { return tensor.dtype() == DType::f32 || tensor.dtype() == DType::f64; }

Tensor tensor_like(const Tensor& model, const std::vector<double>& values) {
  const HostScope on_the_host;
  return within_reach(cast(Tensor::from_values(values, model.shape()), model.dtype()), model.engine());
}

}  // namespace

// The outputs are made one number, by weights that are random so that no two errors cancel.
void check_gradients(const std::function<std::vector<Tensor>(TensorList)>& function, TensorList inputs,
                     const GradientCheckOptions& options) {
  require(options.step >= 0 && options.tolerance >= 0 && options.max_elements > 0,
          "check_gradients: an option is out of range");
  std::vector<Tensor> arguments;
  std::vector<Tensor> leaves;
  for (const Tensor& input : inputs) {
    arguments.push_back(input.detach());
    if (is_checked(input)) leaves.push_back(arguments.back().set_requires_grad());
  }
  require(!leaves.empty(), "check_gradients: no input is f32 or f64");

  Random random(1);
  std::vector<std::vector<double>> weights;
  std::vector<Tensor> outputs;
  std::vector<Tensor> grad_outputs;
  for (const Tensor& output : function(arguments)) {
    std::vector<double>& own =
        weights.emplace_back(is_floating(output.dtype()) ? static_cast<std::size_t>(output.element_count()) : 0);
    for (double& weight : own) weight = static_cast<double>(random.integer(-64, 64)) / 64;
    if (!output.requires_grad()) continue;
    outputs.push_back(output);
    grad_outputs.push_back(tensor_like(output, own));
  }
  const std::vector<Tensor> found = gradients(outputs, leaves, grad_outputs);

  const NoGradScope unremembered;
  auto next_found = found.begin();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!is_checked(inputs[i])) continue;
    const bool precise = inputs[i].dtype() == DType::f64;
    const double step = options.step > 0 ? options.step : precise ? 1e-6 : 1e-2;
    const double tolerance = options.tolerance > 0 ? options.tolerance : precise ? 1e-5 : 1e-2;
    const std::vector<double> values = inputs[i].to_vector<double>();
    const Tensor& gradient = *next_found++;
    const std::vector<double> slopes =
        gradient.defined() ? gradient.to_vector<double>() : std::vector<double>(values.size());
    const auto loss_with = [&](std::size_t element, double change) {
      std::vector<double> moved = values;
      moved[element] += change;
      arguments[i] = tensor_like(inputs[i], moved);
      double loss = 0;
      for (auto own = weights.begin(); const Tensor& output : function(arguments)) {
        if (!own->empty())
          loss = std::inner_product(own->begin(), own->end(), output.to_vector<double>().begin(), loss);
        ++own;
      }
      return loss;
    };
    double largest = step;
    for (const double slope : slopes) largest = std::max(largest, std::abs(slope));
    const auto stride = static_cast<std::size_t>(ceil_div(std::ssize(values), options.max_elements));
    for (std::size_t element = 0; element < values.size(); element += stride) {
      const double difference = (loss_with(element, step) - loss_with(element, -step)) / (2 * step);
      if (std::abs(difference - slopes[element]) <= tolerance * largest) continue;
      fail(ErrorCode::invalid_data,
           "check_gradients: at {} of input {} the gradient is {:.6g}, but differences give {:.6g}",
           unravel(static_cast<Index>(element), inputs[i].shape()), i, slopes[element], difference);
    }
    arguments[i] = inputs[i];
  }
}

}  // namespace ranvier

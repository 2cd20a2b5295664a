#include "conformance/gradients.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/element.hpp"
#include "check/instance.hpp"
#include "core/reference.hpp"

namespace ranvier::conformance {

using namespace detail;

namespace {

constexpr double step = 1e-6;
constexpr double tolerance = 1e-5;

double dot(const Array& a, const Array& b) {
  double total = 0;
  for (Index i = 0; i < a.size(); ++i) total += a[i] * b[i];
  return total;
}

Array random_array(const TensorSpec& spec, Random& random) {
  Array array(spec);
  for (double& value : array.values) value = random.real(-1, 1);
  return array;
}

/// The elements of the first `count` arrays, one after another.
std::vector<double> flattened(const std::vector<Array>& arrays, std::size_t count) {
  std::vector<double> values;
  for (std::size_t i = 0; i < count; ++i) values.insert(values.end(), arrays[i].values.begin(), arrays[i].values.end());
  return values;
}

/// loss = Σ grad_output · output over the first outputs, as a function of the inputs.
struct Loss {
  const Op& op;
  const std::vector<Array>& inputs;
  const std::vector<Array>& grad_outputs;

  std::vector<double> output_at(std::size_t position, const Array& direction, double distance) const {
    std::vector<Array> moved = inputs;
    for (Index i = 0; i < direction.size(); ++i) moved[position][i] += distance * direction[i];
    return flattened(run_reference(op, moved), grad_outputs.size());
  }

  /// Nothing at a kink, such as a tie in a pool, where the slopes to either side differ.
  std::optional<double> slope(std::size_t position, const Array& direction) const {
    const std::vector<double> before = output_at(position, direction, -step);
    const std::vector<double> here = output_at(position, direction, 0);
    const std::vector<double> after = output_at(position, direction, step);
    const std::vector<double> grad_output = flattened(grad_outputs, grad_outputs.size());
    double total = 0;
    for (std::size_t i = 0; i < here.size(); ++i) {
      const double left = (here[i] - before[i]) / step;
      const double right = (after[i] - here[i]) / step;
      const bool smooth = std::abs(left - right) <= 1e-4 * (1 + std::abs(left));
      if (!smooth) return {};
      total += grad_output[i] * (left + right) / 2;
    }
    return total;
  }
};

/// One direction that moves every element, and a few that move only one.
std::vector<Array> directions_for(const TensorSpec& spec, Random& random) {
  std::vector<Array> directions{random_array(spec, random)};
  const Index last = directions[0].size() - 1;
  for (const Index element : {Index{0}, last, random.integer(0, last)}) directions.emplace_back(spec)[element] = 1;
  return directions;
}

}  // namespace

int expect_gradients_match(check::Case problem, Random& random) {
  SCOPED_TRACE(to_string(problem));
  for (check::Operand& input : problem.inputs) {
    if (is_floating(input.spec.dtype)) input.spec.dtype = DType::f64;
  }
  for (const OptionSchema& option : record_of(problem.op).schema.options) {
    if (option.name == "output_dtype") problem.op.set(option.name, option.default_value);
  }
  const Engine engine = Engine::cpu({.threads = 1, .strict = false, .log = [](LogLevel, std::string_view) {}});
  const StreamScope scope(Stream::default_for(engine));
  const check::Data data(problem);
  const check::Instance instance(problem, data, engine, check::Placement::engine);
  instance.run();

  std::vector<Tensor> grad_outputs(instance.outputs.size());
  std::vector<Array> weights(std::min(grad_outputs.size(), record_of(problem.op).traits.differentiable_outputs));
  for (std::size_t i = 0; i < weights.size(); ++i) {
    weights[i] = random_array(instance.outputs[i].spec(), random);
    grad_outputs[i] = Tensor::from_values(weights[i].values, weights[i].shape);
  }
  const auto gradients_of = [&](const std::vector<bool>& wanted) {
    return record_of(problem.op).gradient(problem.op, {instance.operands, instance.outputs, grad_outputs, wanted});
  };
  std::vector<bool> floating;
  for (const Tensor& input : instance.operands) floating.push_back(is_floating(input.dtype()));
  const std::vector<Tensor> gradients = gradients_of(floating);
  EXPECT_EQ(gradients.size(), floating.size());

  const Loss loss{problem.op, data.inputs, weights};
  int compared = 0;
  for (std::size_t i = 0; i < std::min(gradients.size(), floating.size()); ++i) {
    if (!floating[i] || record_of(problem.op).input_at(i, floating.size()).mutated) continue;
    SCOPED_TRACE("the gradient of input " + std::to_string(i));
    const Tensor& input = instance.operands[i];
    // An absent gradient claims that the input has no effect.
    const Array gradient = gradients[i].defined() ? to_array(gradients[i]) : Array(input.spec());
    EXPECT_EQ(gradient.shape, input.shape());
    if (gradient.shape != input.shape() || gradient.size() == 0) continue;

    std::vector<bool> only_this(floating.size());
    only_this[i] = true;
    EXPECT_TRUE(to_array(gradients_of(only_this)[i]).values == to_array(gradients[i]).values) << "it differs alone";

    const double allowed = tolerance * (1 + std::sqrt(dot(gradient, gradient)));
    for (const Array& direction : directions_for(input.spec(), random)) {
      const std::optional<double> slope = loss.slope(i, direction);
      if (!slope) continue;
      EXPECT_NEAR(dot(gradient, direction), *slope, allowed);
      ++compared;
    }
  }
  return compared;
}

}  // namespace ranvier::conformance

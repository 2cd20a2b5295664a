#include <cmath>

#include <ranvier/ops/optimizer.hpp>
#include "ops/definition.hpp"

namespace ranvier::detail {
namespace {

/// The three lists that follow the learning rate.
template <class T>
struct SgdLists {
  explicit SgdLists(std::span<T> inputs)
      : count((inputs.size() - 1) / 3),
        parameters(inputs.subspan(1, count)),
        gradients(inputs.subspan(1 + count, count)),
        velocities(inputs.subspan(1 + 2 * count, count)) {}
  std::size_t count;
  std::span<T> parameters, gradients, velocities;
};

void require_like_parameter(std::string_view name, std::size_t i, const TensorSpec& spec, const TensorSpec& parameter) {
  if (spec.dtype != parameter.dtype) {
    fail(ErrorCode::invalid_type, "{} {} is {}, but its parameter is {}", name, i, spec.dtype, parameter.dtype);
  }
  require(may_equal(spec.shape, parameter.shape), "{} {} has shape {}, but its parameter has {}", name, i, spec.shape,
          parameter.shape);
}

void infer_sgd(const Sgd& options, Specs inputs, SpecList& /*outputs*/) {
  require(std::isfinite(options.momentum) && options.momentum >= 0, "momentum must be finite and at least 0, but is {}",
          options.momentum);
  require(std::isfinite(options.weight_decay) && options.weight_decay >= 0,
          "weight_decay must be finite and at least 0, but is {}", options.weight_decay);
  require_dtype("learning_rate", inputs[0], {DType::f32});
  require_one_element("learning_rate", inputs[0]);
  const SgdLists lists(inputs);
  for (std::size_t i = 0; i < lists.count; ++i) {
    require_floating("parameters", lists.parameters[i]);
    require_like_parameter("gradient", i, lists.gradients[i], lists.parameters[i]);
    if (lists.velocities[i].defined()) {
      require_like_parameter("velocity", i, lists.velocities[i], lists.parameters[i]);
    } else {
      require(options.momentum == 0, "momentum {} needs a velocity for each parameter, but parameter {} has none",
              options.momentum, i);
    }
  }
}

void sgd_reference(const Sgd& options, Arrays inputs, Arrays /*outputs*/) {
  const double rate = inputs[0][0];
  const SgdLists lists(inputs);
  for (std::size_t i = 0; i < lists.count; ++i) {
    Array& parameter = lists.parameters[i];
    Array& velocity = lists.velocities[i];
    for (Index e = 0; e < parameter.size(); ++e) {
      double step = lists.gradients[i][e];
      if (options.weight_decay != 0) step += options.weight_decay * parameter[e];
      if (velocity.defined()) step = velocity[e] = options.momentum * velocity[e] + step;
      parameter[e] -= rate * step;
    }
  }
}

/// The same step with every term positive.
void sgd_magnitude(const Sgd& options, Arrays inputs, Arrays outputs) {
  for (Array& input : inputs) {
    for (double& value : input.values) value = std::abs(value);
  }
  inputs[0][0] = -inputs[0][0];
  sgd_reference(options, inputs, outputs);
}

double sgd_flops(const Sgd& options, Specs inputs, Specs /*outputs*/) {
  const SgdLists lists(inputs);
  double flops = 0;
  for (std::size_t i = 0; i < lists.count; ++i) {
    const int multiply_adds = 1 + (options.weight_decay != 0 ? 1 : 0) + (lists.velocities[i].defined() ? 1 : 0);
    flops += 2.0 * multiply_adds * static_cast<double>(element_count(lists.parameters[i].shape));
  }
  return flops;
}

Sample sgd_sample(const Sgd& options, const std::vector<Dims>& shapes, bool with_velocities) {
  Sample sample{options, {{Dims{}, DType::f32, 0.01, 0.5}}};
  for (const bool present : {true, true, with_velocities}) {
    for (const Dims& shape : shapes) sample.inputs.push_back(present ? SampleInput{shape} : absent_input);
  }
  return sample;
}

std::vector<Sample> sgd_samples() {
  return {
      sgd_sample({}, {Dims{}}, false),
      sgd_sample({.weight_decay = 0.1}, {Dims{67}, Dims{0, 3}, Dims{3, 5}}, false),
      sgd_sample({}, {Dims{4, 19}}, true),
      sgd_sample({.momentum = 0.9, .weight_decay = 0.01}, {Dims{20, 1, 5, 5}, Dims{20}, Dims{70, 20, 5, 5}}, true),
  };
}

Sample random_sgd_sample(Random& random) {
  const Sgd options{random.pick({0.0, 0.5, 0.9}), random.pick({0.0, 0.05})};
  std::vector<Dims> shapes(static_cast<std::size_t>(random.integer(1, 4)));
  for (Dims& shape : shapes) {
    for (Index axis = random.integer(0, 4); axis > 0; --axis) shape.push_back(random.integer(1, 11));
  }
  return sgd_sample(options, shapes, options.momentum != 0 || random.chance());
}

}  // namespace

OpRecord sgd_record() {
  return make_record(Definition<Sgd>{
      .doc =
          "One step of stochastic gradient descent, in place. With g = gradient + weight_decay · parameter: velocity = "
          "momentum · velocity + g, and then parameter −= learning_rate · velocity. Denormal values may become 0.",
      .inputs = {{"learning_rate", "One f32 element, read when the op runs."},
                 {.name = "parameters", .doc = "Any shapes.", .list = true, .mutated = true},
                 {.name = "gradients", .doc = "Each of its parameter's type and shape.", .list = true},
                 {.name = "velocities",
                  .doc = "Like the gradients, and zeros before the first step. Without momentum they may be absent.",
                  .optional = true,
                  .list = true,
                  .mutated = true}},
      .outputs = {},
      .options = {{"momentum", &Sgd::momentum, "The share of the velocity that is kept from step to step."},
                  {"weight_decay", &Sgd::weight_decay, "The multiple of the parameter that is added to its gradient."}},
      .infer = infer_sgd,
      .reference = sgd_reference,
      .magnitude = sgd_magnitude,
      .flops = sgd_flops,
      .samples = sgd_samples,
      .random_sample = random_sgd_sample,
  });
}

}  // namespace ranvier::detail

namespace ranvier {

void sgd(const Tensor& learning_rate, TensorList parameters, TensorList gradients, TensorList velocities,
         const Sgd& options) {
  const std::size_t count = parameters.size();
  detail::require(gradients.size() == count, "sgd: {} parameters expect as many gradients, but there are {}", count,
                  gradients.size());
  detail::require(velocities.empty() || velocities.size() == count,
                  "sgd: {} parameters expect as many velocities, but there are {}", count, velocities.size());
  std::vector<Tensor> inputs;
  inputs.reserve(1 + 3 * count);
  inputs.push_back(learning_rate);
  for (const TensorList& list : {parameters, gradients, velocities})
    inputs.insert(inputs.end(), list.begin(), list.end());
  inputs.resize(1 + 3 * count);
  call(options, inputs);
}

}  // namespace ranvier

// local_response_norm and its gradient.
#include <algorithm>
#include <cmath>
#include <limits>
#include <ranvier/ops/norm.hpp>

#include "ops/norm.hpp"

namespace ranvier::detail {
namespace {

void check_local_response(const LocalResponseNorm& options, const TensorSpec& input) {
  checked_channels(input);
  require(options.size >= 1, "size is {}, but must be at least 1", options.size);
  require(options.alpha >= 0 && std::isfinite(options.alpha), "alpha must be finite and at least 0, but is {}",
          options.alpha);
  require(options.beta >= 0 && std::isfinite(options.beta), "beta must be finite and at least 0, but is {}",
          options.beta);
  require(options.k >= std::numeric_limits<float>::min() && options.k <= std::numeric_limits<float>::max(),
          "k must be positive and in the range of f32, but is {}", options.k);
  require(!options.within_channel || input.rank() > 2, "within_channel needs a spatial axis, but input has shape {}",
          input.shape);
}

void infer_local_response(const LocalResponseNorm& options, Specs inputs, SpecList& outputs) {
  check_local_response(options, inputs[0]);
  outputs.push_back(spec_like(inputs[0]));
}

void infer_local_response_backward(const LocalResponseNormBackward& options, Specs inputs, SpecList& outputs) {
  check_local_response(options.forward, inputs[1]);
  require_like_input("grad_output", inputs[0], inputs[1]);
  outputs.push_back(spec_like(inputs[1]));
}

/// The elements in a window, counting those beyond an edge.
double response_window_size(const LocalResponseNorm& options, const Dims& shape) {
  return std::pow(static_cast<double>(options.size), options.within_channel ? shape.size() - 2 : 1);
}

/// Calls `visit(offset)` for each element of `x` that is in the window of the one at `index`.
template <class Visit>
void for_each_neighbour(const LocalResponseNorm& options, const Array& x, const Dims& index, const Visit& visit) {
  Dims first = index;
  Dims extent = Dims::filled(index.size(), 1);
  for (int axis = options.within_channel ? 2 : 1; axis < (options.within_channel ? index.size() : 2); ++axis) {
    first[axis] = std::max<Index>(index[axis] - options.size / 2, 0);
    extent[axis] = std::min(index[axis] + (options.size - 1) / 2 + 1, x.shape[axis]) - first[axis];
  }
  const Index origin = offset_of(first, x.strides);
  for_each_index(extent, [&](const Dims& step) { visit(origin + offset_of(step, x.strides)); });
}

/// What is raised to the power of beta.
double response_base(const LocalResponseNorm& options, const Array& x, const Dims& index) {
  double squares = 0;
  for_each_neighbour(options, x, index, [&](Index i) { squares += x[i] * x[i]; });
  return options.k + options.alpha * squares / response_window_size(options, x.shape);
}

void local_response_reference(const LocalResponseNorm& options, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  for_each_index(x.shape, [&](const Dims& index) {
    outputs[0].at(index) = x.at(index) * std::pow(response_base(options, x, index), -options.beta);
  });
}

template <Evaluate what>
void local_response_backward_reference(const LocalResponseNormBackward& backward, Arrays inputs, Arrays outputs) {
  const LocalResponseNorm& options = backward.forward;
  const Array& dy = inputs[0];
  const Array& x = inputs[1];
  Array& dx = outputs[0];
  const auto term = [](double value) { return what == Evaluate::magnitudes ? std::abs(value) : value; };
  const double slope = -2 * options.alpha * options.beta / response_window_size(options, x.shape);
  for_each_index(x.shape, [&](const Dims& index) {
    const double base = response_base(options, x, index);
    const double direct = dy.at(index) * std::pow(base, -options.beta);
    const double through_base = slope * direct * x.at(index) / base;
    dx.at(index) += term(direct);
    for_each_neighbour(options, x, index, [&](Index i) { dx[i] += term(through_base * x[i]); });
  });
}

std::vector<Tensor> local_response_gradient(const LocalResponseNorm& options, const GradientContext& context) {
  return {local_response_norm_backward(context.grad_outputs[0], context.inputs[0], options)};
}

double local_response_flops(const LocalResponseNorm& options, Specs inputs, Specs /*outputs*/) {
  return (2 * response_window_size(options, inputs[0].shape) + 4) * static_cast<double>(element_count(inputs[0].shape));
}

std::vector<Option> local_response_options() {
  return {{"size", &LocalResponseNorm::size, "The window's length along each of its axes."},
          {"alpha", &LocalResponseNorm::alpha, "The weight of the mean square."},
          {"beta", &LocalResponseNorm::beta, "The exponent."},
          {"k", &LocalResponseNorm::k, "Added to the weighted mean square. It must be positive."},
          {"within_channel", &LocalResponseNorm::within_channel,
           "Whether the window spans the spatial axes instead of the channels."}};
}

using MakeResponseSample = Sample (*)(const LocalResponseNorm& options, const Dims& input);

Sample local_response_sample(const LocalResponseNorm& options, const Dims& input) {
  return {options, {{input, DType::f32, -3, 3}}};
}

Sample local_response_backward_sample(const LocalResponseNorm& options, const Dims& input) {
  return {LocalResponseNormBackward{options}, {{input}, {input, DType::f32, -3, 3}}};
}

template <MakeResponseSample make>
std::vector<Sample> local_response_samples() {
  return {make({}, {2, 19, 5, 7}),
          make({.size = 2, .alpha = 1}, {1, 90, 13, 13}),  // Several tiles.
          make({.size = 4, .alpha = 0.5, .beta = 0.6, .k = 2}, {3, 7}),
          make({.size = 1000, .alpha = 200}, {2, 5, 3}),
          make({.size = 3, .alpha = 2, .within_channel = true}, {2, 18, 6, 7}),
          make({.size = 2, .alpha = 1, .beta = 1.5, .k = 0.1, .within_channel = true}, {1, 2, 3, 4, 5}),
          make({.alpha = 1, .beta = 0.6}, {2, 6, 1100}),  // Rows of several columns.
          make({.size = 4, .alpha = 1, .within_channel = true}, {1, 33, 6, 37}),
          make({.size = 1, .alpha = 1}, {2, 3, 4}),
          make({}, {0, 3, 4})};
}

template <MakeResponseSample make>
Sample random_local_response_sample(Random& random) {
  const LocalResponseNorm options{random.integer(1, 6), random.pick({1e-4, 0.3, 2.0}),
                                  random.pick({0.75, 0.75, 0.5, 1.2}), random.pick({0.5, 1.0, 2.0}),
                                  random.chance(0.4)};
  return make(options, random_channel_shape(random, random.integer(1, 20), options.within_channel ? 2 : 1));
}

}  // namespace

OpRecord local_response_norm_record() {
  return make_record(Definition<LocalResponseNorm>{
      .doc = "y = x / (k + alpha · mean of x² over a window)^beta. The window spans `size` channels or, if "
             "`within_channel`, `size` pixels along each spatial axis. It starts size / 2 before the element, and what "
             "lies beyond an edge counts as zeros. Denormal values may become 0.",
      .inputs = {{"input", "[N,C,...]."}},
      .outputs = {{"output", "In the input's shape and layout."}},
      .options = local_response_options(),
      .infer = infer_local_response,
      .reference = local_response_reference,
      .gradient = local_response_gradient,
      .flops = local_response_flops,
      .samples = local_response_samples<local_response_sample>,
      .random_sample = random_local_response_sample<local_response_sample>});
}

OpRecord local_response_norm_backward_record() {
  return make_record(Definition<LocalResponseNormBackward>{
      .doc = "The gradient of local_response_norm with respect to its input.",
      .inputs = {{"grad_output", "The gradient of the norm's output."}, {"input", "The input of the norm."}},
      .outputs = {{"grad_input", "In the input's shape and layout."}},
      .options = local_response_options(),
      .infer = infer_local_response_backward,
      .reference = local_response_backward_reference<Evaluate::values>,
      .magnitude = local_response_backward_reference<Evaluate::magnitudes>,
      .flops = [](const LocalResponseNormBackward& options, Specs inputs,
                  Specs outputs) { return 2 * local_response_flops(options.forward, inputs, outputs); },
      .samples = local_response_samples<local_response_backward_sample>,
      .random_sample = random_local_response_sample<local_response_backward_sample>});
}

}  // namespace ranvier::detail

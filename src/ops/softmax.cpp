// softmax, log_softmax and their gradients.
#include <algorithm>
#include <cmath>
#include <limits>
#include <ranvier/ops/softmax.hpp>
#include <type_traits>

#include "ops/norm.hpp"

namespace ranvier::detail {
namespace {

template <class Options>
void infer_softmax(const Options& options, Specs inputs, SpecList& outputs) {
  require_floating("input", inputs[0]);
  checked_axis(options.axis, inputs[0].rank());
  outputs.push_back(spec_like(inputs[0]));
}

template <class Backward>
void infer_softmax_backward(const Backward& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& output = inputs[1];
  require_floating("output", output);
  checked_axis(options.forward.axis, output.rank());
  require_same_dtype("grad_output", inputs[0], "output", output);
  require_shape("grad_output", inputs[0], output.shape);
  outputs.push_back(spec_like(output));
}

/// Calls `visit(offsets)` with the elements of each row along an axis.
template <class Visit>
void for_each_softmax_row(const Array& array, Index given_axis, const Visit& visit) {
  const int axis = checked_axis(given_axis, array.shape.size());
  Dims rows = array.shape;
  rows[axis] = 1;
  std::vector<Index> offsets(array.shape[axis]);
  for_each_index(rows, [&](const Dims& index) {
    const Index first = offset_of(index, array.strides);
    for (Index i = 0; i < array.shape[axis]; ++i) offsets[i] = first + i * array.strides[axis];
    visit(offsets);
  });
}

template <Evaluate what, class Options>
void softmax_reference(const Options& options, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  for_each_softmax_row(x, options.axis, [&](const std::vector<Index>& row) {
    double largest = -std::numeric_limits<double>::infinity();
    double sum = 0;
    for (const Index i : row) largest = std::max(largest, x[i]);
    for (const Index i : row) sum += std::exp(x[i] - largest);
    for (const Index i : row) {
      const double below = x[i] - largest;
      double& y = outputs[0][i];
      if constexpr (std::is_same_v<Options, LogSoftmax>) {
        // The sum is rounded at the size of its largest term, which is 1.
        y = below - std::log(sum) - (what == Evaluate::magnitudes ? 1 : 0);
      } else {
        // Rounding the difference, by half an ulp, changes the exponential in proportion to it.
        y = std::exp(below) / sum;
        if (what == Evaluate::magnitudes && y > 0) y *= 1 - below / 16;
      }
    }
  });
}

template <Evaluate what, class Backward>
void softmax_backward_reference(const Backward& options, Arrays inputs, Arrays outputs) {
  constexpr bool logarithmic = std::is_same_v<Backward, LogSoftmaxBackward>;
  const Array& dy = inputs[0];
  const Array& y = inputs[1];
  const auto term = [](double value) { return what == Evaluate::magnitudes ? std::abs(value) : value; };
  for_each_softmax_row(y, options.forward.axis, [&](const std::vector<Index>& row) {
    double sum = 0;
    for (const Index i : row) sum += term(logarithmic ? dy[i] : dy[i] * y[i]);
    for (const Index i : row) {
      outputs[0][i] = logarithmic ? term(dy[i]) + term(-std::exp(y[i]) * sum) : y[i] * (term(dy[i]) + term(-sum));
    }
  });
}

template <class Backward>
std::vector<Tensor> softmax_gradient(const decltype(Backward::forward)& options, const GradientContext& context) {
  return call(Backward{options}, {context.grad_outputs[0], context.outputs[0]});
}

template <class Options>
std::vector<Option> softmax_options() {
  return {{"axis", &Options::axis, "The axis to normalise along; a negative one counts from the end."}};
}

template <class Options>
Sample softmax_sample(Index axis, const Dims& shape, double spread) {
  if constexpr (std::is_same_v<Options, SoftmaxBackward>) {
    return {Options{{axis}}, {{shape}, {shape, DType::f32, 0, 1 / spread}}};
  } else if constexpr (std::is_same_v<Options, LogSoftmaxBackward>) {
    return {Options{{axis}}, {{shape}, {shape, DType::f32, -spread, 0}}};
  } else {
    return {Options{axis}, {{shape, DType::f32, -spread, spread}}};
  }
}

template <class Options>
std::vector<Sample> softmax_samples() {
  const auto make = softmax_sample<Options>;
  return {make(-1, {2, 9, 128}, 3), make(-1, {3, 300}, 20), make(0, {2500}, 5),       make(1, {1, 21, 9, 11}, 200),
          make(0, {270, 33}, 2),    make(-1, {150, 3}, 1),  make(-2, {2, 37, 3}, 10), make(-1, {4, 1}, 1),
          make(-1, {5, 597}, 30),   make(-1, {0, 8}, 1),    make(-1, {3, 0}, 1)};
}

template <class Options>
Sample random_softmax_sample(Random& random) {
  const Index rank = random.integer(1, 5);
  const Index long_axis = random.integer(0, rank - 1);
  Dims shape;
  for (Index axis = 0; axis < rank; ++axis) shape.push_back(random.integer(1, axis == long_axis ? 100 : 4));
  const Index axis = random.integer(-rank, rank - 1);
  return softmax_sample<Options>(axis, shape, random.pick({1.0, 8.0, 60.0}));
}

template <class Backward>
OpRecord softmax_forward_record(std::string_view doc) {
  using Options = decltype(Backward::forward);
  return make_record(
      Definition<Options>{.doc = doc,
                          .inputs = {{"input", "Of any shape that has the axis."}},
                          .outputs = {{"output", "In the input's shape and layout. It may be the input."}},
                          .options = softmax_options<Options>(),
                          .traits = {.in_place_inputs = 1},
                          .infer = infer_softmax<Options>,
                          .reference = softmax_reference<Evaluate::values, Options>,
                          .magnitude = softmax_reference<Evaluate::magnitudes, Options>,
                          .gradient = softmax_gradient<Backward>,
                          .flops = flops_per_element<5, Options>,
                          .samples = softmax_samples<Options>,
                          .random_sample = random_softmax_sample<Options>});
}

template <class Backward>
OpRecord softmax_gradient_record(std::string_view doc) {
  return make_record(Definition<Backward>{
      .doc = doc,
      .inputs = {{"grad_output", "The gradient of the forward op's output."}, {"output", "That output, y."}},
      .outputs = {{"grad_input", "In the output's shape and layout. It may be either input."}},
      .options = softmax_options<decltype(Backward::forward)>(),
      .traits = {.in_place_inputs = 3},
      .infer = infer_softmax_backward<Backward>,
      .reference = softmax_backward_reference<Evaluate::values, Backward>,
      .magnitude = softmax_backward_reference<Evaluate::magnitudes, Backward>,
      .flops = flops_per_element<4, Backward>,
      .samples = softmax_samples<Backward>,
      .random_sample = random_softmax_sample<Backward>});
}

}  // namespace

OpRecord softmax_record() {
  return softmax_forward_record<SoftmaxBackward>(
      "y = exp(x) / Σ exp(x) along `axis`, without overflow. An input of −∞ gives 0, and so may any result below "
      "2⁻¹²⁶. "
      "A row that holds a NaN or +∞, or nothing but −∞, gives NaN throughout.");
}

OpRecord softmax_backward_record() {
  return softmax_gradient_record<SoftmaxBackward>("The gradient of softmax: dx = y · (dy − Σ dy · y).");
}

OpRecord log_softmax_record() {
  return softmax_forward_record<LogSoftmaxBackward>(
      "y = x − log Σ exp(x) along `axis`, which is NaN where softmax is.");
}

OpRecord log_softmax_backward_record() {
  return softmax_gradient_record<LogSoftmaxBackward>("The gradient of log_softmax: dx = dy − exp(y) · Σ dy.");
}

}  // namespace ranvier::detail

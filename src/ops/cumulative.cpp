// Running sums and products.
#include <functional>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/reduce.hpp>
#include <vector>

#include "base/element.hpp"
#include "ops/definition.hpp"

namespace ranvier::detail {
namespace {

template <class Options>
void infer_cumulative(const Options& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  checked_axis(options.axis, input.rank());
  outputs.push_back(spec_like(input, is_floating(input.dtype) ? input.dtype : DType::i64, input.shape));
}

template <class Options, class Combine, int Identity>
void cumulative_reference(const Options& options, Arrays inputs, Arrays outputs) {
  const Array& input = inputs[0];
  const int axis = checked_axis(options.axis, input.shape.size());
  const Index length = input.shape[axis];
  Dims lines = input.shape;
  lines[axis] = 1;
  for_each_index(lines, [&](Dims index) {
    double total = Identity;
    for (Index i = 0; i < length; ++i) {
      index[axis] = options.reverse ? length - 1 - i : i;
      const double before = total;
      total = Combine()(total, input.at(index));
      outputs[0].at(index) = options.exclusive ? before : total;
    }
  });
}

std::vector<Tensor> cumulative_sum_gradient(const CumulativeSum& options, const GradientContext& context) {
  return {cumulative_sum(context.grad_outputs[0], {options.axis, options.exclusive, !options.reverse})};
}

std::vector<Sample> cumulative_sum_samples() {
  return {
      {CumulativeSum{}, {{Dims{3, 0}}}},
      {CumulativeSum{.exclusive = true}, {{Dims{5, 1}}}},
      {CumulativeSum{}, {{Dims{3, 77}}}},
      {CumulativeSum{.exclusive = true, .reverse = true}, {{Dims{3, 77}}}},
      {CumulativeSum{}, {{Dims{70, 3}}}},
      {CumulativeSum{.axis = 0}, {{Dims{11, 300}}}},
      {CumulativeSum{.axis = 1, .reverse = true}, {{Dims{2, 70, 19}}}},
      {CumulativeSum{}, {{Dims{4, 37}, DType::boolean, 0, 1}}},
      {CumulativeSum{.axis = 0, .exclusive = true}, {{Dims{9, 21}, DType::i32, -2e9, 2e9}}},
      {CumulativeSum{.reverse = true}, {{Dims{2, 50}, DType::i64, -1e12, 1e12}}},
  };
}

Dims random_lines(Random& random) {
  Dims shape;
  for (Index rank = random.integer(1, 4); rank > 0; --rank) shape.push_back(random.integer(1, 4));
  shape[static_cast<int>(random.integer(0, shape.size() - 1))] = random.integer(1, 90);
  return shape;
}

Sample random_cumulative_sum_sample(Random& random) {
  const Dims shape = random_lines(random);
  const CumulativeSum options{random.integer(-shape.size(), shape.size() - 1), random.chance(), random.chance()};
  if (random.chance(0.7)) return {options, {{shape}}};
  return {options, {{shape, random.pick({DType::u8, DType::i8, DType::i16, DType::i32, DType::i64}), 0, 100}}};
}

/// A factor's gradient is the sum of grad_output · y over the products that have it, divided by the factor. A line's
/// first 0 gets the same sum with a 1 in its place. After it that sum is 0, as the gradient is.
std::vector<Tensor> cumulative_product_gradient(const CumulativeProduct& options, const GradientContext& context) {
  const DType dtype = context.inputs[0].dtype();
  // A narrow product may have underflowed, though the gradient is in range.
  const bool narrow = bits_of(dtype) < 32;
  const auto widened = [&](const Tensor& tensor) { return narrow ? cast(tensor, DType::f32) : tensor; };
  const Tensor x = widened(context.inputs[0]);
  const Tensor grad_output = widened(context.grad_outputs[0]);
  const auto constant = [&](double value, DType type) {
    return Tensor::full({}, value, type, Layout::contiguous, x.engine());
  };
  const auto summed = [&](const Tensor& products) {
    return cumulative_sum(grad_output * products, {options.axis, options.exclusive, !options.reverse});
  };

  const Tensor one = constant(1, x.dtype());
  const Tensor is_zero = equal(x, constant(0, x.dtype()));
  const Tensor zeros_before = cumulative_sum(is_zero, {options.axis, true, options.reverse});
  const Tensor is_first_zero = logical_and(is_zero, equal(zeros_before, constant(0, DType::i64)));
  const Tensor at_zero = summed(cumulative_product(where(is_first_zero, one, x), options));
  const Tensor elsewhere = summed(narrow ? cumulative_product(x, options) : context.outputs[0]);
  const Tensor gradient = where(is_first_zero, at_zero, elsewhere / where(is_zero, one, x));
  return {narrow ? cast(gradient, dtype) : gradient};
}

/// Factors near 1 or -1 keep a long product in range, so that an error at its end still shows.
std::vector<Sample> cumulative_product_samples() {
  return {
      {CumulativeProduct{}, {{Dims{3, 77}, DType::f32, 0.9, 1.1}}},
      {CumulativeProduct{}, {{Dims{3, 0}}}},
      {CumulativeProduct{.exclusive = true}, {{Dims{5, 1}}}},
      {CumulativeProduct{.exclusive = true, .reverse = true}, {{Dims{3, 77}, DType::f32, -1.1, -0.9}}},
      {CumulativeProduct{}, {{Dims{70, 3}, DType::f32, -2, 2}}},
      {CumulativeProduct{}, {{Dims{2, 19}, DType::f32, 0, 0}}},
      {CumulativeProduct{.exclusive = true, .reverse = true}, {{Dims{2, 19}, DType::f32, 0, 0}}},
      {CumulativeProduct{.axis = 0}, {{Dims{11, 300}, DType::f32, -2, 2}}},
      {CumulativeProduct{.axis = 1, .reverse = true}, {{Dims{2, 70, 19}, DType::f32, 0.9, 1.1}}},
      {CumulativeProduct{}, {{Dims{40, 5}, DType::boolean, 0, 1}}},
      {CumulativeProduct{.axis = 0, .exclusive = true}, {{Dims{9, 21}, DType::i32, -50, 50}}},
      {CumulativeProduct{.reverse = true}, {{Dims{2, 30}, DType::i64, -3, -1}}},
  };
}

Sample random_cumulative_product_sample(Random& random) {
  const Dims shape = random_lines(random);
  const CumulativeProduct options{random.integer(-shape.size(), shape.size() - 1), random.chance(), random.chance()};
  if (random.chance(0.4)) return {options, {{shape, DType::f32, 0.9, 1.1}}};
  if (random.chance()) return {options, {{shape, DType::f32, -1.1, -0.9}}};
  return {options, {{shape, random.pick({DType::i8, DType::i16, DType::i32, DType::i64}), -1, 1}}};
}

}  // namespace

OpRecord cumulative_sum_record() {
  return make_record(Definition<CumulativeSum>{
      .doc = "y[i] = Σ x[j] over j ≤ i along an axis. Floats are summed in f64.",
      .inputs = {{"input", "Any type, and any shape with an axis."}},
      .outputs = {{"output", "In the input's shape and layout. Integers and booleans give i64, which wraps around."}},
      .options = {{"axis", &CumulativeSum::axis, "The axis to sum along."},
                  {"exclusive", &CumulativeSum::exclusive, "Whether x[i] itself is left out."},
                  {"reverse", &CumulativeSum::reverse, "Whether the sum is over j ≥ i instead."}},
      .traits = {.multilinear = true},
      .infer = infer_cumulative<CumulativeSum>,
      .reference = cumulative_reference<CumulativeSum, std::plus<>, 0>,
      .gradient = cumulative_sum_gradient,
      .samples = cumulative_sum_samples,
      .random_sample = random_cumulative_sum_sample});
}

OpRecord cumulative_product_record() {
  return make_record(Definition<CumulativeProduct>{
      .doc = "y[i] = Π x[j] over j ≤ i along an axis, as PyTorch's `torch.cumprod(input, axis)`. Floats are multiplied "
             "with the range of f64; once a product has left that, the later ones depend on the engine.",
      .inputs = {{"input", "Any type, and any shape with an axis."}},
      .outputs = {{"output", "In the input's shape and layout. Integers and booleans give i64, which wraps around."}},
      .options = {{"axis", &CumulativeProduct::axis, "The axis to multiply along."},
                  {"exclusive", &CumulativeProduct::exclusive, "Whether x[i] itself is left out."},
                  {"reverse", &CumulativeProduct::reverse, "Whether the product is over j ≥ i instead."}},
      .infer = infer_cumulative<CumulativeProduct>,
      .reference = cumulative_reference<CumulativeProduct, std::multiplies<>, 1>,
      .gradient = cumulative_product_gradient,
      .samples = cumulative_product_samples,
      .random_sample = random_cumulative_product_sample});
}

}  // namespace ranvier::detail

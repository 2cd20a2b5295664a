#include <ranvier/ops/reduce.hpp>
#include <vector>

#include "base/element.hpp"
#include "ops/definition.hpp"

namespace ranvier::detail {
namespace {

void infer_cumulative_sum(const CumulativeSum& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  checked_axis(options.axis, input.rank());
  outputs.push_back(spec_like(input, is_floating(input.dtype) ? input.dtype : DType::i64, input.shape));
}

void cumulative_sum_reference(const CumulativeSum& options, Arrays inputs, Arrays outputs) {
  const Array& input = inputs[0];
  const int axis = checked_axis(options.axis, input.shape.size());
  const Index length = input.shape[axis];
  Dims lines = input.shape;
  lines[axis] = 1;
  for_each_index(lines, [&](Dims index) {
    double total = 0;
    for (Index i = 0; i < length; ++i) {
      index[axis] = options.reverse ? length - 1 - i : i;
      const double before = total;
      total += input.at(index);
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

Sample random_cumulative_sum_sample(Random& random) {
  Dims shape;
  for (Index rank = random.integer(1, 4); rank > 0; --rank) shape.push_back(random.integer(1, 4));
  shape[static_cast<int>(random.integer(0, shape.size() - 1))] = random.integer(1, 90);
  const CumulativeSum options{random.integer(-shape.size(), shape.size() - 1), random.chance(), random.chance()};
  if (random.chance(0.7)) return {options, {{shape}}};
  return {options, {{shape, random.pick({DType::u8, DType::i8, DType::i16, DType::i32, DType::i64}), 0, 100}}};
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
      .infer = infer_cumulative_sum,
      .reference = cumulative_sum_reference,
      .gradient = cumulative_sum_gradient,
      .samples = cumulative_sum_samples,
      .random_sample = random_cumulative_sum_sample});
}

}  // namespace ranvier::detail

// The dense layer, which runs on the plans of matmul.
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/reduce.hpp>
#include <vector>

#include "core/view.hpp"
#include "ops/definition.hpp"
#include "ops/mixed_types.hpp"
#include "ops/open_sizes.hpp"

namespace ranvier::detail {
namespace {

void infer_linear(const Linear& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  const TensorSpec& weight = inputs[1];
  const DType dtype = product_dtype("input", input, "weight", weight, inputs[2], options.output_dtype);
  require(input.rank() >= 1, "input {} must have at least one dimension", input.shape);
  require(weight.rank() == 2, "weight {} must have two dimensions, [out,in]", weight.shape);
  require(may_equal(input.shape.back(), weight.shape[1]), "weight {} expects {} input features, but input {} has {}",
          weight.shape, weight.shape[1], input.shape, input.shape.back());
  require_shape("bias", inputs[2], weight.shape[0]);
  Dims shape = input.shape;
  shape[shape.size() - 1] = weight.shape[0];
  outputs.push_back(spec_in(Layout::contiguous, dtype, shape));
}

void linear_reference(const Linear& /*options*/, Arrays inputs, Arrays outputs) {
  const Array& weight = inputs[1];
  const Index n = weight.shape[0];
  const Index k = weight.shape[1];
  for (Index i = 0; i < outputs[0].size(); ++i) {
    const Index row = i / n;
    const Index column = i % n;
    double total = inputs[2].defined() ? inputs[2][column] : 0;
    for (Index p = 0; p < k; ++p) total += inputs[0][row * k + p] * weight[column * k + p];
    outputs[0][i] = total;
  }
}

std::vector<Tensor> linear_gradient(const Linear& /*options*/, const GradientContext& context) {
  const Tensor& x = context.inputs[0];
  const Tensor& weight = context.inputs[1];
  const Tensor& dy = context.grad_outputs[0];
  std::vector<Tensor> gradients(3);
  if (context.wanted[0]) gradients[0] = matmul(dy, weight, {}, {x.dtype()});
  if (context.wanted[1]) {
    const Index rows = open_count(without_axis(x.shape(), x.rank() - 1));
    gradients[1] =
        matmul(dy.reshape({rows, dy.size(-1)}).transpose(), x.reshape({rows, x.size(-1)}), {}, {weight.dtype()});
  }
  if (context.wanted[2]) gradients[2] = sum_to(dy, dy.size(-1), context.inputs[2].dtype());
  return gradients;
}

double linear_flops(const Linear& /*options*/, Specs inputs, Specs outputs) {
  return 2 * static_cast<double>(element_count(outputs[0].shape)) * static_cast<double>(inputs[1].shape[1]);
}

Sample linear_sample(const Dims& input, Index features, bool bias) {
  return {Linear{}, {{input}, {Dims{features, input.back()}}, bias ? SampleInput{features} : absent_input}};
}

std::vector<Sample> linear_samples() {
  return {linear_sample({13, 27}, 70, true), linear_sample({2, 3, 5, 20}, 33, true),
          linear_sample({37}, 19, true),     linear_sample({1, 300}, 50, false),
          linear_sample({60, 40}, 1, true),  linear_sample({7, 1700}, 16, false),
          linear_sample({5, 0}, 3, true),    linear_sample({0, 4}, 3, false)};
}

Sample random_linear_sample(Random& random) {
  Dims input;
  for (Index axes = random.integer(0, 2); axes > 0; --axes) input.push_back(random.integer(1, 6));
  input.push_back(random.integer(1, 60));
  const Index features = random.integer(1, random.pick({4, 80}));
  return linear_sample(input, features, random.chance(0.7));
}

}  // namespace

OpRecord linear_record() {
  return make_record<Linear>({
      .doc = "A dense layer: y = x·weightᵀ + bias. Each operand is f32, bf16 or f16, whatever the others are, or all "
             "are f64.",
      .inputs = {{"input", "[...,in]."}, {"weight", "[out,in]."}, {.name = "bias", .doc = "[out].", .optional = true}},
      .outputs = {{"output", "[...,out], contiguous."}},
      .options = {{"output_dtype", &Linear::output_dtype, "The result's type; by default that of the input."}},
      .traits = {.fusion = Fusion::takes_epilogue, .multilinear = true},
      .infer = infer_linear,
      .reference = linear_reference,
      .gradient = linear_gradient,
      .flops = linear_flops,
      .samples = linear_samples,
      .random_sample = random_linear_sample,
  });
}

}  // namespace ranvier::detail

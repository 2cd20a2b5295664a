#include "bench/workload.hpp"

#include <algorithm>
#include <ranvier/ranvier.hpp>

#include "base/format.hpp"
#include "bench/notation.hpp"

namespace ranvier::tools {
namespace {

using check::Operand;
using detail::Index;
using detail::require;

bool is_integer(DType dtype) { return dtype == DType::i8 || dtype == DType::u8 || dtype == DType::i32; }

/// oneDNN gives grouped weights a first axis for the groups, which we fold into the output channels.
std::string without_group_axis(std::string tag) {
  require(tag.find("ab") != std::string::npos, "the tag {} parts the groups from the output channels", tag);
  std::erase(tag, 'a');
  for (char& letter : tag) --letter;
  return tag;
}

TensorSpec spec_of(const Job& job, DType dtype, const Sizes& sizes, std::string tag) {
  const Dims shape(sizes);
  if (tag == "any") tag = is_convolution(job.driver) || job.driver == Driver::pool ? "axb" : "abx";
  // The channels and pixels of an inner product are one axis, however they are ordered.
  if (job.driver == Driver::inner_product && tag.starts_with('a')) tag = "ab";
  if (job.driver == Driver::inner_product && tag.ends_with('a')) tag = "ba";
  detail::checked_spec({dtype, shape});
  return {dtype, shape, detail::strides_in_order(shape, order_of(tag, shape.size()))};
}

/// A gradient has the type, shape and layout of the tensor that it belongs to.
TensorSpec spec_of(const Job& job, Role role) {
  const Geometry& geometry = job.geometry;
  const bool is_norm = job.driver == Driver::layer_norm;
  switch (role) {
    case Role::source:
    case Role::grad_source: return spec_of(job, job.types.source, geometry.source, job.tags.source);
    case Role::weights:
    case Role::grad_weights: {
      if (is_norm) return {job.types.source, geometry.source.back()};
      const std::string& tag = job.tags.weights;
      const bool names_groups = geometry.groups > 1 && tag.size() == geometry.weights.size() + 1;
      return spec_of(job, job.types.weights, geometry.weights, names_groups ? without_group_axis(tag) : tag);
    }
    case Role::bias:
    case Role::grad_bias:
      return {is_integer(job.types.source) ? DType::f32 : job.types.source,
              is_convolution(job.driver) ? geometry.destination[1] : geometry.destination.back()};
    case Role::mean:
    case Role::inverse_deviation: {
      Dims shape(geometry.source);
      shape[shape.size() - 1] = 1;
      return {DType::f32, shape};
    }
    default: {
      const bool follows_source = job.tags.destination == "any" && !is_convolution(job.driver) &&
                                  job.driver != Driver::matmul && job.driver != Driver::inner_product;
      return spec_of(job, job.types.destination, geometry.destination,
                     follows_source ? job.tags.source : job.tags.destination);
    }
  }
}

TensorSpec spec_of(const Job& job, Binding binding) {
  TensorSpec spec = spec_of(job, binding.role);
  if (binding.transposed) {
    std::swap(spec.shape[0], spec.shape[1]);
    std::swap(spec.strides[0], spec.strides[1]);
  }
  return spec;
}

Operand operand_of(const Job& job, Binding binding) {
  Operand operand{.spec = spec_of(job, binding)};
  if (binding.role == Role::weights && job.driver == Driver::layer_norm && !job.scale) return {};
  if (binding.role == Role::bias && !job.has_bias()) return {};
  operand.constant = (binding.role == Role::weights || binding.role == Role::bias) && has_constant_weights(job);
  if (binding.role == Role::inverse_deviation) {
    operand.low = 0.5;
    operand.high = 2;
  } else if (is_integer(operand.spec.dtype)) {
    // oneDNN's 8-bit sums can saturate, so timed runs, which are compared with it, keep a bit in hand.
    const double values = job.check ? 256 : 128;
    operand.low = operand.spec.dtype == DType::u8 ? 0 : -values / 2;
    operand.high = operand.low + values - 1;
  }
  return operand;
}

Op elementwise_op(Algorithm algorithm, double alpha, double beta) {
  switch (algorithm) {
    case Algorithm::relu: require(alpha == 0, "relu with a slope of {} is not supported", alpha); return Relu{};
    case Algorithm::linear: return Scale{.scale = alpha, .bias = beta};
    case Algorithm::multiply: return Multiply{};
    default: return Add{};
  }
}

check::EpilogueOp epilogue_op(const PostOp& post_op, const TensorSpec& destination) {
  check::EpilogueOp step{elementwise_op(post_op.algorithm, post_op.alpha, post_op.beta)};
  if (post_op.algorithm == Algorithm::sum) {
    step.operand = {.spec = destination, .is_output = true};
  } else if (post_op.algorithm == Algorithm::add || post_op.algorithm == Algorithm::multiply) {
    Dims shape = destination.shape;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if ((post_op.mask >> axis & 1) == 0) shape[axis] = 1;
    }
    step.operand.spec = detail::spec_like(destination, DType::f32, shape);
  }
  return step;
}

Step make_step(const Job& job, Op op, std::vector<Binding> inputs, std::vector<Binding> outputs) {
  check::Case call{.op = std::move(op)};
  for (const Binding input : inputs) call.inputs.push_back(operand_of(job, input));
  for (const Binding output : outputs) call.output_strides.push_back(spec_of(job, output).strides);
  const TensorSpec result = spec_of(job, outputs[0]);
  for (const PostOp& post_op : job.post_ops) call.epilogue.push_back(epilogue_op(post_op, result));
  const DType dtype = check::output_specs(call)[0].dtype;
  if (dtype != result.dtype) {
    detail::fail(ErrorCode::unsupported, "{} gives {} from these types, not {}", call.op.name(), dtype, result.dtype);
  }
  return {std::move(call), std::move(inputs), std::move(outputs)};
}

/// Fills in the options that convolution and pooling share, as a user would write them: the padding at the end is left
/// out wherever that makes no difference to the size of the result.
template <class Options>
Options with_window(const Window& window, Options options) {
  options.stride = Dims(window.stride);
  options.padding = Dims(window.padding);
  options.dilation = Dims(window.dilation);
  Dims padding_end(window.padding_end);
  for (int axis = 0; axis < padding_end.size(); ++axis) {
    ++options.dilation[axis];
    padding_end[axis] =
        std::clamp(options.padding[axis], padding_end[axis], padding_end[axis] + options.stride[axis] - 1);
  }
  if (padding_end != options.padding) options.padding_end = padding_end;
  return options;
}

Step bias_gradient(const Job& job) {
  Dims axes = 0;
  for (Index axis = 2; axis < std::ssize(job.geometry.destination); ++axis) axes.push_back(axis);
  return make_step(job, Sum{.axes = axes}, {{Role::grad_destination}}, {{Role::grad_bias}});
}

Conv conv_options(const Job& job) {
  return with_window(
      job.geometry.window,
      Conv{.groups = job.geometry.groups,
           .algorithm = job.algorithm == Algorithm::direct ? ConvAlgorithm::direct : ConvAlgorithm::automatic});
}

Step conv_step(const Job& job) {
  using enum Role;
  const Conv conv = conv_options(job);
  if (job.forward()) return make_step(job, conv, {{source}, {weights}, {bias}}, {{destination}});
  if (job.direction == Direction::backward_data) {
    return make_step(job, ConvBackwardData{conv}, {{grad_destination}, {weights}, {source}}, {{grad_source}});
  }
  return make_step(job, ConvBackwardWeight{conv}, {{grad_destination}, {source}, {weights}}, {{grad_weights}});
}

/// The gradients are calls of the convolution that goes from the destination to the source.
Step deconv_step(const Job& job) {
  using enum Role;
  const Conv conv = conv_options(job);
  if (job.direction == Direction::backward_data) {
    return make_step(job, conv, {{grad_destination}, {weights}}, {{grad_source}});
  }
  if (!job.forward()) {
    return make_step(job, ConvBackwardWeight{conv}, {{source}, {grad_destination}, {weights}}, {{grad_weights}});
  }
  // Where `with_window` has rounded the padding at the end up, `output_padding` gives the difference back.
  Dims output_padding = conv.padding_end.empty() ? conv.padding : conv.padding_end;
  for (int axis = 0; axis < output_padding.size(); ++axis) {
    output_padding[axis] -= job.geometry.window.padding_end[static_cast<std::size_t>(axis)];
  }
  const ConvTranspose transpose{.stride = conv.stride,
                                .padding = conv.padding,
                                .dilation = conv.dilation,
                                .groups = conv.groups,
                                .padding_end = conv.padding_end,
                                .algorithm = conv.algorithm,
                                .output_padding = output_padding};
  return make_step(job, transpose, {{source}, {weights}, {bias}}, {{destination}});
}

Step product_step(const Job& job) {
  using enum Role;
  if (job.forward()) {
    const Op op = is_integer(job.types.source) ? Op(QuantizedMatmul{job.types.destination}) : Op(Matmul{});
    return make_step(job, op, {{source}, {weights, job.driver == Driver::inner_product}, {bias}}, {{destination}});
  }
  if (job.direction == Direction::backward_data) {
    return make_step(job, Matmul{}, {{grad_destination}, {weights}}, {{grad_source}});
  }
  return make_step(job, Matmul{}, {{grad_destination, true}, {source}}, {{grad_weights}});
}

Step pool_step(const Job& job) {
  using enum Role;
  const Window& window = job.geometry.window;
  const MaxPool max = with_window(window, MaxPool{.kernel = Dims(window.kernel)});
  const AvgPool average = with_window(
      window,
      AvgPool{.kernel = Dims(window.kernel), .count_padding = job.algorithm == Algorithm::average_with_padding});
  const bool is_max = job.algorithm == Algorithm::max;
  if (job.forward()) return make_step(job, is_max ? Op(max) : Op(average), {{source}}, {{destination}});
  return make_step(job, is_max ? Op(MaxPoolBackward{max}) : Op(AvgPoolBackward{average}),
                   {{grad_destination}, {source}}, {{grad_source}});
}

Step layer_norm_step(const Job& job) {
  using enum Role;
  if (job.forward()) return make_step(job, LayerNorm{}, {{source}, {weights}, {bias}}, {{destination}});
  return make_step(job, LayerNormBackward{}, {{grad_destination}, {source}, {mean}, {inverse_deviation}, {weights}},
                   {{grad_source}, {grad_weights}, {grad_bias}});
}

Step elementwise_step(const Job& job) {
  using enum Role;
  const Op op = elementwise_op(job.algorithm, job.alpha, job.forward() ? job.beta : 0);
  if (job.driver == Driver::binary) return make_step(job, op, {{source}, {weights}}, {{destination}});
  if (job.forward()) return make_step(job, op, {{source}}, {{destination}});
  if (job.algorithm == Algorithm::linear) return make_step(job, op, {{grad_destination}}, {{grad_source}});
  return make_step(job, ReluBackward{}, {{grad_destination}, {source}}, {{grad_source}});
}

Step main_step(const Job& job) {
  switch (job.driver) {
    case Driver::conv: return conv_step(job);
    case Driver::deconv: return deconv_step(job);
    case Driver::matmul:
    case Driver::inner_product: return product_step(job);
    case Driver::pool: return pool_step(job);
    case Driver::layer_norm: return layer_norm_step(job);
    case Driver::elementwise:
    case Driver::binary: return elementwise_step(job);
    case Driver::op: break;
  }
  return {check::parse_case(job.text)};
}

}  // namespace

bool has_constant_weights(const Job& job) {
  if (job.direction != Direction::inference) return false;
  return is_convolution(job.driver) || job.driver == Driver::inner_product ||
         (job.driver == Driver::matmul && job.geometry.weights.size() == 2);
}

std::vector<Step> steps_of(const Job& job) {
  require(job.forward() || job.post_ops.empty(), "{} takes no post-ops", name_of(job.direction));
  std::vector<Step> steps{main_step(job)};
  const bool has_weight_gradient =
      job.direction == Direction::backward_weights || job.direction == Direction::backward_weights_and_bias;
  if (has_weight_gradient && job.has_bias()) steps.push_back(bias_gradient(job));
  return steps;
}

}  // namespace ranvier::tools

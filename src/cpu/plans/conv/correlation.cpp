#include "cpu/plans/conv/correlation.hpp"

namespace ranvier::detail::cpu {

Filter::Filter(const TensorSpec& spec, const ConvGeometry& geometry) {
  const Image image(spec);
  output_stride = image.strides[0];
  group_stride = output_stride * geometry.output_channels;
  input_stride = image.channel_stride;
  tap_strides = image.strides;
}

const Conv& conv_options_of(const Problem& problem) {
  if (is<ConvBackwardData>(problem.op)) return problem.options<ConvBackwardData>().forward;
  if (is<ConvBackwardWeight>(problem.op)) return problem.options<ConvBackwardWeight>().forward;
  return problem.options<Conv>();
}

std::optional<Correlation> Correlation::of(const Problem& problem) {
  const Conv& options = conv_options_of(problem);
  const bool forward = is<Conv>(problem.op);
  const ConvGeometry geometry = conv_geometry(options, problem.inputs[forward ? 0 : 2].shape, problem.inputs[1].shape);
  Correlation correlation{
      geometry, Image(problem.inputs[0]), Filter(problem.inputs[1], geometry), options.algorithm, {}};
  if (forward) {
    if (problem.inputs[2].defined()) correlation.bias_stride = problem.inputs[2].strides[0];
    return correlation;
  }

  Filter& filter = correlation.filter;
  for (int i = 1; i < pixel_axes; ++i) {
    ConvAxis& axis = correlation.geometry.axes[i];
    if (axis.stride != 1 || (axis.padded() && geometry.border != Border::zeros)) return std::nullopt;
    correlation.excess *= static_cast<double>(axis.input) / static_cast<double>(axis.output);
    std::swap(axis.input, axis.output);
    axis.padding = axis.span() - 1 - axis.padding;
    filter.first += (axis.kernel - 1) * filter.tap_strides[i];
    filter.tap_strides[i] = -filter.tap_strides[i];
  }
  correlation.geometry.border = Border::zeros;
  std::swap(correlation.geometry.input_channels, correlation.geometry.output_channels);
  std::swap(filter.input_stride, filter.output_stride);
  return correlation;
}

ContiguousBias::ContiguousBias(const Correlation& correlation, ScratchLayout& scratch)
    : stride_(correlation.bias_stride), channels_(correlation.geometry.groups * correlation.geometry.output_channels) {
  if (stride_ && channels_ == 1) stride_ = 1;
  if (stride_ && stride_ != 1) copy_ = scratch.add(channels_);
}

const float* ContiguousBias::get(const Arguments& arguments) const {
  if (!stride_) return nullptr;
  const float* bias = arguments.input(2);
  if (stride_ == 1) return bias;
  float* copy = copy_.in(arguments);
  for (Index channel = 0; channel < channels_; ++channel) copy[channel] = bias[channel * *stride_];
  return copy;
}

}  // namespace ranvier::detail::cpu

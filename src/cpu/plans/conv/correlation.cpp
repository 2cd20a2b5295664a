#include "cpu/plans/conv/correlation.hpp"

#include "cpu/kernels/narrow_tile.hpp"

namespace ranvier::detail::cpu {

Filter::Filter(const TensorSpec& spec, const ConvGeometry& geometry) : dtype(spec.dtype) {
  const Image image(spec);
  output_stride = image.strides[0];
  group_stride = output_stride * geometry.output_channels;
  input_stride = image.channel_stride;
  tap_strides = image.strides;
}

StagedBox Filter::staged(const PerAxis& kernel, Index inputs, Index outputs, Index tap_pitch, Index input_pitch) const {
  // Axes merge only if they are added in the weight's own order.
  const bool taps_inside = std::abs(input_stride) > std::abs(tap_strides[width_axis]) && input_pitch > tap_pitch;
  const PerAxis pitches = dense_strides(kernel, tap_pitch);
  StagedBox box;
  if (taps_inside) box.add_axis(inputs, input_stride, input_pitch);
  for (int axis = 1; axis < pixel_axes; ++axis) box.add_axis(kernel[axis], tap_strides[axis], pitches[axis]);
  if (!taps_inside) box.add_axis(inputs, input_stride, input_pitch);
  box.add_axis(outputs, output_stride, 1);
  return box;
}

Conv conv_options_of(const Problem& problem) {
  if (is<ConvTranspose>(problem.op))
    return conv_transposed_by(problem.options<ConvTranspose>(), problem.inputs[1].rank());
  if (is<ConvBackwardData>(problem.op)) return problem.options<ConvBackwardData>().forward;
  if (is<ConvBackwardWeight>(problem.op)) return problem.options<ConvBackwardWeight>().forward;
  return problem.options<Conv>();
}

ConvGeometry geometry_of(const Problem& problem) {
  const Specs inputs = problem.inputs;
  if (is<ConvBackwardWeight>(problem.op))
    return conv_geometry(conv_options_of(problem), inputs[1].shape, inputs[2].shape);
  return conv_geometry(conv_options_of(problem), (is<Conv>(problem.op) ? inputs[0] : problem.outputs[0]).shape,
                       inputs[1].shape);
}

std::optional<Correlation> Correlation::of(const Problem& problem) {
  const ConvGeometry geometry = geometry_of(problem);
  Correlation correlation{geometry, Image(problem.inputs[0]), Filter(problem.inputs[1], geometry),
                          conv_options_of(problem).algorithm};
  if (is<Conv>(problem.op)) return correlation;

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

ContiguousBias::ContiguousBias(const Problem& problem, const Machine& machine, ScratchLayout& scratch)
    : channels_(problem.outputs[0].shape[1]), isa_(machine.isa) {
  if (is<ConvBackwardData>(problem.op) || !problem.inputs[2].defined()) return;
  stride_ = channels_ == 1 ? 1 : problem.inputs[2].strides[0];
  dtype_ = problem.inputs[2].dtype;
  if (stride_ != 1 || dtype_ != DType::f32) copy_ = scratch.add(channels_);
}

const float* ContiguousBias::get(const Arguments& arguments) const {
  if (!stride_) return nullptr;
  if (stride_ == 1 && dtype_ == DType::f32) return arguments.input(2);
  float* copy = copy_.in(arguments);
  stage_rows(isa_, {{arguments.inputs[2], dtype_}, 0, *stride_}, copy, 0, 1, channels_);
  return copy;
}

}  // namespace ranvier::detail::cpu

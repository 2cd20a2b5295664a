#include "cpu/plans/conv/plane_results.hpp"

namespace ranvier::detail::cpu {
namespace {

int innermost_axis(const Dims& shape) {
  int axis = static_cast<int>(shape.size()) - 1;
  while (axis > 2 && shape[axis] == 1) --axis;
  return axis;
}

/// Whether a tensor of this shape and these strides steps evenly through the pixels of a plane.
bool steps_evenly(const Dims& shape, const Dims& strides) {
  const int inner = innermost_axis(shape);
  Index expected = strides[inner];
  for (int axis = inner; axis >= 2; expected *= shape[axis--]) {
    if (shape[axis] > 1 && strides[axis] != expected) return false;
  }
  return true;
}

}  // namespace

bool has_even_planes(const Image& image, const PerAxis& sizes, Index step) {
  const PerAxis dense = dense_strides(sizes, 1);
  return std::ranges::all_of(std::array{1, 2, 3},
                             [&](int axis) { return sizes[axis] == 1 || image.strides[axis] == dense[axis] * step; });
}

const char* PlaneResults::obstacle(const Problem& problem) {
  const TensorSpec& output = problem.outputs[0];
  if (!is_channels_first(output)) return "the output is not channels-first";
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const int inner = innermost_axis(output.shape);
  if ((output.shape[inner] > 1 && output.strides[inner] != 1) || !steps_evenly(output.shape, output.strides))
    return "the output's planes have gaps";
  for (const EpilogueStep& step : problem.epilogue) {
    if (step.operand < 0) continue;
    const TensorSpec& operand = problem.inputs[static_cast<std::size_t>(step.operand)];
    if (operand.defined() && element_count(operand.shape) != 1 &&
        !steps_evenly(output.shape, broadcast_strides(operand, output.shape)))
      return "the planes of an epilogue's operand have gaps";
  }
  return nullptr;
}

PlaneResults::PlaneResults(const Problem& problem, const Machine& machine, bool narrows)
    : image_(problem.outputs[0]),
      epilogue_(problem, machine, FusedEpilogue::Registers::any_addend_and_relu),
      staged_(epilogue_.needs_buffer(image_.dtype, narrows)),
      copies_(&transpose_kernels(machine.isa)),
      pixel_axis_(innermost_axis(problem.outputs[0].shape)) {}

PlaneTarget PlaneResults::target(const Arguments& arguments, Index image, Range channels, Range pixels,
                                 float* buffer) const {
  const Index first = offset(image, channels, pixels);
  const AnyFloats addend = epilogue_.addend(arguments, first);
  if (!staged_) return {image_.at(arguments.outputs[0], first), image_.channel_stride, addend, epilogue_.relu()};
  if (addend)
    copies_->copy_matrix({addend, image_.channel_stride, 1}, {buffer, pixels.size(), 1}, channels.size(),
                         pixels.size());
  return {buffer, pixels.size(), addend ? buffer : nullptr, epilogue_.relu()};
}

void PlaneResults::complete(const Arguments& arguments, const PlaneTarget& results, Index image, Range channels,
                            Range pixels) const {
  if (has_late_epilogue()) {
    ResultBlock block{
        results.data.as(), channels.size(), pixels.size(), results.plane_stride, Dims::filled(image_.rank, 0), 1,
        pixel_axis_};
    block.origin[0] = image;
    block.origin[1] = channels.begin;
    block.origin[pixel_axis_] = pixels.begin;
    epilogue_.rest().run(arguments, block);
  }
  if (!staged_) return;
  copies_->copy_matrix({results.data, results.plane_stride, 1},
                       {image_.at(arguments.outputs[0], offset(image, channels, pixels)), image_.channel_stride, 1},
                       channels.size(), pixels.size());
}

}  // namespace ranvier::detail::cpu

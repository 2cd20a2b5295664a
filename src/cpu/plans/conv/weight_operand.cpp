#include "cpu/plans/conv/weight_operand.hpp"

#include "cpu/plans/contraction.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

Index gapless_floats(const TensorSpec& spec) {
  Index next = 1;
  for (Index count = element_count(spec.shape); next < count;) {
    int axis = 0;
    while (axis < spec.rank() && (spec.shape[axis] == 1 || spec.strides[axis] != next)) ++axis;
    if (axis == spec.rank()) return 0;
    next *= spec.shape[axis];
  }
  return element_count(spec.shape);
}

}  // namespace

WeightOperand::WeightOperand(std::size_t input, const TensorSpec& spec, const ConvGeometry& geometry)
    : input_(input), geometry_(geometry), image_(spec), gapless_floats_(gapless_floats(spec)) {
  const ConvAxis& width = geometry.axes[width_axis];
  const bool can_join = width.kernel > 1 && width.dilation == 1 && channels() < few_channels;
  const bool pixels_touch = image_.strides[width_axis] == channels();
  // Runs that overlap would be widened again for each tap.
  staged_ = image_.channel_stride != 1 || std::ranges::any_of(geometry.axes, &ConvAxis::padded) ||
            (can_join && (image_.narrow() || (channels() < line_floats && !pixels_touch)));
  joins_taps_ = can_join && (staged_ ? width.stride <= width.kernel : pixels_touch);
  run_count_ = volume(run_taps());
}

Index WeightOperand::staged_pitch(Index some_channels) const {
  if (joins_taps_) return some_channels;
  // A tile reads down a column of pixels, which must not crowd a few sets of L1.
  return some_channels % (4 * line_floats) == 0 ? spread_pitch(some_channels) : image_.staged_pitch(some_channels);
}

Index WeightOperand::pixel_step(Index some_channels) const {
  return (staged_ ? staged_pitch(some_channels) : image_.strides[width_axis]) * geometry_.axes[width_axis].stride;
}

PerAxis WeightOperand::run_taps() const {
  PerAxis taps = sizes_of(geometry_, &ConvAxis::kernel);
  if (joins_taps_) taps[width_axis] = 1;
  return taps;
}

void WeightOperand::reserve(ScratchLayout& scratch, int workers, const PerAxis& largest, Index most_channels) {
  const Window& window = window_.emplace(geometry_, image_, largest, staged_pitch(most_channels), staged_);
  // The last run is read in whole vectors.
  if (staged_) buffer_ = add_worker_buffers(scratch, window.buffer_floats() + line_floats, workers);
}

Factor WeightOperand::read(const Arguments& arguments, const Box& box, Index group, Range some, const Index* offsets,
                           const TransposeKernels& copies, int worker) const {
  const void* const tensor = arguments.inputs[input_];
  float* const buffer = buffer_.in(arguments, worker);
  const Index first = group * channels();
  const AnyFloats end = staged_               ? buffer + window_->buffer_floats() + line_floats
                        : gapless_floats_ > 0 ? image_.at(tensor, gapless_floats_)
                                              : AnyFloats();
  return {.data = {window_->read(tensor, box, {first + some.begin, first + some.end}, buffer, copies),
                   staged_ ? DType::f32 : image_.dtype},
          .steps = window_->output_steps(),
          .runs = runs(some.size()),
          .offsets = offsets,
          .readable_end = end.as<char>()};
}

void WeightOperand::prefetch(const Arguments& arguments, Box box, Index group, Range some, PrefetchList& list) const {
  PerAxis strides = image_.strides;
  PerAxis sizes;
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const ConvAxis& along = geometry_.axes[axis];
    box[axis] = inputs_reached(along, box[axis], Border::zeros);
    sizes[axis] = box[axis].size();
    if (along.kernel > 1 || along.stride == 1 || along.padding > 0) continue;
    sizes[axis] = ceil_div(sizes[axis], along.stride);
    strides[axis] *= along.stride;
  }
  list.add(image_.at(arguments.inputs[input_], image_.offset(box, group * channels() + some.begin)), sizes, strides,
           some.size(), image_.channel_stride);
}

}  // namespace ranvier::detail::cpu

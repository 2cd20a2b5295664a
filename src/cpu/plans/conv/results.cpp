#include "cpu/plans/conv/results.hpp"

namespace ranvier::detail::cpu {

ConvResults::ConvResults(const Problem& problem, const Machine& machine, Kernel kernel, bool ramps)
    : image_(problem.outputs[0]),
      epilogue_(problem, machine,
                kernel == Kernel::only_sums ? FusedEpilogue::Registers::nothing
                : ramps                     ? FusedEpilogue::Registers::any_addend_and_ramp
                                            : FusedEpilogue::Registers::any_addend_and_relu),
      staged_(image_.channel_stride != 1 || epilogue_.needs_buffer(image_.dtype, kernel == Kernel::narrows)),
      copies_(&transpose_kernels(machine.isa)) {}

BoxTarget ConvResults::target(const Arguments& arguments, const float* bias, const Box& box, Range channels,
                              float* buffer, Index pitch) const {
  const Index offset = image_.offset(box, channels.begin);
  BoxTarget target{image_.at(arguments.outputs[0], offset), image_.strides,   bias ? bias + channels.begin : nullptr,
                   epilogue_.addend(arguments, offset),     epilogue_.relu(), epilogue_.ramp()};
  if (!staged_) return target;
  target.data = buffer;
  target.strides = dense_strides(sizes_of(box), pitch > 0 ? pitch : image_.staged_pitch(channels.size()));
  if (target.addend) {
    image_.staged(sizes_of(box), channels.size(), target.strides).copy_in(target.addend, buffer, *copies_);
    target.addend = buffer;
  }
  return target;
}

void ConvResults::complete(const Arguments& arguments, const BoxTarget& results, const Box& box, Range channels) const {
  const PerAxis sizes = sizes_of(box);
  if (has_late_epilogue()) {
    ResultBlock row{nullptr,
                    sizes[width_axis],
                    channels.size(),
                    results.strides[width_axis],
                    Dims::filled(image_.rank, 0),
                    image_.rank - 1,
                    1};
    row.origin[1] = channels.begin;
    for (PerAxis at{}; at[0] < sizes[0]; ++at[0]) {
      for (at[1] = 0; at[1] < sizes[1]; ++at[1]) {
        for (at[2] = 0; at[2] < sizes[2]; ++at[2]) {
          for (int axis = 0; axis < image_.rank; ++axis) {
            const int along = pixel_axis_of(axis, image_.rank);
            if (axis != 1) row.origin[axis] = box[along].begin + at[along];
          }
          row.values =
              results.data.as() + at[0] * results.strides[0] + at[1] * results.strides[1] + at[2] * results.strides[2];
          epilogue_.rest().run(arguments, row);
        }
      }
    }
  }
  const AnyFloats output = image_.at(arguments.outputs[0], image_.offset(box, channels.begin));
  if (results.data != output)
    image_.staged(sizes, channels.size(), results.strides).copy_out(results.data, output, *copies_);
}

}  // namespace ranvier::detail::cpu

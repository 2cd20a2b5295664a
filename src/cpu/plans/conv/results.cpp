#include "cpu/plans/conv/results.hpp"

namespace ranvier::detail::cpu {

FusedEpilogue::Registers ConvResults::registers(const Problem& problem, Kernel kernel) {
  using enum FusedEpilogue::Registers;
  if (kernel == Kernel::only_sums) return nothing;
  return Image(problem.outputs[0]).channel_stride == 1 ? addend_and_relu : relu;
}

Pixels ConvResults::target(const Arguments& arguments, const Box& box, Range channels, float* buffer) const {
  if (staged()) return {buffer, dense_strides(sizes_of(box), spread_pitch(channels.size()))};
  return {arguments.output() + image_.offset(box, channels.begin), image_.strides};
}

void ConvResults::complete(const Arguments& arguments, const Pixels& results, const Box& box, Range channels) const {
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
              results.data + at[0] * results.strides[0] + at[1] * results.strides[1] + at[2] * results.strides[2];
          epilogue_.rest().run(arguments, row);
        }
      }
    }
  }
  float* const output = arguments.output() + image_.offset(box, channels.begin);
  if (results.data != output)
    image_.staged(sizes, channels.size(), results.strides).copy_out(results.data, output, *copies_);
}

}  // namespace ranvier::detail::cpu

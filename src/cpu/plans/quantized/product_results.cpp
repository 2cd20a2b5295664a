#include "cpu/plans/quantized/product_results.hpp"

#include "cpu/plans/quantized/copy_along.hpp"

namespace ranvier::detail::cpu {

ProductResults::ProductResults(const Problem& problem, const Machine& machine, const ProductShape& shape,
                               const PerAxis& largest, ScratchLayout& scratch, int workers)
    : shape_(shape),
      isa_(machine.isa),
      element_bytes_(bytes_of(shape.result.dtype)),
      accumulate_(problem.accumulate),
      epilogue_(problem, problem.epilogue, machine),
      in_f32_(accumulate_ || !epilogue_.empty()),
      staged_(in_f32_ || shape.output.image.channel_stride != 1),
      strides_(staged_ ? dense_strides(largest, strip_columns) : shape.output.image.strides),
      buffer_(scratch.add(staged_ ? volume(largest) * strip_columns : 0, workers)),
      old_values_(scratch.add(accumulate_ ? volume(largest) * strip_columns : 0, workers)) {}

void* ProductResults::in_output(const Arguments& arguments, const Strip& strip) const {
  const Index offset =
      offset_of(strip.copy, shape_.output.copy_strides) + shape_.output.image.offset(strip.box, strip.columns.begin);
  return arguments.output<std::byte>() + offset * element_bytes_;
}

void ProductResults::complete(const Arguments& arguments, int worker, const Strip& strip) const {
  if (!staged_) return;
  float* const values = buffer_.in(arguments, worker);
  const Image& image = shape_.output.image;
  const PerAxis sizes = sizes_of(strip.box);
  if (!in_f32_) {
    CopyAxes axes;
    for (int axis = 0; axis < pixel_axes; ++axis) axes[axis] = {sizes[axis], strides_[axis], image.strides[axis]};
    axes[pixel_axes] = {strip.columns.size(), 1, image.channel_stride};
    return copy_along(isa_, values, in_output(arguments, strip), axes, element_bytes_);
  }
  if (!epilogue_.empty()) run_epilogue(arguments, strip, values);
  const AnyFloats output(in_output(arguments, strip), shape_.result.dtype);
  const StagedBox box = image.staged(sizes, strip.columns.size(), strides_);
  if (accumulate_) {
    float* const old = old_values_.in(arguments, worker);
    box.copy_in(output, old, transpose_kernels(isa_));
    box_kernels(isa_).add(old, values, {{{strip.columns.size(), 1, 1}, {volume(sizes), strip_columns, strip_columns}}});
  }
  box.copy_out(values, output, transpose_kernels(isa_));
}

void ProductResults::run_epilogue(const Arguments& arguments, const Strip& strip, float* values) const {
  const PerAxis sizes = sizes_of(strip.box);
  ResultBlock row{values,
                  sizes[width_axis],
                  strip.columns.size(),
                  strip_columns,
                  Dims::filled(shape_.rank, 0),
                  shape_.output_axes[width_axis],
                  shape_.column_axis};
  std::ranges::copy(strip.copy, row.origin.begin());  // A convolution's is overwritten by its batch.
  row.origin[shape_.column_axis] = strip.channel;
  for (Index line = 0; line < volume(sizes) / row.rows; ++line, row.values += row.rows * strip_columns) {
    const PerAxis place{line / sizes[2] / sizes[1], line / sizes[2] % sizes[1], line % sizes[2], 0};
    for (int axis = 0; axis < pixel_axes; ++axis) {
      if (shape_.output_axes[axis] >= 0) row.origin[shape_.output_axes[axis]] = strip.box[axis].begin + place[axis];
    }
    epilogue_.run(arguments, row);
  }
}

}  // namespace ranvier::detail::cpu

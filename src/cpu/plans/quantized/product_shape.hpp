// A quantised convolution or matmul in the terms of the one plan that computes both: independent *copies* of a
// convolution without groups. A matmul's rows are its pixels, and so are the batch axes that share one B.
#pragma once

#include "cpu/plans/conv/image.hpp"
#include "ops/quantized_product.hpp"

namespace ranvier::detail::cpu {

struct ProductShape {
  /// Narrow groups are joined into copies of up to `lanes` columns.
  static ProductShape of(const Problem& problem, Index lanes);

  struct Operand {
    Image image;
    Dims copy_strides;
  };

  QuantizedResult result;
  /// Of one copy. Its `groups` lie along the diagonal of a matrix of weights that is otherwise zero.
  ConvGeometry geometry;
  Dims copies;
  Operand input;
  Operand output;
  /// Apart from its stride along the columns.
  Operand bias;

  /// The weights' own counterpart of `copies`, which is 1 where they are broadcast. Their batch axis is the columns.
  Dims matrices;
  Operand weights;

  /// How far each copy moves along the channels' scales and zero points.
  Index channels_per_copy = 0;
  /// Whether these, or the bias, differ between rows. A row's scale is that of its place along the width.
  bool scales_by_row = false;
  bool starts_by_row = false;

  /// The output's axis for each pixel axis, or -1, and for the columns. Any axes before those are `copies`.
  std::array<int, pixel_axes> output_axes;
  int column_axis;
  int rank;

  Index channels() const { return geometry.groups * geometry.input_channels; }
  Index columns() const { return geometry.groups * geometry.output_channels; }
  bool by_row() const { return scales_by_row || starts_by_row; }
};

}  // namespace ranvier::detail::cpu

// A convolution's sizes, with every option resolved. Its gradients have the geometry of the forward op.
#pragma once

#include <array>
#include <ranvier/ops/conv.hpp>

#include "base/shape.hpp"

namespace ranvier::detail {

struct ConvAxis {
  Index input = 1;
  Index output = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  /// Before the axis. What comes after it follows from the output's size.
  Index padding = 0;

  /// The distance that the kernel covers.
  Index span() const { return (kernel - 1) * dilation + 1; }
  /// Where a tap of an output's window lies, which is outside the input if it is in the padding.
  Index position(Index out, Index tap) const { return out * stride + tap * dilation - padding; }
  bool pointwise() const { return kernel == 1 && stride == 1 && padding == 0 && input == output; }
  bool padded() const { return padding > 0 || position(output - 1, kernel - 1) >= input; }
};

/// Batch, depth, height and width. The batch is an axis with a kernel of 1, and a convolution in fewer than three
/// dimensions has axes of size 1 after it, so that one piece of code serves all.
constexpr int pixel_axes = 4;
constexpr int width_axis = 3;

/// The pixel axis of a tensor's axis, other than its channels.
constexpr int pixel_axis_of(int axis, int rank) { return axis == 0 ? 0 : axis + pixel_axes - rank; }

struct ConvGeometry {
  std::array<ConvAxis, pixel_axes> axes;
  Index groups = 1;
  /// Per group.
  Index input_channels = 0;
  Index output_channels = 0;
  Border border = Border::zeros;

  Index product(Index ConvAxis::* member) const {
    return axes[0].*member * axes[1].*member * axes[2].*member * axes[3].*member;
  }
  Index taps() const { return product(&ConvAxis::kernel); }
};

/// Throws unless the shapes and options agree. A size that depends on an open one is open.
ConvGeometry conv_geometry(const Conv& options, const Dims& input, const Dims& weight);
Dims conv_output_shape(const ConvGeometry& geometry, const Dims& weight);

/// The convolution that `options` is the transpose of, for a weight of this rank, and the shape of its input, which is
/// the transpose's output.
Conv conv_transposed_by(const ConvTranspose& options, int rank);
Dims conv_transpose_output_shape(const ConvTranspose& options, const Dims& input, const Dims& weight);

/// The element that a position along an axis of `size` reads, or -1 for a zero.
inline Index border_source(Index position, Index size, Border border) {
  if (position >= 0 && position < size) return position;
  switch (border) {
    case Border::reflect: return position < 0 ? -position : 2 * (size - 1) - position;
    case Border::replicate: return position < 0 ? 0 : size - 1;
    case Border::circular: return position < 0 ? position + size : position - size;
    case Border::zeros: break;
  }
  return -1;
}

}  // namespace ranvier::detail

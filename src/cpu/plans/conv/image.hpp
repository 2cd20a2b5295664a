// Tensors [N,C,...] as pixels along four axes with channels, and boxes of those pixels.
#pragma once

#include <array>

#include "cpu/plans/grid.hpp"
#include "cpu/plans/staging.hpp"
#include "ops/conv_geometry.hpp"

namespace ranvier::detail::cpu {

/// A number for each pixel axis.
using PerAxis = std::array<Index, pixel_axes>;
using Box = std::array<Range, pixel_axes>;

inline Index volume(const PerAxis& sizes) { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
inline PerAxis sizes_of(const Box& box) { return {box[0].size(), box[1].size(), box[2].size(), box[3].size()}; }
inline PerAxis sizes_of(const ConvGeometry& geometry, Index ConvAxis::* member) {
  return {geometry.axes[0].*member, geometry.axes[1].*member, geometry.axes[2].*member, geometry.axes[3].*member};
}

/// The strides of pixels of `pixel_pitch` floats that follow each other without gaps.
inline PerAxis dense_strides(const PerAxis& sizes, Index pixel_pitch) {
  const Index row = checked_multiply(sizes[3], pixel_pitch);
  const Index plane = checked_multiply(sizes[2], row);
  return {checked_multiply(sizes[1], plane), plane, row, pixel_pitch};
}

/// Writes the offset of each pixel of a box, width fastest.
inline void list_pixels(const PerAxis& sizes, const PerAxis& strides, Index* offsets) {
  for (Index n = 0; n < sizes[0]; ++n) {
    for (Index d = 0; d < sizes[1]; ++d) {
      for (Index h = 0; h < sizes[2]; ++h) {
        Index offset = n * strides[0] + d * strides[1] + h * strides[2];
        for (Index w = sizes[3]; w > 0; --w, offset += strides[3]) *offsets++ = offset;
      }
    }
  }
}

/// Pixels of f32 whose channels are contiguous.
struct Pixels {
  float* data;
  PerAxis strides;
};

/// The same of any type.
struct AnyPixels {
  AnyPixels(AnyFloats first, const PerAxis& apart) : data(first), strides(apart) {}
  AnyPixels(const Pixels& pixels) : AnyPixels(pixels.data, pixels.strides) {}

  AnyFloats data;
  PerAxis strides;
};

/// Where a tensor's elements are. For a weight [O,C,...], the batch axis is its output channels and the pixels its
/// taps.
struct Image {
  explicit Image(const TensorSpec& spec);

  PerAxis strides{};
  Index channel_stride;
  int rank;
  DType dtype;

  bool narrow() const { return is_narrow_float(dtype); }
  /// Whether a kernel that wants contiguous channels of f32 needs a copy.
  bool needs_staging() const { return channel_stride != 1 || narrow(); }
  /// How far apart such a copy best has its pixels.
  Index staged_pitch(Index channels) const;

  /// `data` is the tensor's first element.
  AnyFloats at(const void* data, Index elements = 0) const { return AnyFloats(data, dtype) + elements; }
  Index offset(const Box& box, Index channel) const {
    return box[0].begin * strides[0] + box[1].begin * strides[1] + box[2].begin * strides[2] +
           box[3].begin * strides[3] + channel * channel_stride;
  }
  /// For copying so many pixels and channels to or from a buffer whose channels are contiguous.
  StagedBox staged(const PerAxis& sizes, Index channels, const PerAxis& buffer_strides) const;

  /// Some channels of a box, as contiguous f32: in place if they are, else in `buffer`, which needs `buffer_floats`.
  Pixels read(const void* data, const Box& box, Range channels, float* buffer, const TransposeKernels& copies) const;
  Index buffer_floats(const PerAxis& sizes, Index channels) const;
};

/// The same convolution with whole rows, planes or images joined into longer rows, as far as it is pointwise and they
/// follow each other evenly in both tensors. Longer rows can be cut more evenly.
ConvGeometry join_rows(ConvGeometry geometry, const Image& input, const Image& output);

/// The inputs along an axis that the windows of some outputs read, and the most that so many outputs can read. A
/// circular border can read them from anywhere.
Range inputs_reached(const ConvAxis& axis, Range outputs, Border border);
Index most_inputs_reached(const ConvAxis& axis, Index outputs, Border border);
/// The same for the outputs whose windows read some inputs.
Range outputs_reaching(const ConvAxis& axis, Range inputs, Border border);
Index most_outputs_reaching(const ConvAxis& axis, Index inputs, Border border);

/// An image cut into boxes of nearly one size. They are whole along the inner axes, as far as their size allows.
class BoxGrid {
 public:
  BoxGrid() = default;
  BoxGrid(const PerAxis& sizes, Index most_pixels);

  Index count() const { return volume(counts_); }
  const PerAxis& largest() const { return largest_; }
  RowCut cut() const { return {count(), volume(largest_)}; }
  Box box(Index index) const;

 private:
  PerAxis sizes_{};
  PerAxis counts_{};
  PerAxis largest_{};
};

/// The most pixels, up to `most`, for which `fits` accepts the largest box; at least 1.
Index most_pixels_that_fit(const PerAxis& sizes, Index most, FunctionRef<bool(const PerAxis& box)> fits);

}  // namespace ranvier::detail::cpu

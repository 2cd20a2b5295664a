// The products that a convolution sums, for references.
#pragma once

#include "ops/conv_geometry.hpp"

namespace ranvier::detail {

/// Calls `term(x, w, y)` with the offsets of the three elements of each product, in contiguous tensors.
template <class Term>
void for_each_term(const ConvGeometry& geometry, const Term& term) {
  const auto& [batch, depth, height, width] = geometry.axes;
  const Index input_pixels = depth.input * height.input * width.input;
  const Index output_pixels = depth.output * height.output * width.output;
  const Index inputs = geometry.input_channels;
  const Index outputs = geometry.groups * geometry.output_channels;
  const Index taps = geometry.taps();
  for (Index pixel = 0; pixel < output_pixels; ++pixel) {
    const Dims out = unravel(pixel, {depth.output, height.output, width.output});
    for (Index tap = 0; tap < taps; ++tap) {
      const Dims in_kernel = unravel(tap, {depth.kernel, height.kernel, width.kernel});
      Index source = 0;
      for (int i = 0; i < 3 && source >= 0; ++i) {
        const ConvAxis& axis = geometry.axes[i + 1];
        const Index along = border_source(axis.position(out[i], in_kernel[i]), axis.input, geometry.border);
        source = along < 0 ? -1 : source * axis.input + along;
      }
      for (Index n = 0; n < batch.input && source >= 0; ++n) {
        for (Index o = 0; o < outputs; ++o) {
          const Index first_channel = (n * geometry.groups + o / geometry.output_channels) * inputs;
          for (Index c = 0; c < inputs; ++c) {
            term((first_channel + c) * input_pixels + source, (o * inputs + c) * taps + tap,
                 (n * outputs + o) * output_pixels + pixel);
          }
        }
      }
    }
  }
}

}  // namespace ranvier::detail

// A picture as the input of a model.
#pragma once

#include <ranvier/graph.hpp>
#include <vector>

#include "io/file.hpp"

namespace ranvier::tools {

/// A float is (value / 255 − mean) / deviation. Each list is empty, or has one number, or one for each channel.
struct PixelScaling {
  std::vector<double> mean;
  std::vector<double> deviation;
};

/// Grey, RGB or RGBA.
inline bool is_channel_count(std::int64_t size) { return size == 1 || size == 3 || size == 4; }

/// Reads a PNG or JPEG file into a tensor of this type and of this shape, which is [N,C,H,W] or
/// [N,H,W,C], with or without N. Open sizes become the picture's own.
Tensor read_image(detail::InputFile& file, DType dtype, const Dims& shape, const PixelScaling& scaling);

}  // namespace ranvier::tools

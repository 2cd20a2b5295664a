// For kernels that write straight into the planes of a channels-first output, each of which is one run of pixels.
#pragma once

#include "cpu/plans/conv/image.hpp"
#include "cpu/plans/fusion.hpp"

namespace ranvier::detail::cpu {

/// Whether the pixels of each plane follow each other `step` apart.
bool has_even_planes(const Image& image, const PerAxis& sizes, Index step = 1);

class PlaneResults {
 public:
  /// Why the problem's output or epilogue does not suit, or null.
  static const char* obstacle(const Problem& problem);
  PlaneResults(const Problem& problem, const Machine& machine);

  const Image& image() const { return image_; }
  bool has_late_epilogue() const { return !epilogue_.rest().empty(); }
  bool reads_before_writing(std::size_t input) const { return epilogue_.reads_before_writing(input); }

  Index offset(Index image, Index channel, Index pixel) const {
    return image * image_.strides[0] + channel * image_.channel_stride + pixel;
  }
  Finish finish(const Arguments& arguments, const float* bias, Index offset) const {
    return epilogue_.finish(arguments, bias, offset);
  }
  /// Runs what the kernel has left of the epilogue over some pixels of some planes.
  void complete(const Arguments& arguments, Index image, Range channels, Range pixels) const;

 private:
  Image image_;
  FusedEpilogue epilogue_;
  /// The output's innermost axis of more than one element, along which the whole plane is counted.
  int pixel_axis_;
};

}  // namespace ranvier::detail::cpu

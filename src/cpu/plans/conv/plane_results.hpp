// For kernels that write the planes of a channels-first output, each of which is one run of pixels.
#pragma once

#include "cpu/plans/conv/image.hpp"
#include "cpu/plans/fusion.hpp"

namespace ranvier::detail::cpu {

/// Whether the pixels of each plane follow each other `step` apart.
bool has_even_planes(const Image& image, const PerAxis& sizes, Index step = 1);

/// Where a kernel is to write some pixels of some planes, and how it finishes each sum after the bias.
struct PlaneTarget {
  AnyFloats data;
  Index plane_stride;
  /// Of the type and layout of `data`, which it may be; or null.
  AnyFloats addend;
  bool relu;
};

class PlaneResults {
 public:
  /// Why the problem's output or epilogue does not suit, or null.
  static const char* obstacle(const Problem& problem);
  /// A kernel that `narrows` can round its results to any type, and add a tensor of that type.
  PlaneResults(const Problem& problem, const Machine& machine, bool narrows);

  const Image& image() const { return image_; }
  /// Whether results go through f32 in a buffer.
  bool staged() const { return staged_; }
  bool has_late_epilogue() const { return !epilogue_.rest().empty(); }
  bool reads_before_writing(std::size_t input) const { return epilogue_.reads_before_writing(input); }

  /// The output or, if that is staged, `buffer`, into which any addend is copied. There the planes have no gaps.
  PlaneTarget target(const Arguments& arguments, Index image, Range channels, Range pixels, float* buffer) const;
  /// Runs what the kernel has left of the epilogue over the results, and moves them to the output unless they are
  /// there.
  void complete(const Arguments& arguments, const PlaneTarget& results, Index image, Range channels,
                Range pixels) const;

 private:
  Index offset(Index image, Range channels, Range pixels) const {
    return image * image_.strides[0] + channels.begin * image_.channel_stride + pixels.begin;
  }

  Image image_;
  FusedEpilogue epilogue_;
  bool staged_;
  const TransposeKernels* copies_;
  /// The output's innermost axis of more than one element, along which the whole plane is counted.
  int pixel_axis_;
};

}  // namespace ranvier::detail::cpu

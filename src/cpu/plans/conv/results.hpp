// The way from a kernel's results, box by box, to a convolution's output: straight in if the kernel can write its
// layout and type, else through f32 in a buffer, and through the epilogue either way. A narrow result is rounded once.
#pragma once

#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/image.hpp"
#include "cpu/plans/fusion.hpp"

namespace ranvier::detail::cpu {

/// Where a kernel is to write a box whose channels are contiguous, and how it finishes each sum, as in Finish.
struct BoxTarget {
  AnyFloats data;
  PerAxis strides;
  const float* bias = nullptr;
  /// Of the type and layout of `data`, which it may be; or null.
  AnyFloats addend{};
  bool relu = false;
  const Ramp* ramp = nullptr;

  /// The same for a kernel that writes only f32.
  Pixels pixels() const { return {data.as(), strides}; }
  Finish finish() const { return {bias, addend.as(), relu, ramp}; }
};

class ConvResults {
 public:
  /// What a kernel does: it leaves f32 sums, finishes them in registers, or rounds them to any type as well.
  enum class Kernel { only_sums, finishes, narrows };

  /// `ramps` says whether a kernel that finishes its sums can apply a Ramp too.
  ConvResults(const Problem& problem, const Machine& machine, Kernel kernel, bool ramps = false);

  const Image& image() const { return image_; }
  bool staged() const { return staged_; }
  bool has_late_epilogue() const { return !epilogue_.rest().empty(); }
  bool reads_before_writing(std::size_t input) const { return epilogue_.reads_before_writing(input); }

  /// The output or, if that is staged, `buffer`, into which any addend is copied. There the pixels are `pitch` apart,
  /// by default the image's `staged_pitch`. `bias` is that of channel 0, or null.
  BoxTarget target(const Arguments& arguments, const float* bias, const Box& box, Range channels, float* buffer,
                   Index pitch = 0) const;
  /// The floats that such a buffer needs.
  Index buffer_floats(const PerAxis& largest, Index channels) const {
    return staged_ ? volume(largest) * spread_pitch(channels) : 0;
  }
  /// Runs the rest of the epilogue over the results, and moves them to the output unless they are there.
  void complete(const Arguments& arguments, const BoxTarget& results, const Box& box, Range channels) const;

 private:
  Image image_;
  FusedEpilogue epilogue_;
  bool staged_;
  const TransposeKernels* copies_;
};

}  // namespace ranvier::detail::cpu

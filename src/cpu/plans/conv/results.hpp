// The way from a kernel's results, box by box, to a convolution's output: straight in if its channels are contiguous,
// else through a buffer, and through the epilogue either way.
#pragma once

#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/image.hpp"
#include "cpu/plans/fusion.hpp"

namespace ranvier::detail::cpu {

class ConvResults {
 public:
  /// For a kernel that finishes its sums in registers, or one that does not.
  enum class Kernel { finishes, only_sums };
  static const char* obstacle(const Problem& problem, Kernel kernel) {
    return FusedEpilogue::obstacle(problem, registers(problem, kernel));
  }

  ConvResults(const Problem& problem, const Machine& machine, Kernel kernel)
      : image_(problem.outputs[0]),
        epilogue_(problem, machine, registers(problem, kernel)),
        copies_(&transpose_kernels(machine.isa)) {}

  const Image& image() const { return image_; }
  bool staged() const { return image_.channel_stride != 1; }
  bool has_late_epilogue() const { return !epilogue_.rest().empty(); }
  bool reads_before_writing(std::size_t input) const { return epilogue_.reads_before_writing(input); }

  /// Where a kernel is to write a box: in the output, or if that is staged, in `buffer`.
  Pixels target(const Arguments& arguments, const Box& box, Range channels, float* buffer) const;
  /// The floats that such a buffer needs.
  Index buffer_floats(const PerAxis& largest, Index channels) const {
    return staged() ? volume(largest) * spread_pitch(channels) : 0;
  }
  /// `bias` is that of channel 0, or null.
  Finish finish(const Arguments& arguments, const float* bias, const Box& box, Index channel) const {
    return epilogue_.finish(arguments, bias ? bias + channel : nullptr, image_.offset(box, channel));
  }
  /// Runs the rest of the epilogue over the results, and moves them to the output unless they are there.
  void complete(const Arguments& arguments, const Pixels& results, const Box& box, Range channels) const;

 private:
  static FusedEpilogue::Registers registers(const Problem& problem, Kernel kernel);

  Image image_;
  FusedEpilogue epilogue_;
  const TransposeKernels* copies_;
};

}  // namespace ranvier::detail::cpu

#pragma once

#include <optional>

#include "cpu/kernels/any_floats.hpp"
#include "cpu/kernels/tile.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/tile_epilogue.hpp"

namespace ranvier::detail::cpu {

/// A problem's epilogue and accumulation, divided into what a kernel does in registers and the rest, which runs over
/// each block of results while that is in cache.
class FusedEpilogue {
 public:
  /// What a plan's kernel can do as it stores a sum.
  enum class Registers {
    nothing,
    relu,
    /// It writes straight to an f32 output, and so can first add an f32 tensor that is laid out like that.
    addend_and_relu,
    /// The addend has the output's strides, and either may be of any type. The plan converts what its kernel cannot.
    any_addend_and_relu,
    /// The same, with a Ramp in the place of ReLU if the output is f32.
    any_addend_and_ramp,
  };

  /// `leading_addend` is an input of the op's own to add before the epilogue, or -1.
  FusedEpilogue(const Problem& problem, const Machine& machine, Registers registers, int leading_addend = -1);

  /// For a plan that keeps its results apart from the output only if that is narrow: why it cannot take the problem, or
  /// null.
  static const char* obstacle(const Problem& problem, Registers registers, int leading_addend = -1) {
    const bool adds_output = registers >= Registers::addend_and_relu && problem.epilogue.empty() && leading_addend < 0;
    return problem.accumulate && !adds_output && !is_narrow_float(problem.outputs[0].dtype)
               ? "it cannot accumulate into this layout, or after an epilogue"
               : nullptr;
  }

  /// What the kernel adds to results that start `offset` elements into the output, or null.
  AnyFloats addend(const Arguments& arguments, Index offset) const {
    if (addend_ < 0) return {};
    const void* data = addend_ == TileEpilogue::the_output ? arguments.outputs[0]
                                                           : arguments.inputs[static_cast<std::size_t>(addend_)];
    return AnyFloats(data, addend_dtype_) + offset;
  }
  bool relu() const { return relu_; }
  const Ramp* ramp() const { return ramp_ ? &*ramp_ : nullptr; }
  /// All of those, if the addend is f32.
  Finish finish(const Arguments& arguments, const float* bias, Index offset) const {
    return {bias, addend(arguments, offset).as(), relu_, ramp()};
  }
  /// What is left, accumulation included.
  const TileEpilogue& rest() const { return rest_; }
  /// Whether the results must go through f32 in a buffer on their way to an output of this type. A kernel that
  /// `narrows` can round them itself, and add a tensor of that type.
  bool needs_buffer(DType output, bool narrows) const {
    return rest_reads_output_ || (addend_ >= 0 && addend_dtype_ != output) ||
           (is_narrow_float(output) && !(narrows && rest_.empty()));
  }
  bool reads_before_writing(std::size_t input) const { return static_cast<int>(input) == addend_; }

 private:
  int addend_ = -1;
  DType addend_dtype_ = DType::none;
  bool relu_ = false;
  std::optional<Ramp> ramp_;
  bool rest_reads_output_ = false;
  TileEpilogue rest_;
};

}  // namespace ranvier::detail::cpu

#pragma once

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
    /// It writes straight to the output, and so can add a tensor that is laid out like that first.
    addend_and_relu,
  };

  /// `leading_addend` is an input of the op's own to add before the epilogue, or -1.
  FusedEpilogue(const Problem& problem, const Machine& machine, Registers registers, int leading_addend = -1);

  /// Why such a plan cannot take the problem, or null.
  static const char* obstacle(const Problem& problem, Registers registers, int leading_addend = -1) {
    const bool adds_output = registers == Registers::addend_and_relu && problem.epilogue.empty() && leading_addend < 0;
    return problem.accumulate && !adds_output ? "it cannot accumulate into this layout, or after an epilogue" : nullptr;
  }

  /// For results that start `offset` elements into the output.
  Finish finish(const Arguments& arguments, const float* bias, Index offset) const {
    const float* addend = accumulate_    ? arguments.output()
                          : addend_ >= 0 ? arguments.input(static_cast<std::size_t>(addend_))
                                         : nullptr;
    return {bias, addend ? addend + offset : nullptr, relu_};
  }
  const TileEpilogue& rest() const { return rest_; }
  bool reads_before_writing(std::size_t input) const { return static_cast<int>(input) == addend_; }

 private:
  bool accumulate_;
  int addend_ = -1;
  bool relu_ = false;
  TileEpilogue rest_;
};

}  // namespace ranvier::detail::cpu

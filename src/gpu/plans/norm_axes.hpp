// What tells one norm from another, for the planners of both directions: the axes of a group and of a parameter.
#pragma once

#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu {

/// The functions give views of one rank, which broadcast to that of the input.
class NormAxes {
 public:
  static NormAxes of_layer(const Operand& x, const Dims& axes);
  static NormAxes of_batch(const Operand& x);
  /// The channels become two axes, so the input must have less than the highest rank.
  static NormAxes of_groups(const Operand& x, Index groups);

  Operand like_input(const Operand& operand) const;
  Operand statistic(const Operand& operand) const;
  Operand parameter(const Operand& operand) const;

  /// A bit for each axis that a group spans.
  unsigned group() const { return group_; }
  /// Those of them that the pass over the input reduces. The rest lie in memory among other groups' elements, and are
  /// left to the merge.
  unsigned first_pass() const { return first_pass_; }
  /// The axes whose elements share a parameter.
  unsigned sharing() const { return ~parameter_ & ((1U << shape_.size()) - 1); }
  Index group_size() const;

 private:
  NormAxes(const Dims& shape, unsigned group, unsigned parameter)
      : shape_(shape), group_(group), first_pass_(group), parameter_(parameter) {}
  Operand with_axes(const Operand& operand, unsigned axes) const;

  Dims shape_;
  unsigned group_;
  unsigned first_pass_;
  unsigned parameter_;
};

/// Plans a group norm or its gradient of the highest rank, as the same op with one axis of pixels.
Declined plan_with_joined_pixels(Recipe& recipe, const Call& call);

}  // namespace ranvier::detail::gpu

// Launching the kernels that are built on kernels/stream.cl.
//
// A GPU gets a kernel for each set of types, whose threads move 16 bytes of the widest at a time. A CPU compiles
// slowly, so there types and modes are run-time numbers, and one kernel serves them all.
#pragma once

#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu {

class Streaming {
 public:
  /// `widest` is the size in bytes of the largest elements that are streamed.
  Streaming(const Recipe& recipe, Index widest);

  /// How many runs there are for `cursor_at`, and for `cursor_in_row`.
  Index runs(const Operand& walk) const { return ceil_div(walk.count(), run_); }
  Index runs_in_rows(const Operand& walk) const { return ceil_div(walk.size(0), run_) * (walk.count() / walk.size(0)); }

  /// `align_for_walk`, to one of two ranks.
  void align(std::span<Operand* const> operands) const;
  void align(std::initializer_list<Operand*> operands) const { align(std::span(operands.begin(), operands.size())); }

  Kernel kernel(std::string_view file, std::string_view function, std::string_view generated = {}) const;
  /// As the functions of these names. On a CPU, an absent tensor shares its kernel with those of `max_rank` axes.
  Argument in(const Operand& operand) const;
  Argument out(const Operand& operand) const;
  /// For a `long`, which on a GPU is compiled in.
  Argument mode(Index value) const { return is_cpu_ ? Argument(value) : fixed(value); }

 private:
  bool is_cpu_;
  Index run_;
};

/// An element of this type that is nearest to `value`, as its bits.
Index element_bits(DType dtype, double value);

}  // namespace ranvier::detail::gpu

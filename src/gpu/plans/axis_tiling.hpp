// How reductions, scans and norms are dealt to threads. The kernels' side is axis_tiles.cl.
//
// The axes of a shape are divided into those of the *results* and those of each result's *terms*. A result gets some
// *lanes* of a work-group. They are neighbouring threads if its terms are innermost in memory; otherwise neighbouring
// threads have neighbouring results, so access is coalesced either way. A lane takes *batches* of terms that are equal
// steps apart, and so pays for one address and has several loads in flight.
//
// If there are too few results to fill the device, or a lane's running sum would grow long, the terms are cut into
// *pieces*, each with its own work-group, and a further launch merges what these find.
#pragma once

#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu {

class AxisTiling {
 public:
  using Operands = std::initializer_list<Operand*>;
  /// As in axis_tiles.cl.
  static constexpr Index batch = 8;
  enum Stages { measures = 1, applies = 2, measures_and_applies = 3 };

  /// `term_axes` has a bit for each. The first input gives the shape and the order in memory; the other operands have
  /// its rank and broadcast to it, or are absent. If their strides leave more than three axes of results or two of
  /// terms, they are replaced by dense temporaries.
  AxisTiling(Recipe& recipe, unsigned term_axes, Operands inputs, Operands outputs);
  /// For merging `partials`, in a single piece, into outputs that the tiling which made them has seen.
  static AxisTiling merging(Recipe& recipe, unsigned term_axes, Operand partials, Operands outputs);
  /// Copies back any outputs that were replaced.
  void finish() const;

  Index pieces() const { return pieces_; }
  /// Whether the operand differs between the terms of a result.
  bool varies(const Operand& operand) const;

  /// Scratch for structs of so many floats, in the shape of the results or of one of the operands.
  Operand records(const Dims& shape, Index floats) const;
  /// The same for each result and piece. The pieces take the place of the terms, and are innermost.
  Operand partials(Index floats) const;

  Argument in(const Operand& operand) const { return gpu::in(view(operand)); }
  Argument out(const Operand& operand) const { return gpu::out(view(operand)); }
  /// For a kernel that takes the type as a further argument, so that all types can share it.
  Argument untyped(const Operand& operand, bool written) const;
  /// A mode that is compiled in on a GPU. On a CPU, where compiling is slow, it is an ordinary number.
  template <class Mode>
  Argument mode(Mode value) const {
    return recipe_->target().facts.is_cpu ? Argument(static_cast<Index>(value)) : fixed(static_cast<Index>(value));
  }
  /// The tiling is passed before the arguments.
  void launch(const Kernel& kernel, std::initializer_list<Argument> arguments) const;

 private:
  /// Axes that are one run in all operands, innermost first.
  struct Runs {
    Dims sizes;
    /// The innermost of the operands' axes in each.
    Dims axes;
    Index size(int run) const { return run < sizes.size() ? sizes[run] : 1; }
  };

  bool is_term(Index axis) const { return (term_axes_ >> axis & 1U) != 0; }
  Runs runs_of(bool terms, std::span<Operand* const> operands) const;
  bool find_runs(std::span<Operand* const> operands);
  Operand dense_like(const Operand& operand) const;
  void choose_batches();
  void choose_lanes(Index element_bytes);
  void choose_pieces();
  Index result_groups(Index lanes) const { return ceil_div(element_count(results_.sizes), most_threads / lanes); }
  Operand records_in_order(const Dims& shape, const Dims& order, Index floats) const;
  Operand view(const Operand& operand) const;

  Recipe* recipe_;
  unsigned term_axes_;
  Dims shape_;
  /// Outermost first.
  Dims order_;
  Runs results_;
  Runs terms_;
  /// The run of terms that a batch steps along, and by how many.
  int stepped_ = 0;
  Index step_ = 1;
  Index batches_ = 0;
  Index lanes_ = 1;
  Index spacing_ = 1;
  Index pieces_ = 1;
  Index piece_batches_ = 0;
  /// Temporaries, and the outputs that they stand for.
  std::vector<std::pair<Operand, Operand>> replaced_;
};

/// A view of this rank, which has the operand's axes at the bits of `axes`, and size 1 elsewhere.
Operand placed_at_axes(const Operand& operand, unsigned axes, int rank);

}  // namespace ranvier::detail::gpu

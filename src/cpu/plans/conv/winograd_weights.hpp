// The transformed weights of a convolution by Winograd's method, in the order in which they are read.
//
// Windows are taken a stage at a time. For each group, stage, panel, phase and point there is one term: a panel of B
// that has a segment for each window of the stage whose taps are not zero at that point.
#pragma once

#include <vector>

#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/conv/winograd_tiles.hpp"

namespace ranvier::detail::cpu {

class WinogradWeights {
 public:
  struct Term {
    Index point;
    /// From the start of its stage's panel.
    Index offset;
    /// In the list of all segments.
    Range segments;
    /// Whether an earlier stage has a term for the same phase and point.
    bool adds;
  };

  WinogradWeights(const WinogradTiles& tiles, const Contraction& contraction, Index groups, Index channels,
                  Index stage_windows);

  Index floats() const { return checked_multiply(groups_ * panels_, stage_starts_.back()); }
  Index stages() const { return std::ssize(stage_starts_) - 1; }
  Range windows_of(Index stage) const { return block_of(windows_, stage_windows_, stage); }
  Index term_count() const { return std::ssize(terms_); }
  Index panel_offset(Index group, Index stage, Index panel) const;
  std::span<const Term> terms(Index stage, Index phase) const;
  /// For each segment, its window's number within the stage.
  const std::vector<Index>& segment_windows() const { return segment_windows_; }
  /// The points at which a phase has any term.
  PointSet points_of(Index phase) const { return phase_points_[static_cast<std::size_t>(phase)]; }

  void pack(const Machine& machine, const WinogradTiles& tiles, const Contraction& contraction, const Filter& filter,
            AnyFloats weights, float* packed) const;

 private:
  Index groups_;
  Index channels_;
  Index panels_;
  Index phases_;
  Index windows_;
  Index stage_windows_;
  std::vector<Term> terms_;
  /// Where the terms of each stage and phase start, and the floats of one panel before each stage.
  std::vector<std::size_t> term_starts_{0};
  std::vector<Index> stage_starts_{0};
  std::vector<Index> segment_windows_;
  std::vector<PointSet> phase_points_;
};

}  // namespace ranvier::detail::cpu

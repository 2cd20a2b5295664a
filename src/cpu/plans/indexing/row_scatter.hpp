// Adding rows at indices that may repeat, in parallel and in an order that depends on the data alone.
//
// The terms are sorted by index, stably, and cut into windows of equal length, which are the tasks however uneven the
// indices are. A window adds each run of one index to its row of the target. The parts of a run that spans windows are
// summed aside in f32 instead, and these carries are added when all windows are done, so that each row of the target is
// rounded once. No step depends on the target's length.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/kernels/lookup.hpp"
#include "cpu/plans/axes.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

class RowScatter {
 public:
  /// In each axis the target is operand 0 and the source operand 1. `rows` has the target's size. The same terms are
  /// added at each position of `outer`.
  RowScatter(Index most_terms, const Axis& rows, const Axis& columns, const Axes& outer, ScratchLayout& scratch,
             const Machine& machine);

  /// For each position p: target[indices[p]] += scale · weights[p] · source[source_rows[p]].
  struct Terms {
    Range positions;
    /// They have been checked. Those that are `skipped` add nothing.
    const Index* indices;
    Index skipped = -1;
    /// Null stands for p, and for weights of 1.
    const Index* source_rows = nullptr;
    const float* weights = nullptr;
    float scale = 1;
    /// As for RowRuns, with positions as the labels.
    const float* winners = nullptr;
  };
  void run(const Arguments& arguments, const Terms& terms, AnyFloats source, AnyFloats target) const;

 private:
  /// A term's index, above its position.
  using Key = std::uint64_t;
  using Keys = std::span<const Key>;
  /// Some columns at one outer position.
  struct Panel {
    AnyMatrix source;
    AnyMatrix target;
    /// Two rows for each window: for a run that it takes over, and for one that it starts and hands on.
    AnyMatrix carries;
    Index source_offset;
    Index columns;
  };

  Index index_of(Key key) const { return static_cast<Index>(key >> position_bits_); }
  /// Whether this window takes a run over from the one before.
  bool carries_on(Keys keys, Index window) const {
    return window > 0 && window * window_ < std::ssize(keys) &&
           index_of(keys[window * window_ - 1]) == index_of(keys[window * window_]);
  }
  Keys sort(const Arguments& arguments, const Terms& terms) const;
  Panel panel_at(Index number, const Arguments& arguments, AnyFloats source, AnyFloats target) const;
  void add_window(Keys keys, Index window, const Terms& terms, const Panel& panel) const;
  void add_carries(Keys keys, const Arguments& arguments, AnyFloats source, AnyFloats target) const;

  const ThreadPool& pool_;
  const LookupKernels& kernels_;
  Axis rows_;
  Axis columns_;
  Axes outer_;
  int position_bits_;
  int sort_passes_;
  int digit_bits_;
  Index window_;
  Index most_windows_;
  Index column_parts_;
  Index panels_;
  ScratchLayout::Piece<Key> keys_;
  ScratchLayout::Piece<Index> counts_;
  ScratchLayout::Piece<float> carries_;
  ScratchLayout::Piece<Index> carry_runs_;
};

}  // namespace ranvier::detail::cpu

// A dense convolution's weights as the contraction kernel reads them: each group's panels, with the taps outside the
// input channels.
#pragma once

#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/packed_weights.hpp"

namespace ranvier::detail::cpu {

struct ConvPanels {
  const Machine& machine;
  ConvGeometry geometry;
  Filter filter;
  Contraction contraction;
  /// The length of a segment of the sum.
  Index segment_depth;

  Index depth() const { return geometry.taps() * geometry.input_channels; }
  PackedWeights weights(const Problem& problem, ScratchLayout& scratch) const;
  /// Packs them all for `owner`, whose source they then replace if they can.
  void pack(AnyFloats weights, float* packed, const PackedWeights& owner) const;
  void pack_panel(AnyFloats weights, Index group, Index panel, float* to) const;

 private:
  Index offset_of_panel(Index group, Index panel) const;
  StagedBox box_of(Index panel) const;
  void unpack(const float* packed, AnyFloats weights) const;
};

}  // namespace ranvier::detail::cpu

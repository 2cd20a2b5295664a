// Drives the kernels for depthwise convolution on channels-first planes.
#pragma once

#include <optional>

#include "cpu/kernels/plane_slide.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/conv/padded_planes.hpp"

namespace ranvier::detail::cpu {

/// Cuts planes into blocks that stay in cache while strip after strip slides over them: some planes, or a band of them.
class PlaneSweep {
 public:
  /// To spread is to take a gradient with a stride: its targets are the convolution's inputs, and its sources the
  /// outputs.
  enum class Kind { forward, spread, weight_gradient };

  PlaneSweep(const Machine& machine, const ConvGeometry& geometry, const Image& source, const Image& target,
             bool stages_targets, Kind kind, const Filter& filter);

  /// Why the kernels do not suit, or null: what can be told before a sweep is made, and the rest.
  static const char* obstacle(const ConvGeometry& geometry, bool spreads);
  const char* obstacle() const;

  Index images() const { return targets_[0]; }
  Index groups() const { return geometry_.groups; }
  Index multiplier() const { return geometry_.output_channels; }
  Index taps() const { return geometry_.taps(); }
  Index lanes() const { return lanes_; }
  Index block_planes() const { return block_planes_; }
  Index bands() const { return bands_; }
  Range rows_of(Index band) const { return bands_ == 1 ? Range{0, targets_[2]} : even_part(targets_[2], bands_, band); }
  Index width() const { return targets_[width_axis]; }

  double plane_cycles() const;
  /// A call takes about as long to set up as so many of its planes.
  Index setup_planes() const { return walk_ == Walk::flat ? 1 : 0; }
  /// The room that a block's sources need, if they are staged, and its targets.
  Index source_buffer_floats() const;
  Index target_buffer_floats() const;

  struct Planes {
    float* data;
    Index stride;
  };
  /// What some rows of some groups read, as f32 with any border but zeros. Its data is at line 0, which it may lack.
  Planes read_sources(const void* tensor, Index image, Range groups, Range rows, float* buffer) const;
  /// The same for the output's gradient, whose data is at the first of the rows.
  Planes read_targets(const void* tensor, Index image, Range groups, Range rows, float* buffer) const;

  /// Runs the kernel over some rows of output `member` of so many groups. `block` comes with the weights and the bias
  /// of the first of those planes, and with an addend that is laid out like `targets`.
  void run(PlaneBlock block, Planes sources, Planes targets, Index groups, Index member, Range rows) const;

 private:
  /// How vectors cover a plane, after the kernels' names.
  enum class Walk { strips, flat, narrow };

  /// Two multiply-adds a cycle and a little for each line, with one more step to set the taps up. A narrow plane has a
  /// shuffle for each tap instead, and a weight gradient adds a vector per tap to memory.
  double plane_cycles(Walk walk) const;

  void choose_walk(const Filter& filter);

  /// Some rows of some planes: in place if they are f32, else without gaps in `buffer`.
  Planes read(const Image& from, const void* tensor, Index image, Range planes, Range rows, Index width,
              float* buffer) const;

  bool stages_sources() const { return padded_ || source_.narrow(); }
  bool spreads() const { return kind_ == Kind::spread; }
  PlaneSlideKernels::Kernel kernel() const;
  /// From a block's first planes to the sources and the targets that it is to prefetch.
  std::pair<Index, Index> distances_ahead(const PlaneBlock& block, Range rows) const;
  Range lines_of(Range rows) const;
  Index first_line(Index row) const;

  ConvGeometry geometry_;
  Image source_;
  Image target_;
  bool stages_targets_;
  Kind kind_;
  const TransposeKernels* copies_;
  Index lanes_;
  PerAxis sources_;
  PerAxis targets_;
  /// Of the sources and the targets, where the kernels find them.
  Index line_stride_;
  Index row_stride_;
  const PlaneSlideKernels::Variant* variant_ = nullptr;
  Index block_planes_;
  Index bands_;
  Walk walk_ = Walk::strips;
  /// If the border is not zeros. The geometry and the sources are then those of the padded planes.
  std::optional<PaddedPlanes> padded_;
  bool streams_;
};

}  // namespace ranvier::detail::cpu

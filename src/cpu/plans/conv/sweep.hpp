// Drives the channelwise kernels over a box of pixels: the tables of lines and columns, and the layout of the weights.
#pragma once

#include <vector>

#include "cpu/kernels/channelwise.hpp"
#include "cpu/kernels/slide.hpp"
#include "cpu/plans/conv/correlation.hpp"

namespace ranvier::detail::cpu {

/// The sweep's *targets* are the pixels that its tiles lie on, and its *sources* those that they read. They are the
/// convolution's outputs and inputs, or for the data gradient its inputs and outputs. There each phase of a stride is a
/// pass of its own with only the taps that reach it, so no inserted zero is multiplied.
class Sweep {
 public:
  enum class Kind { forward, data_gradient, weight_gradient };

  /// Why the channelwise kernels do not suit the geometry, or null.
  static const char* obstacle(const Machine& machine, const ConvGeometry& geometry, Kind kind);
  Sweep(const Machine& machine, const ConvGeometry& geometry, Kind kind);

  std::string name() const { return permutes() ? "narrow groups" : "depthwise"; }
  PerAxis target_sizes() const { return sizes_of(geometry_, transposed() ? &ConvAxis::input : &ConvAxis::output); }
  Box sources_of(const Box& targets) const;
  PerAxis most_sources(const PerAxis& targets) const;

  /// Channels are dealt out in units of a cache line of targets.
  Index units() const { return ceil_div(channels_, line_floats); }
  /// The most units in a task.
  Index most_units() const;
  Range target_channels(Range units) const {
    return {units.begin * line_floats, std::min(units.end * line_floats, channels_)};
  }
  Range source_channels(Range targets) const {
    return {targets.begin / group_targets_ * group_sources_, targets.end / group_targets_ * group_sources_};
  }
  double cycles_per_unit() const;

  /// Packed weights are [vector][tap][source in group][lane].
  Index unit_floats() const { return geometry_.taps() * group_sources_ * line_floats; }
  void pack(const float* weights, const Filter& filter, Range units, float* packed) const;
  void unpack(const float* packed, const Filter& filter, Range units, float* weights) const;

  Index table_bytes() const;
  /// `sources` starts at `sources_of(box)`, and `targets`, `weights` and `finish` at the box and at `channels`.
  void run(const Pixels& sources, const Pixels& targets, float* weights, const Finish& finish, const Box& box,
           Range channels, std::byte* tables) const;

 private:
  struct Pass {
    ChannelwiseKernels::Kernel kernel;
    ChannelwisePass tiles;
  };
  /// What is left of a task's tables.
  struct Tables {
    Pass* passes;
    ChannelwiseTile* tiles;
    Index* columns;
  };

  bool transposed() const { return kind_ == Kind::data_gradient; }
  bool permutes() const { return group_sources_ > 1 || group_targets_ > 1; }
  /// The source that a tap brings to a target, or -1.
  Index source_of(int axis, Index target, Index tap) const;
  const ChannelwiseKernels::Variant& variant_for(Index taps, Index stride) const;
  void add_passes(Range strip, Index first_target, Index first_source, const Pixels& sources, const Pixels& targets,
                  Tables& tables) const;
  void slide(const Pixels& sources, const Pixels& targets, float* weights, const Finish& finish, const Box& box,
             Range channels) const;
  template <class Copy>
  void for_each_weight_block(const Filter& filter, Range units, const Copy& copy) const;

  const Machine& machine_;
  ConvGeometry geometry_;
  Kind kind_;
  Index lanes_;
  Index group_sources_;
  Index group_targets_;
  Index channels_;
  std::vector<std::int32_t> permutations_;
  /// The sliding kernels, if they suit.
  const SlideKernels::Variant* slide_ = nullptr;
};

}  // namespace ranvier::detail::cpu

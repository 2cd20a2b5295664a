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

  std::string name() const { return group_sources_ * group_targets_ > 1 ? "narrow groups" : "depthwise"; }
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
  double cycles_per_unit() const;

  /// Whether a vector of targets has more sources than a vector holds, so that they must be staged, sorted into planes.
  bool sorts_sources() const { return group_sources_ > group_targets_; }
  /// The sources of a box and some channels of targets, as `run` wants them, and the floats that `buffer` needs.
  Pixels read_sources(const Image& image, float* data, const Box& targets, Range channels, float* buffer) const;
  Index source_buffer_floats(const Image& image, const PerAxis& targets, Index channels) const;

  /// Packed weights are [vector][tap][source in group][lane].
  Index unit_floats() const { return geometry_.taps() * group_sources_ * line_floats; }
  void pack(const float* weights, const Filter& filter, Range units, float* packed) const;
  void unpack(const float* packed, const Filter& filter, Range units, float* weights) const;

  Index table_bytes() const;
  /// `targets`, `weights` and `finish` start at the box and at `channels`.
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
  bool permutes() const { return group_targets_ > 1; }
  /// The floats between the planes of a staged pixel, when it has one for each of a group's sources.
  static Index plane_pitch(Index targets) { return round_up(targets, line_floats); }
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

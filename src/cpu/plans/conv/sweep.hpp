// Drives the channelwise, sliding, cascading and patch kernels over a box of pixels: the tables of lines and columns,
// and the layout of the weights.
#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "cpu/kernels/cascade.hpp"
#include "cpu/kernels/channelwise.hpp"
#include "cpu/kernels/patch.hpp"
#include "cpu/kernels/slide.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/conv/results.hpp"
#include "cpu/plans/packed_weights.hpp"

namespace ranvier::detail::cpu {

/// The sweep's *targets* are the pixels that its tiles lie on, and its *sources* those that they read. They are the
/// convolution's outputs and inputs, or for the data gradient its inputs and outputs. There each phase of a stride is a
/// pass of its own with only the taps that reach it, so no inserted zero is multiplied.
class Sweep {
 public:
  enum class Kind { forward, data_gradient, weight_gradient };

  /// Why the channelwise kernels do not suit the geometry, or null.
  static const char* obstacle(const Machine& machine, const ConvGeometry& geometry, Kind kind);
  /// Whether the gradient of the padding is folded back onto the image, so that sums cannot be finished in registers.
  static bool folds(const ConvGeometry& geometry, Kind kind) {
    return kind == Kind::data_gradient && geometry.border != Border::zeros;
  }
  Sweep(const Machine& machine, const ConvGeometry& geometry, Kind kind, const Image& source, const Image& target);
  /// Whether the kernels take sources and targets of any type. Otherwise both must be f32.
  bool converts() const { return cascade_ != nullptr; }
  /// Whether they take targets of any type, if there is nothing to add to those.
  bool narrows() const;
  /// Whether they are the sliding kernels, which can apply a Ramp.
  bool slides() const { return slide_ && !cascade_; }

  std::string name() const { return group_sources_ * group_targets_ > 1 ? "narrow groups" : "depthwise"; }
  PerAxis target_sizes() const { return sizes_of(geometry_, transposed() ? &ConvAxis::input : &ConvAxis::output); }
  Box sources_of(const Box& targets) const;
  PerAxis most_sources(const PerAxis& targets) const;

  /// Channels are dealt out in units of a cache line of targets, or as much of it as whole groups fill.
  Index units() const { return ceil_div(channels_, unit_targets_); }
  Index unit_lanes() const { return unit_lanes_; }
  /// The most units in a task.
  Index most_units() const;
  Range target_channels(Range units) const {
    return {units.begin * unit_targets_, std::min(units.end * unit_targets_, channels_)};
  }
  double cycles_per_unit() const;
  /// The factor by which a box of so many targets is slower for having low bands.
  double band_excess(Index pixels) const;
  /// Whether the tensors are so large that they must be read in order, which takes tasks of whole pixels.
  bool streams() const;
  /// For sources that have just been written, however large the whole tensor would be.
  void expect_cached() { cached_ = true; }

  /// Whether a vector of targets has more sources than a vector holds, so that they must be staged, sorted into planes.
  bool sorts_sources() const { return patch_groups_ == 0 && group_sources_ > group_targets_; }
  bool transposes_sources() const { return sorts_sources() || source_.channel_stride != 1; }
  bool stages_sources() const { return sorts_sources() || stages(source_); }
  struct AnyPixels {
    AnyFloats data;
    PerAxis strides;
  };
  /// The sources of a box and some channels of targets, as `run` wants them, and the floats that `buffer` needs.
  AnyPixels read_sources(const void* tensor, const Box& targets, Range channels, float* buffer) const;
  Index source_buffer_floats(const PerAxis& targets, Index units) const;
  /// The same for the targets of the weight gradient.
  bool stages_targets() const { return stages(target_); }
  AnyPixels read_targets(const void* tensor, const Box& box, Range channels, float* buffer) const {
    return read(target_, tensor, box, channels, buffer);
  }

  /// Packed weights are [vector][tap][source in group][lane], or for patches [vector][source][tap][lane].
  PackedWeights weights(const Problem& problem, ScratchLayout& scratch) const {
    return {problem, scratch,
            patch_groups_ > 0 ? "patches"
            : reverses_taps() ? "reversed channelwise"
                              : "channelwise",
            unit_lanes_, checked_multiply(units(), unit_floats())};
  }
  Index unit_floats() const { return geometry_.taps() * group_sources_ * unit_lanes_; }
  void pack(AnyFloats weights, const Filter& filter, Range units, float* packed) const;
  void unpack(const float* packed, const Filter& filter, Range units, AnyFloats weights) const;

  Index table_bytes() const;
  /// `targets` and `weights` start at the box and at `channels`.
  void run(const AnyPixels& sources, const BoxTarget& targets, float* weights, const Box& box, Range channels,
           std::byte* tables) const;

 private:
  /// A row is swept in strips of at most this many targets, which bounds the tables.
  static constexpr Index most_strip = 128;
  /// The steps in a run of the cascading kernels, whose lines the next vector finds in L1.
  static constexpr Index cascade_run = 28;
  static constexpr int height_axis = 2;

  /// The arguments of `run`, with the box that `sources` starts at.
  struct Job {
    AnyPixels sources;
    Box reach;
    BoxTarget targets;
    Box box;
    float* weights;
    Range channels;
    std::byte* tables;
    /// Whether the sums are added to the targets, instead of being finished.
    bool adds = false;

    Finish finish_at(Index offset) const {
      return adds ? Finish{.addend = targets.data.as() + offset} : targets.finish().shifted(0, offset);
    }
  };
  struct Pass {
    ChannelwiseKernels::Kernel kernel;
    ChannelwisePass tiles;
  };
  /// How a box is cut for the sliding kernels: into strips, and those into bands of at most so many rows and images.
  struct Banding {
    Index strips;
    Index rows;
    Index images;
    /// Whether the tensors are in cache, are read a few columns at a time, or are prefetched by the kernel.
    enum class Memory { cached, in_turns, prefetched } memory;
  };
  /// The rows or the columns of a patch: the offset of the first, their number, and the offsets of what they read.
  struct PatchRun {
    Index target;
    Index count;
    PatchOffsets sources;
  };
  /// What is left of a task's tables.
  struct Tables {
    Pass* passes;
    ChannelwiseTile* tiles;
    Index* columns;
  };

  bool transposed() const { return kind_ == Kind::data_gradient; }
  /// Of all the sources and targets.
  Index tensor_elements() const;
  bool stages(const Image& image) const { return converts() ? image.channel_stride != 1 : image.needs_staging(); }
  AnyPixels read(const Image& image, const void* tensor, const Box& box, Range channels, float* buffer) const;
  /// Going back, the cascading kernels slide the same window with its taps packed in reverse.
  bool reverses_taps() const { return cascade_ && transposed(); }
  bool permutes() const { return group_targets_ > 1; }
  /// The floats between the planes of a staged pixel, when it has one for each of a group's sources.
  static Index plane_pitch(Index targets) { return round_up(targets, line_floats); }
  /// The source that a tap brings to a target, or -1.
  Index source_of(int axis, Index target, Index tap) const;
  /// The distance between targets that share their sources, and by how many taps the window advances between them.
  Index spacing_along(int axis) const {
    const ConvAxis& along = geometry_.axes[axis];
    return transposed() || along.dilation == 1 ? along.dilation : along.dilation * advance_of(along) / along.stride;
  }
  static Index advance_of(const ConvAxis& axis) {
    return axis.dilation == 1 ? axis.stride : axis.stride / std::gcd(axis.stride, axis.dilation);
  }
  const ChannelwiseKernels::Variant& variant_for(Index taps, Index stride) const;
  void add_passes(Range strip, Index first_target, Index first_source, const AnyPixels& sources,
                  const BoxTarget& targets, Tables& tables) const;
  void sweep_tiles(const Job& job) const;
  /// Sweeps the box, and then each position in the padding that stands for a part of it, along `axis` and those after.
  void fold(const Job& job, int axis) const;
  template <class Copy>
  void for_each_weight_block(const Filter& filter, Range units, const Copy& copy) const;
  /// Narrow weights are converted fastest as one run, apart from their transposition. Calls `body(units, first weight,
  /// weights, buffer)` for chunks that fit in a buffer on the stack, unless that does not suit the filter.
  template <class Body>
  bool for_each_narrow_chunk(const Filter& filter, Range units, const Body& body) const;

  // These drive the sliding kernels, in sweep_bands.cpp.
  const SlideKernels::Variant* slide_variant() const;
  /// Fills in the lines of a band that starts at a row of targets, and gives how many of `rows` it takes.
  Index place_band(Index first_row, Index rows, Index most, Index first_source, Index source_stride,
                   BandLines& lines) const;
  /// Calls `body(source offset, target offset, rows)` for each band of one image of a box, with its `lines` filled in.
  template <class Body>
  void for_each_band(const Job& job, Index image, Index most_rows, BandLines& lines, const Body& body) const;
  Banding banding_of(const Job& job) const;
  /// Writes the table of steps for a strip of the box's columns, in so many images.
  void list_steps(const Job& job, Range strip, Index images, Index* step) const;
  void slide(const Job& job) const;

  // These drive the cascading kernels, in sweep_bands.cpp too.
  const CascadeKernels::Variant* cascade_variant() const;
  /// Writes the steps for a run of the box's columns that share their sources, and gives their end.
  CascadeStep* list_run(const Job& job, Index first, Index count, CascadeStep* steps) const;
  CascadeStep* list_runs(const Job& job, Range strip, CascadeStep* steps) const;
  void cascade(Job job) const;

  // These drive the patch kernels, in sweep_patches.cpp.
  /// The groups in a vector, or 0 if the kernels do not suit.
  static Index groups_per_patch(const Machine& machine, const ConvGeometry& geometry, Kind kind);
  /// Cuts some targets along an axis into runs of at most `most`, and calls `body` with each.
  template <class Body>
  void for_each_patch_run(const Job& job, int axis, Range targets, Index most, const Body& body) const;
  /// Runs a band of patches for each vector of channels. `patch` comes with its input and lines.
  void run_patches(const Job& job, Index offset, std::span<const PatchRun> runs, Index rows, Patch& patch) const;
  void sweep_patches(const Job& job) const;

  const Machine& machine_;
  ConvGeometry geometry_;
  Kind kind_;
  Image source_;
  Image target_;
  /// Whether the sources or the targets are.
  bool narrow_;
  bool cached_ = false;
  Index lanes_;
  Index unit_lanes_;
  Index group_sources_;
  Index group_targets_;
  Index channels_;
  Index patch_groups_;
  Index vector_targets_;
  Index unit_targets_;
  std::vector<std::int32_t> permutations_;
  /// The sliding kernels, if they suit.
  const SlideKernels::Variant* slide_ = nullptr;
  /// What takes their place, above all for narrow floats, if that suits too.
  const CascadeKernels::Variant* cascade_ = nullptr;
};

inline Index Sweep::source_of(int axis, Index target, Index tap) const {
  const ConvAxis& along = geometry_.axes[axis];
  if (!transposed()) return border_source(along.position(target, tap), along.input, geometry_.border);
  const Index distance = target - along.position(0, tap);
  if (distance < 0) return -1;
  const Index source = along.stride == 1 ? distance : along.stride == 2 ? distance / 2 : distance / along.stride;
  return source * along.stride == distance && source < along.output ? source : -1;
}

}  // namespace ranvier::detail::cpu

// One axis of any convolution, as a sum of short ones at stride 1, which are what Winograd's method takes.
//
// Taps that are a stride apart slide over one lattice of inputs. Each such set is cut into runs that fit the slots of
// F(m,r), and each run reads its own window of a tile's inputs. Windows are summed over, like channels. In a transposed
// convolution the stride deals the outputs into phases instead, each with its own taps, and the phases share windows.
#pragma once

#include <algorithm>

#include "cpu/kernels/winograd.hpp"
#include "cpu/plans/conv/image.hpp"

namespace ranvier::detail::cpu {

class WinogradAxis {
 public:
  /// Slot j of a tile that starts at step i holds the input at i · stride + shift + j · stride · spacing.
  struct Window {
    Index shift;
    /// The slots that have a tap in any phase.
    Range slots;
  };
  struct Run {
    Range slots;
    Index first_tap;
    Index tap_step;

    Index tap(Index slot) const { return first_tap + slot * tap_step; }
  };
  /// A step is one output of each phase. A tile has `steps` of them, `spacing` apart.
  struct Tile {
    Index first;
    Index steps;
  };
  using Offsets = std::array<Index, most_axis_points>;

  /// If `transposed`, the axis's outputs are read and its inputs written. That needs a border of zeros, and either no
  /// stride or no dilation.
  WinogradAxis(const ConvAxis& axis, Border border, bool transposed, WinogradForm form);

  const WinogradForm& form() const { return form_; }
  Index phases() const { return phases_; }
  /// Inputs to a step.
  Index stride() const { return stride_; }
  Index windows() const { return windows_; }
  Index tiles() const { return tiles_; }
  /// Whether tiles lie between each other's outputs, as under a dilation.
  bool interleaved() const { return spacing_ > 1; }

  Window window(Index index) const;
  Run run(Index phase, Index window) const;
  Tile tile(Index index) const;
  /// The points at which taps in these slots are not all transformed to zero.
  Range points_of(Range slots) const;
  /// A tile's products, over all runs: if it has all its steps, and on average.
  struct Products {
    Index most;
    double mean;
  };
  Products products() const;

  /// The pixels that some tiles write and read, and the most that so many tiles can.
  Range outputs_of(Range tiles) const;
  Range inputs_of(Range tiles) const;
  Index most_outputs(Index tiles) const { return std::min(most_steps(tiles) * phases_, outputs_); }
  Index most_inputs(Index tiles) const;

  /// Where a tile's inputs are, from pixel `origin`; `no_offset` for padding and for what a short tile does not read.
  /// An input that meets no tap must only be finite, so it repeats its neighbour.
  void find_inputs(Tile tile, const Window& window, Index origin, Index stride, Offsets& offsets) const {
    const Index last = window.slots.end + tile.steps - 2;
    for (Index i = 0; i < form_.points(); ++i) {
      const Index position = input_at(tile, window, std::clamp(i, window.slots.begin, last));
      const Index source = i <= last || tile.steps == form_.outputs ? border_source(position, inputs_, border_) : -1;
      offsets[static_cast<std::size_t>(i)] = source < 0 ? no_offset : (source - origin) * stride;
    }
  }
  Index input_at(Tile tile, const Window& window, Index slot) const {
    return (tile.first + slot * spacing_) * stride_ + window.shift;
  }
  /// Whether a tile has all its inputs, or outputs, so that they lie as those of any other such tile do.
  bool has_inputs(Tile tile, const Window& window) const {
    return tile.steps == form_.outputs && input_at(tile, window, window.slots.begin) >= 0 &&
           input_at(tile, window, window.slots.end + tile.steps - 2) < inputs_;
  }
  bool has_outputs(Tile tile, Index phase) const {
    return (tile.first + (form_.outputs - 1) * spacing_) * phases_ + phase < outputs_;
  }
  void find_outputs(Tile tile, Index phase, Index origin, Index stride, Offsets& offsets) const {
    Index position = tile.first * phases_ + phase;
    for (Index i = 0; i < form_.outputs; ++i, position += phases_ * spacing_)
      offsets[static_cast<std::size_t>(i)] = position < outputs_ ? (position - origin) * stride : no_offset;
  }

 private:
  Index most_steps(Index tiles) const { return std::min((tiles + 2 * (spacing_ - 1)) * form_.outputs, steps_); }

  ConvAxis axis_;
  Border border_;
  bool transposed_;
  WinogradForm form_;
  Index inputs_;
  Index outputs_;
  Index phases_;
  Index steps_;
  Index stride_;
  Index spacing_;
  Index tap_step_;
  /// Transposed: the inputs that step 0 reads.
  Range shifts_{};
  Index windows_;
  Index tiles_;
};

}  // namespace ranvier::detail::cpu

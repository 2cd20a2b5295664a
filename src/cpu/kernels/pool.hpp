// Pooling with channels in the lanes of a vector. Padding is the plan's business: it passes only taps inside the input.
#pragma once

#include <array>
#include <cstdint>
#include <ranvier/dtype.hpp>
#include <span>

#include "base/math.hpp"
#include "cpu/kernels/by_type.hpp"
#include "cpu/kernels/stores.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// The taps of a row of windows, each a run of adjacent channels.
template <class T>
struct Taps {
  /// The first tap of the first window.
  PointerTo<T> data;
  Index window_stride;
  /// Between taps, along depth, height and width.
  std::array<Index, 3> strides;

  template <class Typed>
  Taps<Typed> as() const {
    return {data.template as<Typed>(), window_stride, strides};
  }
};

/// One run of adjacent channels for each window of a row.
template <class T>
struct PerWindow {
  PointerTo<T> data;
  Index stride;

  template <class Typed>
  PerWindow<Typed> as() const {
    return {data.template as<Typed>(), stride};
  }
};

/// A row of windows that all have the same shape.
struct WindowRow {
  Index windows;
  Index channels;
  /// Along depth, height and width; each at least 1.
  std::array<Index, 3> taps;
  /// For averages.
  float divisor;
  /// Whether the image overflows L2, and is fetched ahead.
  bool fetches;
  /// For results but winners. If they are streamed, they are whole lines, and the caller completes the stores.
  StoreMode mode = StoreMode::plain;
  /// Windows are visited this far apart, so that a long row is read as several streams.
  Index leap = 1;
};

/// How the taps of a row of windows are numbered, modulo 2³². A window's winner is the number of its largest tap. The
/// bits of winners are kept in floats, so that they are staged like any tile.
struct TapNumbers {
  std::uint32_t first;
  std::uint32_t window_stride;
  std::array<std::uint32_t, 3> strides;
};

/// Where the winners of a row of windows are: in a tile, or else in a tensor of compact indices.
struct Winners {
  float* tile;
  std::uint8_t* bytes;
  Index stride;
};

/// The i32 or i64 indices of a row of windows, and the places of its taps.
struct WindowPlaces {
  const void* indices;
  DType dtype;
  Index stride;
  TapNumbers of_taps;
};

/// Along one axis, the windows that have a tap at some input. They are evenly spaced, and so are those taps' numbers.
struct Cover {
  Index first_window;
  std::uint32_t count;
  std::uint32_t first_number;
};

/// A row of inputs, and the rows of windows that reach it.
struct CoveredRow {
  struct Source {
    /// Where window 0 of the row would be, in the gradients and in the winners.
    Index gradients;
    Index winners;
    /// What depth and height add to the numbers.
    std::uint32_t number;
  };
  std::span<const Source> sources;
  /// One for each input.
  std::span<const Cover> covers;
  /// Between the windows of a cover.
  Index window_step;
  std::uint32_t number_step;
  Index channels;
  StoreMode mode;
};

/// For windows of 3×3 taps at a stride of 2, whose winners count taps. Quad w is the 2×2 inputs at which window w of a
/// row starts, so only windows w − 1 and w, of this row and of the one above, reach it.
struct QuadRow {
  Range quads;
  /// The windows that each row has, and whether there is a row above and an own one.
  Range windows;
  std::array<bool, 2> has_windows;
  /// Where the first quad starts, the inputs that may be written along the width, and whether each row may be.
  Index first_input;
  Range inputs;
  std::array<bool, 2> has_inputs;
  Index channels;
  StoreMode mode;

  /// Element (r, c) is at `offset + r * row_stride + c * stride`, for rows from 0 and columns as numbered above.
  struct Place {
    Index offset;
    Index row_stride;
    Index stride;
  };
  Place gradients;
  Place winners;
  Place grad_input;
};

/// The operands of one call have one type.
struct WindowKernels {
  void (*max)(const WindowRow& row, const Taps<AnyFloat>& input, const PerWindow<AnyFloat>& output);
  /// The output may be null.
  void (*max_with_winners)(const WindowRow& row, const Taps<AnyFloat>& input, const PerWindow<AnyFloat>& output,
                           const TapNumbers& numbers, const Winners& winners);
  void (*average)(const WindowRow& row, const Taps<AnyFloat>& input, const PerWindow<AnyFloat>& output);

  // These write every tap of windows that do not overlap. A window has fewer than 2³¹ taps.
  void (*max_backward)(const WindowRow& row, const PerWindow<AnyFloat>& grad_output, const Taps<AnyFloat>& input,
                       const Taps<AnyFloat>& grad_input);
  /// Returns the largest of the indices.
  Index (*compact_backward)(const WindowRow& row, const PerWindow<AnyFloat>& grad_output, const TapNumbers& numbers,
                            PerWindow<const std::uint8_t> indices, const Taps<AnyFloat>& grad_input);
  void (*average_backward)(const WindowRow& row, const PerWindow<AnyFloat>& grad_output,
                           const Taps<AnyFloat>& grad_input);
};

struct PoolKernels {
  ByType<WindowKernels> windows;
  /// Writes to each input the sum, in order, of the gradients of the windows that it won, or without winners of all
  /// that cover it.
  void (*gather)(const CoveredRow& row, PerWindow<const float> gradients, PerWindow<const float> winners,
                 PerWindow<float> grad_input);
  /// The same for a row of quads. Returns the largest of its own windows' winners, whose stride it does not use.
  Index (*gather_quads)(const QuadRow& row, const float* gradients, const Winners& winners, float* grad_input);

  /// to[i * stride] = winners[i], as u8 or i64.
  void (*write_winners)(const float* winners, void* to, DType dtype, Index stride, Index count);
  /// winners[i] = from[i * stride]. Returns the largest.
  Index (*read_winners)(const std::uint8_t* from, Index stride, float* winners, Index count);
  /// Makes each winner the number of the tap at its index's place. Returns whether all have such a tap.
  bool (*number_places)(const WindowRow& row, const WindowPlaces& places, const TapNumbers& numbers,
                        PerWindow<float> winners);
  /// Row p of `sums` is the sum of the first `rows` rows of plane p. Rows of `width` elements have no gaps between
  /// them.
  void (*add_plane_rows)(AnyFloats input, Index plane_stride, Index planes, Index rows, Index width, float* sums);
};

const PoolKernels& pool_kernels(Isa isa);

}  // namespace ranvier::detail::cpu

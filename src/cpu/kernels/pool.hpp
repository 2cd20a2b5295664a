// Pooling with channels in the lanes of a vector. Padding is the plan's business: it passes only taps inside the input.
#pragma once

#include <array>

#include "base/math.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// The taps of a row of windows, each a run of adjacent channels.
template <class T>
struct Taps {
  /// The first tap of the first window.
  T* data;
  Index window_stride;
  /// Between taps, along depth, height and width.
  std::array<Index, 3> strides;
};

/// One run of adjacent channels for each window of a row.
template <class T>
struct PerWindow {
  T* data;
  Index stride;
};

/// A row of windows that all have the same shape.
struct WindowRow {
  Index windows;
  Index channels;
  /// Along depth, height and width; each at least 1.
  std::array<Index, 3> taps;
  /// For averages.
  float divisor;
  /// Whether gradients are added to what is there, as they must be if windows overlap.
  bool accumulate;
};

struct PoolKernels {
  void (*max)(const WindowRow& row, const Taps<const float>& input, PerWindow<float> output);
  void (*average)(const WindowRow& row, const Taps<const float>& input, PerWindow<float> output);
  /// A window has fewer than 2³¹ taps.
  void (*max_backward)(const WindowRow& row, PerWindow<const float> grad_output, const Taps<const float>& input,
                       const Taps<float>& grad_input);
  void (*average_backward)(const WindowRow& row, PerWindow<const float> grad_output, const Taps<float>& grad_input);

  // Global averages of `planes` adjacent planes of `pixels` adjacent floats, with pixels in the lanes.
  void (*average_planes)(const float* input, float* output, Index planes, Index pixels);
  void (*average_planes_backward)(const float* grad_output, float* grad_input, Index planes, Index pixels);
};

const PoolKernels& pool_kernels(Isa isa);

}  // namespace ranvier::detail::cpu

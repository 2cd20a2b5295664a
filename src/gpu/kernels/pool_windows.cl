// Where the windows of a pooling lie along one axis. This follows PoolAxis in src/ops/pool.hpp.
#include "pixels.cl"

enum { INPUT, OUTPUT, TAPS, STRIDE, DILATION, PADDING, PADDING_END, UNEVEN };
typedef Sizes PoolAxis;

typedef struct {
  /// The place of tap 0, which is negative in the padding.
  long start;
  /// The taps that are inside the input.
  Range inside;
  /// How many are inside the input or its padding.
  long padded;
} Window;

FUNCTION Window window_of(PoolAxis axis, long number) {
  Window window;
  window.inside.begin = 0;
  if (axis.at[UNEVEN]) {
    window.start = quotient(number * axis.at[INPUT], axis.at[OUTPUT]);
    window.padded = divided_up((number + 1) * axis.at[INPUT], axis.at[OUTPUT]) - window.start;
    window.inside.end = window.padded;
    return window;
  }
  window.start = number * axis.at[STRIDE] - axis.at[PADDING];
  const long room = axis.at[INPUT] - window.start;
  if (window.start < 0) window.inside.begin = divided_up(-window.start, axis.at[DILATION]);
  window.inside.end = min(axis.at[TAPS], divided_up(room, axis.at[DILATION]));
  window.padded = min(axis.at[TAPS], divided_up(room + axis.at[PADDING_END], axis.at[DILATION]));
  return window;
}

FUNCTION float divisor_of(Window window, bool counts_padding) {
  return (float)(counts_padding ? window.padded : window.inside.end - window.inside.begin);
}

/// The tap at a place of the input, or -1.
FUNCTION long tap_at(PoolAxis axis, Window window, long place) {
  const long distance = place - window.start;
  const long tap = distance < 0 ? -1 : divided(distance, axis.at[DILATION]);
  return tap * axis.at[DILATION] == distance && tap < window.inside.end ? tap : -1;
}

/// The windows that span a place.
FUNCTION Range windows_over(PoolAxis axis, long place) {
  Range windows;
  if (axis.at[UNEVEN]) {
    windows.begin = divided(place * axis.at[OUTPUT], axis.at[INPUT]);
    windows.end = divided_up((place + 1) * axis.at[OUTPUT], axis.at[INPUT]);
    return windows;
  }
  const long padded = place + axis.at[PADDING];
  const long earliest = padded - (axis.at[TAPS] - 1) * axis.at[DILATION];
  windows.begin = earliest > 0 ? divided_up(earliest, axis.at[STRIDE]) : 0;
  windows.end = min(axis.at[OUTPUT], divided(padded, axis.at[STRIDE]) + 1);
  return windows;
}

/// An index is a tap of the window if it is a byte, and otherwise a place in the plane.
FUNCTION bool is_compact(Tensor indices) { return !indices.floating && indices.type == U8; }

// The walk of pooling and resampling over [N,C,D,H,W]. A thread takes one pixel of several channels, which share the
// work of finding its sources. They lie far apart, so that neighbouring threads are neighbours in either layout.
#include "total.cl"

enum { CHANNELS = 4 };
/// The places in a `PixelWalk`. Of the two runs of channels, one has the size 1.
enum { INNER_RUN, WALK_WIDTH, WALK_HEIGHT, WALK_DEPTH, OUTER_RUN, WALK_CHANNELS, WALK_ITEMS };
typedef Sizes PixelWalk;

#define EACH_CHANNEL(c) UNROLL for (int c = 0; c < CHANNELS; ++c)
#define EACH_AXIS(axis) UNROLL for (int axis = 0; axis < 3; ++axis)

typedef struct {
  long sample;
  /// One that is not real repeats the last, so it may be read.
  long channel[CHANNELS];
  bool real[CHANNELS];
  long at[3];
} Pixel;

typedef struct {
  long begin;
  long end;
} Range;

// Many sizes are 1, and are then so for all threads.

FUNCTION long divided(long a, long b) { return b == 1 ? a : quotient(a, b); }
FUNCTION long divided_up(long a, long b) { return divided(a + b - 1, b); }
FUNCTION long next_digit(long* item, long size) { return size == 1 ? 0 : take_digit(item, size); }

FUNCTION Pixel pixel_of(long item, PixelWalk walk) {
  Pixel pixel;
  long first = next_digit(&item, walk.at[INNER_RUN]);
  pixel.at[2] = next_digit(&item, walk.at[WALK_WIDTH]);
  pixel.at[1] = next_digit(&item, walk.at[WALK_HEIGHT]);
  pixel.at[0] = next_digit(&item, walk.at[WALK_DEPTH]);
  first += next_digit(&item, walk.at[OUTER_RUN]);
  pixel.sample = item;
  EACH_CHANNEL(c) {
    const long channel = first + c * walk.at[INNER_RUN] * walk.at[OUTER_RUN];
    pixel.real[c] = channel < walk.at[WALK_CHANNELS];
    pixel.channel[c] = min(channel, walk.at[WALK_CHANNELS] - 1);
  }
  return pixel;
}

FUNCTION long plane_offset(Tensor t, long sample, long channel) {
  return sample * t.stride.at[0] + channel * t.stride.at[1];
}
FUNCTION long place_offset(Tensor t, long z, long y, long x) {
  return z * t.stride.at[2] + y * t.stride.at[3] + x * t.stride.at[4];
}
FUNCTION long pixel_offset(Tensor t, Pixel pixel, long channel) {
  return plane_offset(t, pixel.sample, channel) + place_offset(t, pixel.at[0], pixel.at[1], pixel.at[2]);
}

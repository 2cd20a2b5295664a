// Max and average pooling. Along each axis, `parts` neighbouring results share out the taps of one window.
#include "pool_windows.cl"

/// One thread's share of a window along one axis.
typedef struct {
  Window window;
  long first_tap;
  long tap_step;
  long dilation;
} Share;

FUNCTION Share share_of(PoolAxis axis, long result, long parts) {
  Share share;
  const long part = next_digit(&result, parts);
  share.window = window_of(axis, result);
  share.first_tap = share.window.inside.begin + part;
  share.tap_step = parts;
  share.dilation = axis.at[DILATION];
  return share;
}

#define EACH_TAP(tap, place, share)                                                                                  \
  for (long tap = share.first_tap, place = share.window.start + tap * share.dilation; tap < share.window.inside.end; \
       tap += share.tap_step, place += share.tap_step * share.dilation)

FUNCTION void average_pool(Tensor input, Tensor output, PixelWalk walk, PoolAxis depth, PoolAxis height, PoolAxis width,
                           Sizes parts, long counts_padding) {
  FOR_EACH(item, walk.at[WALK_ITEMS]) {
    const Pixel pixel = pixel_of(item, walk);
    const Share slab = share_of(depth, pixel.at[0], parts.at[0]);
    const Share rows = share_of(height, pixel.at[1], parts.at[1]);
    const Share columns = share_of(width, pixel.at[2], parts.at[2]);
    Total sums[CHANNELS];
    EACH_CHANNEL(c) sums[c] = no_total();
    EACH_TAP(i, z, slab) EACH_TAP(j, y, rows) EACH_TAP(k, x, columns) {
      const long place = place_offset(input, z, y, x);
      EACH_CHANNEL(c) add_to_total(&sums[c], load(input, plane_offset(input, pixel.sample, pixel.channel[c]) + place));
    }
    const float divisor = divisor_of(slab.window, counts_padding) * divisor_of(rows.window, counts_padding) *
                          divisor_of(columns.window, counts_padding);
    EACH_CHANNEL(c) {
      if (pixel.real[c])
        store(output, pixel_offset(output, pixel, pixel.channel[c]), value_of_total(sums[c]) / fmax(divisor, 1.0f));
    }
  }
}

/// Whether a value is to replace the best so far: the first of the largest wins, or the last NaN. An index of -1 stands
/// for no value.
FUNCTION bool beats(float value, long index, float best, long best_index) {
  if (index < 0 || best_index < 0) return index >= 0;
  if (isnan(value)) return !isnan(best) || index > best_index;
  return value > best || (value == best && index < best_index);
}

/// If the input holds the maxima of parts, `origins` may hold their indices.
FUNCTION void max_pool(Tensor input, Tensor origins, Tensor output, Tensor indices, PixelWalk walk, PoolAxis depth,
                       PoolAxis height, PoolAxis width, Sizes parts) {
  FOR_EACH(item, walk.at[WALK_ITEMS]) {
    const Pixel pixel = pixel_of(item, walk);
    const Share slab = share_of(depth, pixel.at[0], parts.at[0]);
    const Share rows = share_of(height, pixel.at[1], parts.at[1]);
    const Share columns = share_of(width, pixel.at[2], parts.at[2]);
    float best[CHANNELS];
    long best_index[CHANNELS];
    EACH_CHANNEL(c) {
      best[c] = -INFINITY;
      best_index[c] = -1;
    }
    EACH_TAP(i, z, slab) EACH_TAP(j, y, rows) EACH_TAP(k, x, columns) {
      const long own_index = is_compact(indices) ? (i * height.at[TAPS] + j) * width.at[TAPS] + k
                                                 : (z * height.at[INPUT] + y) * width.at[INPUT] + x;
      EACH_CHANNEL(c) {
        const long offset = plane_offset(input, pixel.sample, pixel.channel[c]) + place_offset(input, z, y, x);
        const float value = load(input, offset);
        const long index = present(origins) ? load_integer(origins, offset) : own_index;
        if (present(origins) ? beats(value, index, best[c], best_index[c])
                             : value > best[c] || isnan(value) || (present(indices) && best_index[c] < 0)) {
          best[c] = value;
          best_index[c] = index;
        }
      }
    }
    EACH_CHANNEL(c) {
      if (!pixel.real[c]) continue;
      const long offset = pixel_offset(output, pixel, pixel.channel[c]);
      if (output.floating) {
        store(output, offset, best[c]);
      } else {
        store_integer(output, offset, (long)fmax(best[c], output.type == I8 ? -128.0f : 0.0f));
      }
      const long index = is_compact(indices) && best_index[c] < 0 ? 0 : best_index[c];
      if (present(indices)) store_integer(indices, pixel_offset(indices, pixel, pixel.channel[c]), index);
    }
  }
}

// The gradients of pooling. Each input gathers from the windows over it, so that nothing is added atomically.
//
// A caller's index may also be a *stray*, which points outside its window. `strays` is an i32 flag for each plane: the
// gather clears it, the check of the indices sets it, and a flagged plane is then done again as a scatter.
#include "pool_windows.cl"

/// Without indices, it is the gradient of an average.
FUNCTION void gather_windows(Tensor grad_output, Tensor indices, Tensor grad_input, Tensor strays, PixelWalk walk,
                             PoolAxis depth, PoolAxis height, PoolAxis width, long counts_padding) {
  FOR_EACH(item, walk.at[WALK_ITEMS]) {
    const Pixel pixel = pixel_of(item, walk);
    const long place = (pixel.at[0] * height.at[INPUT] + pixel.at[1]) * width.at[INPUT] + pixel.at[2];
    const Range slabs = windows_over(depth, pixel.at[0]);
    const Range rows = windows_over(height, pixel.at[1]);
    const Range columns = windows_over(width, pixel.at[2]);
    Total sums[CHANNELS];
    EACH_CHANNEL(c) sums[c] = no_total();
    for (long z = slabs.begin; z < slabs.end; ++z) {
      const Window slab = window_of(depth, z);
      const long i = tap_at(depth, slab, pixel.at[0]);
      for (long y = rows.begin; y < rows.end && i >= 0; ++y) {
        const Window row = window_of(height, y);
        const long j = tap_at(height, row, pixel.at[1]);
        for (long x = columns.begin; x < columns.end && j >= 0; ++x) {
          const Window column = window_of(width, x);
          const long k = tap_at(width, column, pixel.at[2]);
          if (k < 0) continue;
          const long wanted = is_compact(indices) ? (i * height.at[TAPS] + j) * width.at[TAPS] + k : place;
          const float weight = 1.0f / (divisor_of(slab, counts_padding) * divisor_of(row, counts_padding) *
                                       divisor_of(column, counts_padding));
          EACH_CHANNEL(c) {
            const long channel = pixel.channel[c];
            float term = load(grad_output,
                              plane_offset(grad_output, pixel.sample, channel) + place_offset(grad_output, z, y, x));
            if (present(indices)) {
              const long offset = plane_offset(indices, pixel.sample, channel) + place_offset(indices, z, y, x);
              if (load_integer(indices, offset) != wanted) term = 0.0f;
            } else {
              term *= weight;
            }
            add_to_total(&sums[c], term);
          }
        }
      }
    }
    EACH_CHANNEL(c) {
      if (!pixel.real[c]) continue;
      store(grad_input, pixel_offset(grad_input, pixel, pixel.channel[c]), value_of_total(sums[c]));
      if (present(strays) && place == 0) store_integer(strays, plane_offset(strays, pixel.sample, pixel.channel[c]), 0);
    }
  }
}

/// An index must be from -1 up to `end`.
FUNCTION void check_pool_indices(Tensor indices, Tensor strays, PixelWalk walk, PoolAxis depth, PoolAxis height,
                                 PoolAxis width, long end, Fault fault) {
  FOR_EACH(item, walk.at[WALK_ITEMS]) {
    const Pixel pixel = pixel_of(item, walk);
    const Window slab = window_of(depth, pixel.at[0]);
    const Window row = window_of(height, pixel.at[1]);
    const Window column = window_of(width, pixel.at[2]);
    EACH_CHANNEL(c) {
      long index = load_integer(indices, pixel_offset(indices, pixel, pixel.channel[c]));
      if (index < -1 || index >= end) {
        const long slabs = (pixel.sample * walk.at[WALK_CHANNELS] + pixel.channel[c]) * depth.at[OUTPUT] + pixel.at[0];
        report(fault, (slabs * height.at[OUTPUT] + pixel.at[1]) * width.at[OUTPUT] + pixel.at[2], index, end - 1);
      } else if (present(strays) && index >= 0) {
        const long x = next_digit(&index, width.at[INPUT]);
        const long y = next_digit(&index, height.at[INPUT]);
        if (tap_at(depth, slab, index) < 0 || tap_at(height, row, y) < 0 || tap_at(width, column, x) < 0) {
          atomic_cmpxchg((GLOBAL int*)strays.data + plane_offset(strays, pixel.sample, pixel.channel[c]), 0, 1);
        }
      }
    }
  }
}

/// Of a place in the flattened spatial axes of a tensor of this shape.
FUNCTION long flat_offset(Tensor t, Sizes shape, long plane, long place) {
  const long channel = take_digit(&plane, shape.at[1]);
  const long x = take_digit(&place, shape.at[4]);
  const long y = take_digit(&place, shape.at[3]);
  return plane_offset(t, plane, channel) + place_offset(t, place, y, x);
}

/// A work-group takes a flagged plane, and sums it in its own row of `sums`, THREADS windows at a time. Of those that
/// point to one place, the first adds for all.
FUNCTION void scatter_strays(Tensor grad_output, Tensor indices, Tensor strays, Tensor sums, Tensor grad_input,
                             Sizes output_shape, Sizes input_shape, SHARED long* places, SHARED float* terms) {
  const int thread = thread_id();
  const long row = group_id() * sums.stride.at[0];
  for (long plane = group_id(); plane < input_shape.at[0] * input_shape.at[1]; plane += group_count()) {
    const long flagged = load_integer(strays, plane);
    const long inputs = flagged * input_shape.at[2] * input_shape.at[3] * input_shape.at[4];
    const long windows = flagged * output_shape.at[2] * output_shape.at[3] * output_shape.at[4];
    for (long place = thread; place < inputs; place += THREADS) store(sums, row + place, 0.0f);
    for (long first = 0; first < windows; first += THREADS) {
      const long window = min(first + thread, windows - 1);
      const long place = load_integer(indices, flat_offset(indices, output_shape, plane, window));
      const bool adds = first + thread < windows && place >= 0 && place < inputs;
      places[thread] = adds ? place : -1;
      terms[thread] = load(grad_output, flat_offset(grad_output, output_shape, plane, window));
      sync_group();
      bool leads = adds;
      float sum = 0.0f;
      for (int other = 0; other < THREADS && leads; ++other) {
        if (places[other] != place) continue;
        leads = other >= thread;
        sum += terms[other];
      }
      if (leads) store(sums, row + place, load(sums, row + place) + sum);
      sync_group();
    }
    for (long place = thread; place < inputs; place += THREADS) {
      store(grad_input, flat_offset(grad_input, input_shape, plane, place), load(sums, row + place));
    }
  }
}

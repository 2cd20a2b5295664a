// Resampling and its gradient are one gather, by small tables that have a row for each position of each axis:
//
//   ranges   [rows,2]  the sources of a result: the inputs of an output, or going backward the outputs of an input
//   weights  [rows,4]  those of an output, with that of input j in column j % 4
#include "pixels.cl"

/// Output i lies at input (i · STEP + START) / UNIT, in integers that may wrap around, though UNIT is below 2⁵⁴. That
/// is within a few inputs of i · RATIO / 2³² + FIRST, so the remainder is exact.
enum { INPUT, OUTPUT, STEP, START, UNIT, RATIO, FIRST, SUPPORT };
typedef Sizes ResampleAxis;

typedef struct {
  long below;
  /// The distances to that input and to the next.
  float past;
  float short_of;
} Place;

/// Whether a place that is `distance` / `unit` from an integer becomes it in f64, which the op is defined in.
FUNCTION bool rounds_away(long distance, long unit, long below) {
  if (distance > 2 * below + 2) return false;
  int shift = 54;
  for (long rest = below; rest > 0; rest >>= 1) --shift;
  return distance <= unit >> shift;
}

FUNCTION Place place_of(ResampleAxis axis, long output) {
  const long unit = axis.at[UNIT];
  const ulong i = (ulong)output;
  const ulong ratio = (ulong)axis.at[RATIO];
  const ulong low = 0xffffffffu;
  long below =
      axis.at[FIRST] + (long)(i * (ratio >> 32) + (i >> 32) * (ratio & low) + ((i & low) * (ratio & low) >> 32));
  long rest = (long)(i * (ulong)axis.at[STEP] + (ulong)axis.at[START] - (ulong)below * (ulong)unit);
  for (; rest < 0; rest += unit) --below;
  for (; rest >= unit; rest -= unit) ++below;
  if (rounds_away(unit - rest, unit, below)) {
    ++below;
    rest = 0;
  } else if (rounds_away(rest, unit, below)) {
    rest = 0;
  }
  const Place place = {below, (float)rest / (float)unit, (float)(unit - rest) / (float)unit};
  return place;
}

FUNCTION long nearest_input(ResampleAxis axis, long input) { return clamp(input, (long)0, axis.at[INPUT] - 1); }

/// Neither end falls as the outputs go on.
FUNCTION Range reach_of(ResampleAxis axis, Place place) {
  const long first = axis.at[SUPPORT] == 4 ? place.below - 1 : place.below;
  const Range reach = {nearest_input(axis, first), nearest_input(axis, first + axis.at[SUPPORT] - 1) + 1};
  return reach;
}

/// Keys's cubic is written as products, which keep their precision where it is near 0.
FUNCTION float weight_in_column(ResampleAxis axis, Place place, int column) {
  const Range reach = reach_of(axis, place);
  if (reach.end - reach.begin == 1) return (reach.begin & 3) == column ? 1.0f : 0.0f;
  const bool cubic = axis.at[SUPPORT] == 4;
  float weight = 0.0f;
  for (int tap = -1; tap <= 2; ++tap) {
    if ((nearest_input(axis, place.below + tap) & 3) != column) continue;
    const float t = tap <= 0 ? place.past : place.short_of;
    const float u = tap <= 0 ? place.short_of : place.past;
    if (tap == 0 || tap == 1) {
      weight += cubic ? u * (1.0f + t - 1.25f * t * t) : u;
    } else if (cubic) {
      weight -= 0.75f * t * u * u;
    }
  }
  return weight;
}

/// The first output whose reach begins after an input, or ends after it.
FUNCTION long first_output_past(ResampleAxis axis, long input, bool by_end) {
  Range outputs = {0, axis.at[OUTPUT]};
  while (outputs.begin < outputs.end) {
    const long middle = (outputs.begin + outputs.end) >> 1;
    const Range reach = reach_of(axis, place_of(axis, middle));
    if ((by_end ? reach.end : reach.begin) > input) {
      outputs.end = middle;
    } else {
      outputs.begin = middle + 1;
    }
  }
  return outputs.begin;
}

/// `starts` has the first row of each axis, and then the number of rows.
FUNCTION void resample_tables(Tensor ranges, Tensor weights, Sizes starts, ResampleAxis depth, ResampleAxis height,
                              ResampleAxis width, long backward) {
  FOR_EACH(row, starts.at[3]) {
    const ResampleAxis axis = row >= starts.at[2] ? width : row >= starts.at[1] ? height : depth;
    const long position = row - (row >= starts.at[2] ? starts.at[2] : row >= starts.at[1] ? starts.at[1] : 0);
    const Place place = place_of(axis, min(position, axis.at[OUTPUT] - 1));
    for (int column = 0; column < 4; ++column) store(weights, 4 * row + column, weight_in_column(axis, place, column));
    const Range reach = reach_of(axis, place);
    for (int end = 0; end < 2; ++end) {
      const long bound = backward ? first_output_past(axis, position, !end) : end ? reach.end : reach.begin;
      store_integer(ranges, 2 * row + end, bound);
    }
  }
}

/// One thread's share of the sources of a result along one axis. The weight of source s is at `weight + s · 4` going
/// backward, and otherwise at `weight + s % 4`.
typedef struct {
  long begin;
  long end;
  long parts;
  long weight;
} Sources;

FUNCTION Sources sources_of(Tensor ranges, long first_row, long result, long parts, bool backward) {
  const long part = next_digit(&result, parts);
  const long row = first_row + result;
  const Sources sources = {load_integer(ranges, 2 * row) + part, load_integer(ranges, 2 * row + 1), parts,
                           backward ? 4 * first_row + (result & 3) : 4 * row};
  return sources;
}

FUNCTION float weight_of(Tensor weights, Sources sources, long source, bool backward) {
  return load(weights, sources.weight + (backward ? 4 * source : source & 3));
}

#define EACH_SOURCE(source, sources) for (long source = sources.begin; source < sources.end; source += sources.parts)

/// Along each axis, `parts` neighbouring results share out the sources of one.
FUNCTION void resample(Tensor from, Tensor ranges, Tensor weights, Tensor to, PixelWalk walk, Sizes starts, Sizes parts,
                       long backward) {
  FOR_EACH(item, walk.at[WALK_ITEMS]) {
    const Pixel pixel = pixel_of(item, walk);
    Sources sources[3];
    EACH_AXIS(axis) sources[axis] = sources_of(ranges, starts.at[axis], pixel.at[axis], parts.at[axis], backward);
    Total sums[CHANNELS];
    EACH_CHANNEL(c) sums[c] = no_total();
    EACH_SOURCE(z, sources[0]) EACH_SOURCE(y, sources[1]) {
      const float row_weight =
          weight_of(weights, sources[0], z, backward) * weight_of(weights, sources[1], y, backward);
      EACH_SOURCE(x, sources[2]) {
        const float weight = row_weight * weight_of(weights, sources[2], x, backward);
        // An infinity beside a whole place is no part of the result.
        if (weight == 0.0f) continue;
        EACH_CHANNEL(c) {
          const long offset = plane_offset(from, pixel.sample, pixel.channel[c]) + place_offset(from, z, y, x);
          add_to_total(&sums[c], weight * load(from, offset));
        }
      }
    }
    EACH_CHANNEL(c) {
      if (pixel.real[c]) store(to, pixel_offset(to, pixel, pixel.channel[c]), value_of_total(sums[c]));
    }
  }
}

// Rounding groups of floats to a few levels, with the same ties as the reference. `most` is the highest level.
#include "lanes.cl"

/// round(value / scale), or 0 if the scale is 0 or NaN.
FUNCTION float steps_of(float value, float scale) { return scale > 0.0f ? rint(value / scale) : 0.0f; }

/// (larger + smaller) / most, rounded only once, though the sum is not a float and may be too large for one.
FUNCTION float share_of_range(float larger, float smaller, float most) {
  const float factor = larger > 1e30f ? 0.25f : 1.0f;
  const float sum = larger * factor + smaller * factor;
  const float lost = smaller * factor - (sum - larger * factor);
  const float share = sum / most;
  return (share + (fma(-share, most, sum) + lost) / most) / factor;
}

/// A run of lanes finds the scale of a group, and its zero point, which goes to `zeros` as a float.
FUNCTION void find_scales(Tensor x, long depth, long span, long groups, long count, float most, bool symmetric,
                          Tensor scale, Tensor zeros, int lanes, SHARED float* shared) {
  const int lane = thread_id() & (lanes - 1);
  const long item = group_id() * (THREADS / lanes) + thread_id() / lanes;
  long row = item;
  const long group = take_digit(&row, groups);
  const long end = item < count ? min((group + 1) * span, depth) : 0;
  float above = 0.0f;
  float below = 0.0f;
  for (long place = group * span + lane; place < end; place += lanes) {
    const float value = load(x, row * x.stride.at[0] + place * x.stride.at[1]);
    above = fmax(above, isnan(value) ? INFINITY : value);
    below = fmax(below, -value);
  }
  above = max_of_lanes(above, lanes, shared);
  below = max_of_lanes(below, lanes, shared);
  if (item >= count || lane != 0) return;

  const float larger = fabs(fmax(above, below));
  const float exact = symmetric ? larger / most : share_of_range(larger, fabs(fmin(above, below)), most);
  const float step = rounded(scale, larger > FLT_MAX ? NAN : exact);
  store(scale, row * scale.stride.at[0] + group * scale.stride.at[1], step);
  store(zeros, item, symmetric ? 0.0f : fmin(steps_of(below, step), most));
}

/// Each thread writes a byte of the values, and the first few of a row write one of its zero points too. A symmetric
/// weight has one zero point, and `zero_bytes` is 0.
FUNCTION void pack_weight(Tensor x, long depth, long span, long groups, long count, float most, bool symmetric,
                          Tensor scale, Tensor zeros, int bits, long width, long zero_bytes, Tensor values,
                          Tensor zero_point) {
  if (symmetric && group_id() == 0 && thread_id() == 0) store_integer(zero_point, 0, 0);
  const int in_byte = 8 / bits;
  FOR_EACH(item, count) {
    long row = item;
    const long byte = take_digit(&row, width);
    uint levels = 0;
    uint zero_levels = 0;
    for (int i = 0; i < in_byte; ++i) {
      const long place = byte * in_byte + i;
      if (place < groups) zero_levels |= (uint)load(zeros, row * groups + place) << i * bits;
      if (place >= depth) continue;
      const long group = quotient(place, span);
      const float steps = steps_of(load(x, row * x.stride.at[0] + place * x.stride.at[1]),
                                   load(scale, row * scale.stride.at[0] + group * scale.stride.at[1]));
      const float level = clamp(steps + load(zeros, row * groups + group), symmetric ? -most : 0.0f, most);
      levels |= ((uint)(int)level & ((1u << bits) - 1u)) << i * bits;
    }
    if (byte * in_byte < depth) store_integer(values, row * values.stride.at[0] + byte * values.stride.at[1], levels);
    if (byte < zero_bytes)
      store_integer(zero_point, row * zero_point.stride.at[0] + byte * zero_point.stride.at[1], zero_levels);
  }
}

/// Copies `x` into f32 rows of `width`, which end in zeros. With `rounds`, each value becomes what its 8 bits stand
/// for.
FUNCTION void widen_input(Tensor x, long depth, long span, bool rounds, Tensor scale, Tensor wide, long width,
                          long count) {
  FOR_EACH(item, count) {
    long row = item;
    const long place = take_digit(&row, width);
    float value = place < depth ? load(x, row * x.stride.at[0] + place * x.stride.at[1]) : 0.0f;
    if (rounds && place < depth) {
      const float step = load(scale, row * scale.stride.at[0] + quotient(place, span));
      value = clamp(steps_of(value, step), -127.0f, 127.0f) * step;
    }
    store(wide, item, value);
  }
}

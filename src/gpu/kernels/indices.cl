// Checks of the indices and offsets that come from the data. They write i64 that later kernels follow blindly.
#include "stand_in.cl"

/// The walk is in contiguous order. Each index gives `origin + index * step` plus its offset in `bases`, or else -1: if
/// it is not below `size`, or `ignored`, or if its owner is -1, in which case it is not looked at.
FUNCTION void check_indices(Tensor indices, Tensor bases, Tensor owners, Tensor checked, Sizes shape, long count,
                            long size, long ignored, long origin, long step, Fault fault, long reported_limit) {
  FOR_EACH(item, count) {
    const Sizes place = index_of(item, shape);
    const long index = load_integer(indices, offset_at(indices, place));
    const bool wanted = !given(owners) || load_integer(owners, item) >= 0;
    const bool valid = index >= 0 && index < size;
    if (wanted && !valid) report(fault, item, index, reported_limit);
    store_integer(checked, item,
                  wanted && valid && index != ignored ? origin + offset_at(bases, place) + index * step : -1);
  }
}

/// Bounds past the offsets are `entries`. Without offsets, they are `spacing` apart.
FUNCTION void check_offsets(Tensor offsets, long offset_count, Tensor bounds, long count, long spacing, long entries,
                            Fault fault) {
  FOR_EACH(item, count) {
    long bound = given(offsets) ? entries : item * spacing;
    if (item < offset_count) {
      bound = load_integer(offsets, item * offsets.stride.at[0]);
      const long previous = item > 0 ? load_integer(offsets, (item - 1) * offsets.stride.at[0]) : 0;
      if (bound < previous || bound < 0 || bound > entries) {
        report(fault, item, bound, entries);
        bound = 0;
      }
    }
    store_integer(bounds, item, bound);
  }
}

/// For each entry, which of the ranges between `ranges + 1` bounds has it, or -1.
FUNCTION void find_owners(Tensor bounds, long ranges, Tensor owners, long entries) {
  FOR_EACH(entry, entries) {
    long low = 0;
    for (long high = ranges + 1; low < high;) {
      const long middle = (low + high) >> 1;
      if (load_integer(bounds, middle) <= entry) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    store_integer(owners, entry, low <= ranges ? low - 1 : -1);
  }
}

// Bags of rows of a table. `indices` have been checked, and padding is -1 there.
#include "stand_in.cl"
#include "total.cl"

// The numbers of BagMode.
enum { BAG_SUM, BAG_MEAN, BAG_MAX };

/// Whether a value comes before another as a maximum. A lookup of -1 is none.
FUNCTION bool wins_bag(float value, long lookup, float other, long other_lookup) {
  if (lookup < 0 || other_lookup < 0) return lookup >= 0;
  if (value == other || (isnan(value) && isnan(other))) return lookup < other_lookup;
  return isnan(value) || value > other;
}

/// An item is a column of a bag. A group takes `width` neighbouring items, and deals the lookups of each out to
/// THREADS / width threads. An item's note is how many rows it has summed, or which lookup gave its maximum.
FUNCTION void reduce_bags(Tensor indices, Tensor bounds, Tensor table, Tensor weights, Tensor output, Tensor notes,
                          long items, long columns, int mode, int width, SHARED float* values, SHARED long* marks) {
  const int thread = thread_id();
  const long item = group_id() * width + (thread & (width - 1));
  long bag = item;
  const long column = take_digit(&bag, columns);
  const long begin = item < items ? load_integer(bounds, bag) : 0;
  const long end = item < items ? load_integer(bounds, bag + 1) : 0;

  Total total = no_total();
  float value = 0.0f;
  long note = mode == BAG_MAX ? -1 : 0;
  for (long lookup = begin + thread / width; lookup < end; lookup += THREADS / width) {
    const long row = load_integer(indices, lookup);
    if (row < 0) continue;
    const float element = given(table) ? load(table, row * table.stride.at[0] + column * table.stride.at[1]) : 0.0f;
    if (mode != BAG_MAX) {
      add_to_total(&total, given(weights) ? element * load(weights, lookup * weights.stride.at[0]) : element);
      ++note;
    } else if (wins_bag(element, lookup, value, note)) {
      value = element;
      note = lookup;
    }
  }
  values[thread] = mode == BAG_MAX ? value : value_of_total(total);
  marks[thread] = note;
  sync_group();

  for (int half_way = THREADS / 2; half_way >= width; half_way /= 2) {
    if (thread < half_way) {
      const int other = thread + half_way;
      if (mode != BAG_MAX) {
        values[thread] += values[other];
        marks[thread] += marks[other];
      } else if (wins_bag(values[other], marks[other], values[thread], marks[thread])) {
        values[thread] = values[other];
        marks[thread] = marks[other];
      }
    }
    sync_group();
  }

  if (thread < width && item < items) {
    const float result = mode == BAG_MEAN ? values[thread] / (float)max(marks[thread], 1L) : values[thread];
    if (given(output)) store(output, bag * output.stride.at[0] + column * output.stride.at[1], result);
    if (given(notes)) store_integer(notes, item, marks[thread]);
  }
}

/// Each lookup's share of a mean, from the `sizes` of the bags.
FUNCTION void share_bags(Tensor bags, Tensor sizes, Tensor shares, long lookups) {
  FOR_EACH(lookup, lookups) {
    const long bag = load_integer(bags, lookup);
    store(shares, lookup, bag < 0 ? 0.0f : 1.0f / (float)max(load_integer(sizes, bag), 1L));
  }
}

/// The gradient of each lookup's row. Without `bags`, each lookup is its own. `winners` are the notes of a maximum.
FUNCTION void spread_bags(Tensor grad_output, Tensor indices, Tensor bags, Tensor shares, Tensor winners, Tensor rows,
                          long items, long columns) {
  FOR_EACH(item, items) {
    long lookup = item;
    const long column = take_digit(&lookup, columns);
    const long bag = load_integer(indices, lookup) < 0 ? -1 : given(bags) ? load_integer(bags, lookup) : lookup;
    float gradient = 0.0f;
    if (bag >= 0 && (!given(winners) || load_integer(winners, bag * columns + column) == lookup)) {
      gradient = load(grad_output, bag * grad_output.stride.at[0] + column * grad_output.stride.at[1]);
      if (given(shares)) gradient *= load(shares, lookup * shares.stride.at[0]);
    }
    store(rows, lookup * rows.stride.at[0] + column * rows.stride.at[1], gradient);
  }
}

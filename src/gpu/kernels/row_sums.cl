// Sums of rows that meet at an index, without atomics. See plans/row_sums.hpp.
#include "lanes.cl"
#include "stand_in.cl"
#include "total.cl"

/// Copies `from`, or zeros if it is not given. In place there is nothing to do.
FUNCTION void start_sums(Tensor from, Tensor to, Sizes shape, long count, Fault earlier) {
  if (from.data == to.data || has_failed(earlier)) return;
  FOR_EACH(item, count) {
    const Sizes place = index_of(item, shape);
    store_integer(to, offset_at(to, place), given(from) ? load_integer(from, offset_at(from, place)) : 0);
  }
}

/// One member is used, according to the tensors' type. The integer wraps around.
typedef struct {
  float real;
  ulong whole;
} RowSum;

FUNCTION RowSum load_row_sum(Tensor t, long offset) {
  const RowSum sum = {t.floating ? load(t, offset) : 0.0f, t.floating ? 0 : (ulong)load_integer(t, offset)};
  return sum;
}

FUNCTION void store_row_sum(Tensor t, long offset, RowSum sum) {
  if (t.floating) {
    store(t, offset, sum.real);
  } else {
    store_integer(t, offset, (long)sum.whole);
  }
}

FUNCTION RowSum plus_multiple(RowSum sum, RowSum term, float real_factor, long whole_factor) {
  const RowSum result = {fma(term.real, real_factor, sum.real), sum.whole + term.whole * (ulong)whole_factor};
  return result;
}

/// A thread takes one column of a chunk of terms, and sums each run of equal keys. A run that lies within the chunk
/// goes to the target. The two that may reach out of it, backwards and forwards, become two terms of the next level, in
/// `open_keys` and `open_sums`. A run that reaches both ways is the first of them, and the second is 0.
FUNCTION void sum_chunks(Tensor terms, long count, int shift, long chunk_length, Tensor rows, Tensor weights,
                         Tensor source, long source_step, Tensor target, long target_step, Tensor open_keys,
                         Tensor open_sums, Sizes shape, long columns, long items, bool adds, float real_factor,
                         long whole_factor, Fault earlier) {
  if (has_failed(earlier)) return;
  const RowSum zero = {0.0f, 0};
  FOR_EACH(item, items) {
    long chunk = item;
    const long column = take_digit(&chunk, columns);
    const Sizes place = index_of(column, shape);
    const long from = offset_at(source, place);
    const long to = offset_at(target, place);
    const long begin = chunk * chunk_length;
    const long end = min(begin + chunk_length, count);

    long term = load_integer(terms, begin);
    bool reaches_back = begin > 0 && load_integer(terms, begin - 1) >> shift == term >> shift;
    long back_key = -1;
    long forward_key = -1;
    RowSum back = zero;
    RowSum sum = zero;
    for (long i = begin; i < end; ++i) {
      const long key = term >> shift;
      const long position = shift > 0 ? term & ((1L << shift) - 1) : i;
      const long row = key < 0 ? -1 : given(rows) ? load_integer(rows, position) : position;
      if (row >= 0) {
        const float weight = given(weights) ? load(weights, position * weights.stride.at[0]) : 1.0f;
        sum = plus_multiple(sum, load_row_sum(source, from + row * source_step), weight, 1);
      }
      term = i + 1 < count ? load_integer(terms, i + 1) : LONG_MIN;
      const bool goes_on = term >> shift == key;
      if (goes_on && i + 1 < end) continue;
      if (reaches_back) {
        back_key = key;
        back = sum;
        sum = zero;
        reaches_back = false;
      } else if (!goes_on) {
        if (key >= 0) {
          const long offset = to + key * target_step;
          const RowSum before = adds ? load_row_sum(target, offset) : zero;
          store_row_sum(target, offset, plus_multiple(before, sum, real_factor, whole_factor));
        }
        sum = zero;
      }
      if (goes_on) forward_key = key;
    }

    if (!given(open_keys)) continue;
    store_row_sum(open_sums, 2 * chunk * columns + column, back);
    store_row_sum(open_sums, (2 * chunk + 1) * columns + column, sum);
    if (column == 0) {
      store_integer(open_keys, 2 * chunk, back_key);
      store_integer(open_keys, 2 * chunk + 1, forward_key);
    }
  }
}

/// For each entry, a run of lanes takes the dot product of a row of `a` and one of `b`. It is 0 if either row is -1.
FUNCTION void dot_rows(Tensor a, Tensor a_rows, Tensor b, Tensor b_rows, Tensor products, long entries, long columns,
                       int lanes, SHARED float* shared) {
  const long entry = group_id() * (THREADS / lanes) + thread_id() / lanes;
  const int lane = thread_id() & (lanes - 1);
  const long a_row = entry < entries ? load_integer(a_rows, entry) : -1;
  const long b_row = entry < entries ? load_integer(b_rows, entry) : -1;
  const long end = a_row >= 0 && b_row >= 0 ? columns : 0;
  Total total = no_total();
  for (long i = lane; i < end; i += lanes) {
    add_to_total(&total, load(a, a_row * a.stride.at[0] + i * a.stride.at[1]) *
                             load(b, b_row * b.stride.at[0] + i * b.stride.at[1]));
  }
  const float product = sum_of_lanes(value_of_total(total), lanes, shared);
  if (lane == 0 && entry < entries) store(products, entry * products.stride.at[0], product);
}

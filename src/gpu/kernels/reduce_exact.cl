// The reductions that do not round: extremes and their places, truth, and sums and products of integers.
//
// Terms are compared as *keys*, integers in the order of the values. The complement of a key reverses the order, so
// only the largest is ever sought. A NaN has the largest key in both directions.
#include "axis_tiles.cl"

enum { SUM, PRODUCT, EXTREMES, ABS_EXTREMES, TRUTH, ARGMAX, ARGMIN };

/// A sum or a product; or the largest key and the largest complement; or the best key and its place.
typedef struct {
  long first;
  long second;
} Partial;

FUNCTION Partial partial_of(long first, long second) {
  const Partial partial = {first, second};
  return partial;
}

FUNCTION bool finds_place(int kind) { return kind == ARGMAX || kind == ARGMIN; }

/// Between a float's bits and its key, in either direction.
FUNCTION int in_order(int bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; }

FUNCTION Partial no_terms(int kind) {
  if (kind == SUM || kind == PRODUCT) return partial_of(kind == PRODUCT ? 1 : 0, 0);
  if (kind == ABS_EXTREMES) return partial_of(0, ~(long)as_uint(INFINITY));
  if (kind == TRUTH) return partial_of(0, ~1L);
  return partial_of(LONG_MIN, finds_place(kind) ? LONG_MAX : LONG_MIN);
}

FUNCTION Partial partial_of_term(int kind, Tensor x, long offset, long place) {
  long key;
  bool is_nan = false;
  if (x.floating) {
    const float term = load(x, offset);
    // The two zeros tie for a place.
    const bool drops_sign = kind == ABS_EXTREMES || (kind != EXTREMES && term == 0.0f);
    key = in_order((int)as_uint(drops_sign ? fabs(term) : term));
    is_nan = kind != TRUTH && isnan(term);
  } else {
    key = load_integer(x, offset);
  }
  if (kind == TRUTH) key = key != 0 ? 1 : 0;
  const long forward = is_nan ? LONG_MAX : key;
  const long backward = is_nan ? LONG_MAX : ~key;
  return partial_of(kind == ARGMIN ? backward : forward, finds_place(kind) ? place : backward);
}

FUNCTION Partial merged(int kind, Partial a, Partial b) {
  if (kind == SUM) return partial_of((long)((ulong)a.first + (ulong)b.first), 0);
  if (kind == PRODUCT) return partial_of((long)((ulong)a.first * (ulong)b.first), 0);
  if (!finds_place(kind)) return partial_of(max(a.first, b.first), max(a.second, b.second));
  const bool keeps_a = a.first > b.first || (a.first == b.first && a.second < b.second);
  return partial_of(max(a.first, b.first), keeps_a ? a.second : b.second);
}

FUNCTION void store_key(Tensor y, Tile tile, long key) {
  if (y.floating) {
    store_result(y, tile, key == LONG_MAX || key == LONG_MIN ? NAN : as_float((uint)in_order((int)key)));
  } else if (given(y)) {
    store_integer(y, result_offset(y, tile), key);
  }
}

/// Reduces `input`, or merges `earlier` partials, into `partials` if they are given. Otherwise the smallest goes to
/// `smallest`, and any other result to `output`. Places are along a single axis of terms.
FUNCTION void reduce_exact(Sizes results, Sizes terms, int kind, Tensor input, int input_type, Tensor earlier,
                           Tensor partials, Tensor output, Tensor smallest, int output_type, SHARED long* shared) {
  const Tile tile = tile_of(results, terms);
  const Tensor x = typed(input, input_type);
  Partial total = no_terms(kind);
  FOR_EACH_BATCH(number, tile) {
    const Batch batch = batch_at(tile, number);
    if (given(earlier)) {
      for (int k = 0; k < batch.count; ++k) {
        total = merged(kind, total, RECORD(Partial, earlier, term_offset(earlier, tile, batch, k)));
      }
    } else {
      long offset = term_offset(x, tile, batch, 0);
      UNROLL for (int k = 0; k < BATCH; ++k) {
        const Partial term = partial_of_term(kind, x, offset, number + k * tile.batches);
        if (k < batch.count) total = merged(kind, total, term);
        offset += k + 1 < batch.count ? x.stride.at[5] : 0;
      }
    }
  }
  MERGE_LANES(Partial, total, other, merged(kind, total, other), tile, shared);

  if (leads(tile) && given(partials)) {
    RECORD(Partial, partials, result_offset(partials, tile) + tile.piece) = total;
  } else if (leads(tile)) {
    store_key(typed(output, output_type), tile, finds_place(kind) ? total.second : total.first);
    store_key(typed(smallest, output_type), tile, ~total.second);
  }
}

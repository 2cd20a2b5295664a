// Running sums along a single axis of terms.
//
// A sum is 64 bits: an integer, or two floats that together have nearly the precision of a double.
#include "axis_tiles.cl"

FUNCTION long pair_of(float high, float low) { return (long)((ulong)as_uint(low) << 32 | as_uint(high)); }
FUNCTION float high_of(long pair) { return as_float((uint)pair); }
FUNCTION float low_of(long pair) { return as_float((uint)((ulong)pair >> 32)); }

FUNCTION long plus(bool floats, long a, long b) {
  if (!floats) return (long)((ulong)a + (ulong)b);
  const float sum = high_of(a) + high_of(b);
  const float low = rounding_of_sum(high_of(a), high_of(b), sum) + (low_of(a) + low_of(b));
  const float high = sum + low;
  return isfinite(high) ? pair_of(high, low - (high - sum)) : pair_of(sum, 0.0f);
}

/// Where the result's term `i` of a round is staged. Each thread has a run, with a gap that avoids bank conflicts.
FUNCTION int staged_at(Tile tile, int i) {
  return (thread_id() + (i / BATCH - tile.lane) * tile.spacing) * (BATCH + 1) + i % BATCH;
}

/// Scans a piece from its entry in `starts`, if given, into `output`, and writes its sum to `totals`, each if given.
/// In a round, neighbouring lanes move neighbouring terms, but each sums BATCH consecutive ones.
FUNCTION void cumulative_sum(Sizes results, Sizes terms, bool floats, Tensor input, int input_type, Tensor starts,
                             Tensor totals, Tensor output, int output_type, long length, bool exclusive,
                             SHARED long* staged, SHARED long* lane_sums) {
  const Tile tile = tile_of(results, terms);
  const Tensor x = typed(input, input_type);
  const Tensor y = typed(output, output_type);
  const int thread = thread_id();
  const int own = thread * (BATCH + 1);
  long carry = given(starts) ? RECORD(long, starts, result_offset(starts, tile) + tile.piece) : 0;
  for (long first = tile.begin; first < tile.end; first += tile.lanes) {
    const long left = tile.real ? length - first * BATCH : 0;
    const long from = result_offset(x, tile) + first * BATCH * x.stride.at[3];
    UNROLL for (int k = 0; k < BATCH; ++k) {
      const int i = k * tile.lanes + tile.lane;
      long term = 0;
      if (i < left) {
        const long offset = from + i * x.stride.at[3];
        term = x.floating ? pair_of(load(x, offset), 0.0f) : load_integer(x, offset);
      }
      staged[staged_at(tile, i)] = term;
    }
    sync_group();

    long sum = 0;
    for (int k = 0; k < BATCH; ++k) sum = plus(floats, sum, staged[own + k]);
    lane_sums[thread] = sum;
    sync_group();
    for (int reach = 1; reach < tile.lanes; reach *= 2) {
      if (tile.lane >= reach) sum = plus(floats, lane_sums[thread - reach * tile.spacing], sum);
      sync_group();
      lane_sums[thread] = sum;
      sync_group();
    }
    long running = plus(floats, carry, tile.lane > 0 ? lane_sums[thread - tile.spacing] : 0);
    carry = plus(floats, carry, lane_sums[thread + (tile.lanes - 1 - tile.lane) * tile.spacing]);
    for (int k = 0; k < BATCH; ++k) {
      const long before = running;
      running = plus(floats, running, staged[own + k]);
      staged[own + k] = exclusive ? before : running;
    }
    sync_group();

    // A thread reads only what it is to write in the next round, so no barrier need follow.
    const long to = result_offset(y, tile) + first * BATCH * y.stride.at[3];
    for (int k = 0; k < BATCH; ++k) {
      const int i = k * tile.lanes + tile.lane;
      const long value = staged[staged_at(tile, i)];
      if (given(y) && i < left && y.floating) store(y, to + i * y.stride.at[3], high_of(value));
      if (given(y) && i < left && !y.floating) store_integer(y, to + i * y.stride.at[3], value);
    }
  }
  if (given(totals) && leads(tile)) RECORD(long, totals, result_offset(totals, tile) + tile.piece) = carry;
}

// A scan along a single axis of terms, by any associative rule.
//
// The file that includes this defines a total, `Running`, and for it `no_terms`, `combined`, `load_term` and
// `store_total`.

/// Where the result's term `i` of a round is staged. Each thread has a run, with a gap that avoids bank conflicts.
FUNCTION int staged_at(Tile tile, int i) {
  return (thread_id() + (i / BATCH - tile.lane) * tile.spacing) * (BATCH + 1) + i % BATCH;
}

/// Scans a piece from its entry in `starts`, if given, into `output`, and writes its total to `totals`, each if given.
/// In a round, neighbouring lanes move neighbouring terms, but each combines BATCH consecutive ones. With
/// `of_totals`, the input and the output hold totals too.
FUNCTION void scan(Sizes results, Sizes terms, bool floats, bool of_totals, Tensor input, int input_type, Tensor starts,
                   Tensor totals, Tensor output, int output_type, long length, bool exclusive,
                   SHARED float* staged_words, SHARED float* lane_words) {
  SHARED Running* const staged = (SHARED Running*)staged_words;
  SHARED Running* const lane_totals = (SHARED Running*)lane_words;
  const Tile tile = tile_of(results, terms);
  const Tensor x = typed(input, input_type);
  const Tensor y = typed(output, output_type);
  const int thread = thread_id();
  const int own = thread * (BATCH + 1);
  Running carry = no_terms(floats);
  if (given(starts)) carry = RECORD(Running, starts, result_offset(starts, tile) + tile.piece);
  for (long first = tile.begin; first < tile.end; first += tile.lanes) {
    const long left = tile.real ? length - first * BATCH : 0;
    const long from = result_offset(x, tile) + first * BATCH * x.stride.at[3];
    UNROLL for (int k = 0; k < BATCH; ++k) {
      const int i = k * tile.lanes + tile.lane;
      const long offset = from + i * x.stride.at[3];
      Running term = no_terms(floats);
      if (i < left && of_totals) term = RECORD(Running, x, offset);
      if (i < left && !of_totals) term = load_term(x, offset);
      staged[staged_at(tile, i)] = term;
    }
    sync_group();

    Running total = no_terms(floats);
    for (int k = 0; k < BATCH; ++k) total = combined(floats, total, staged[own + k]);
    lane_totals[thread] = total;
    sync_group();
    for (int reach = 1; reach < tile.lanes; reach *= 2) {
      if (tile.lane >= reach) total = combined(floats, lane_totals[thread - reach * tile.spacing], total);
      sync_group();
      lane_totals[thread] = total;
      sync_group();
    }
    Running running = carry;
    if (tile.lane > 0) running = combined(floats, carry, lane_totals[thread - tile.spacing]);
    carry = combined(floats, carry, lane_totals[thread + (tile.lanes - 1 - tile.lane) * tile.spacing]);
    for (int k = 0; k < BATCH; ++k) {
      const Running before = running;
      running = combined(floats, running, staged[own + k]);
      staged[own + k] = exclusive ? before : running;
    }
    sync_group();

    // A thread reads only what it is to write in the next round, so no barrier need follow.
    const long to = result_offset(y, tile) + first * BATCH * y.stride.at[3];
    for (int k = 0; k < BATCH; ++k) {
      const int i = k * tile.lanes + tile.lane;
      const long offset = to + i * y.stride.at[3];
      const Running value = staged[staged_at(tile, i)];
      if (given(y) && i < left && of_totals) RECORD(Running, y, offset) = value;
      if (given(y) && i < left && !of_totals) store_total(y, offset, value);
    }
  }
  if (given(totals) && leads(tile)) RECORD(Running, totals, result_offset(totals, tile) + tile.piece) = carry;
}

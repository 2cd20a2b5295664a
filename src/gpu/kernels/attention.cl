// Attention in one pass over the keys, with a softmax whose greatest score and denominator are updated tile by tile.
#include "attention_tiles.cl"

/// What to subtract from scores, of which all may be hidden.
FUNCTION float shift_for(float greatest) { return greatest == -INFINITY ? 0.0f : greatest; }

/// A work-group takes a tile of the output and a slice of the keys. `counts` has the numbers of blocks of columns, of
/// slices, and of blocks of rows. Slices are the last axis of the results. If there are several, `totals` is given and
/// gets the denominators, `statistics` gets the greatest scores, and the output is not yet divided.
FUNCTION void attend(SCENE_PARAMETERS, Tensor query, Tensor key, Tensor value, Tensor output, Tensor statistics,
                     Tensor totals, Sizes counts, int height, int width, SHARED float* shared) {
  long number = group_id();
  const long first_column = take_digit(&number, counts.at[0]) * width * SIDE;
  const long slice = take_digit(&number, counts.at[1]);
  // Under a causal mask the last rows take longest, so they start first.
  const long first_row = (counts.at[2] - 1 - take_digit(&number, counts.at[2])) * height * SIDE;
  const Scene scene = SCENE(number);
  const Range seen = keys_seen(scene, first_row, height * SIDE);
  const long slice_size = quotient(seen.end - seen.begin + counts.at[1] * TILE - 1, counts.at[1] * TILE) * TILE;
  const long begin = seen.begin + slice * slice_size;
  const Matrix queries = by_query(scene, query, sizes.at[HEAD_SIZE]);
  Matrix keys = by_key(scene, key, sizes.at[HEAD_SIZE]);
  Matrix values = by_key(scene, value, sizes.at[VALUE_SIZE]);
  keys.rows = values.rows = min(begin + slice_size, seen.end);

  Results sums = no_results(height, width);
  PerRow greatest;
  PerRow total;
  EACH(i, height) {
    greatest.at[i] = -INFINITY;
    total.at[i] = 0.0f;
  }
  for (long first_key = begin; first_key < keys.rows; first_key += TILE) {
    Scores scores = scores_of(scene, queries, first_row, keys, first_key, height, shared);
    PerRow next = greatest;
    EACH(i, height) EACH(j, SPAN) next.at[i] = fmax(next.at[i], scores.at[i][j]);
    next = across_rows(next, true, height, shared);
    PerRow fading;
    EACH(i, height) {
      fading.at[i] = exp(greatest.at[i] - shift_for(next.at[i]));
      float added = 0.0f;
      EACH(j, SPAN) {
        scores.at[i][j] = exp(scores.at[i][j] - shift_for(next.at[i]));
        added += scores.at[i][j];
      }
      total.at[i] = fma(total.at[i], fading.at[i], added);
    }
    greatest = next;
    const Results added = weighted_rows(scores, false, values, first_key, first_column, height, width, shared);
    EACH(i, height) EACH(j, width) sums.at[i][j] = fma(sums.at[i][j], fading.at[i], added.at[i][j]);
  }
  total = across_rows(total, false, height, shared);

  const long all_rows = sizes.at[QUERIES] * scene.share;
  EACH(i, height) {
    const float divisor = given(totals) ? 1.0f : total.at[i];
    EACH(j, width) sums.at[i][j] = total.at[i] == 0.0f ? 0.0f : sums.at[i][j] / divisor;
    const long row = first_row + own_row(i);
    if (row < all_rows && first_column + own_column(0) == 0) {
      const long offset = row_offset(by_query(scene, statistics, 0), row) + slice * statistics.stride.at[3];
      store(statistics, offset, greatest.at[i] + log(divisor));
      if (given(totals)) store(totals, offset, total.at[i]);
    }
  }
  Matrix results = by_query(scene, output, sizes.at[VALUE_SIZE]);
  results.offset += slice * output.stride.at[4];
  store_results(sums, results, all_rows, first_row, first_column, height, width);
}

/// Joins what `attend` left for each slice. `shape` is that of the output, and `greatest` has the strides of `totals`.
FUNCTION void join_slices(Tensor sums, Tensor greatest, Tensor totals, Tensor output, Tensor log_sum_exp, Sizes shape,
                          long count, long slices) {
  FOR_EACH(item, count) {
    long rest = item;
    const long column = take_digit(&rest, shape.at[3]);
    const long token = take_digit(&rest, shape.at[2]);
    const long head = take_digit(&rest, shape.at[1]);
    const Sizes row = make_sizes(rest, head, token, 0, 0, 0, 0, 0);
    float most = -INFINITY;
    for (long slice = 0; slice < slices; ++slice) {
      most = fmax(most, load(greatest, offset_at(totals, row) + slice * totals.stride.at[3]));
    }
    float total = 0.0f;
    float sum = 0.0f;
    for (long slice = 0; slice < slices; ++slice) {
      const long offset = offset_at(totals, row) + slice * totals.stride.at[3];
      const float fading = exp(load(greatest, offset) - shift_for(most));
      total = fma(fading, load(totals, offset), total);
      sum = fma(fading, load(sums, offset_at(sums, row) + column * sums.stride.at[3] + slice * sums.stride.at[4]), sum);
    }
    store(output, offset_at(output, row) + column * output.stride.at[3], total == 0.0f ? 0.0f : sum / total);
    if (column == 0) store(log_sum_exp, offset_at(log_sum_exp, row), most + log(total));
  }
}

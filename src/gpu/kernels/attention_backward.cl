// The gradients of attention. Each kernel computes the tiles of scores again, and owns the tile that it writes, so
// nothing is added atomically.
#include "attention_tiles.cl"

/// The last axis of `summary`, [N,H,L,3]. A weight is exp(score - LOG_SUM_EXP) · FACTOR, and MEAN is the weighted mean
/// of the weights' gradients, which is grad_output · output.
enum { LOG_SUM_EXP, FACTOR, MEAN };

/// Where the log-sum-exp is below `least_precise`, the weights are added up again.
FUNCTION void summarize_rows(SCENE_PARAMETERS, Tensor query, Tensor key, Tensor grad_output, Tensor output,
                             Tensor log_sum_exp, Tensor summary, long row_blocks, float least_precise,
                             SHARED float* shared) {
  long number = group_id();
  const long first_row = take_digit(&number, row_blocks) * SIDE;
  const long row = first_row + own_row(0);
  const Scene scene = SCENE(number);
  const Matrix gradients = by_query(scene, grad_output, sizes.at[VALUE_SIZE]);
  const Matrix outputs = by_query(scene, output, sizes.at[VALUE_SIZE]);
  const long gradient_row = row_offset(gradients, row);
  const long output_row = row_offset(outputs, row);
  PerRow mean = {{0.0f}};
  for (long column = own_column(0); column < outputs.columns; column += SIDE) {
    mean.at[0] =
        fma(element(gradients, row, gradient_row, column), element(outputs, row, output_row, column), mean.at[0]);
  }
  mean = across_rows(mean, false, 1, shared);

  const float shift =
      row < scene.rows ? load(log_sum_exp, row_offset(by_query(scene, log_sum_exp, 0), row)) : -INFINITY;
  const bool imprecise = shift < least_precise && shift != -INFINITY;
  shared[own_row(0) + own_column(0) * SIDE] = imprecise ? 1.0f : 0.0f;
  sync_group();
  float imprecise_rows = 0.0f;
  for (int k = 0; k < SIDE; ++k) imprecise_rows += shared[k];
  sync_group();

  const Range seen = keys_seen(scene, first_row, imprecise_rows > 0.0f ? SIDE : 0);
  PerRow total = {{0.0f}};
  for (long first_key = seen.begin; first_key < seen.end; first_key += TILE) {
    const Scores scores = scores_of(scene, by_query(scene, query, sizes.at[HEAD_SIZE]), first_row,
                                    by_key(scene, key, sizes.at[HEAD_SIZE]), first_key, 1, shared);
    EACH(j, SPAN) total.at[0] += exp(scores.at[0][j] - shift);
  }
  total = across_rows(total, false, 1, shared);
  if (row < scene.rows && own_column(0) == 0) {
    const long offset = row_offset(by_query(scene, summary, 0), row);
    store(summary, offset + LOG_SUM_EXP, shift);
    store(summary, offset + FACTOR, imprecise && total.at[0] > 0.0f ? 1.0f / total.at[0] : 1.0f);
    store(summary, offset + MEAN, mean.at[0]);
  }
}

/// What the kernels below read.
typedef struct {
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix grad_output;
  Matrix summary;
} Sources;

#define SOURCE_PARAMETERS SCENE_PARAMETERS, Tensor query, Tensor key, Tensor value, Tensor grad_output, Tensor summary
#define SOURCES(scene)                                                                             \
  {by_query(scene, query, sizes.at[HEAD_SIZE]), by_key(scene, key, sizes.at[HEAD_SIZE]),           \
   by_key(scene, value, sizes.at[VALUE_SIZE]), by_query(scene, grad_output, sizes.at[VALUE_SIZE]), \
   by_query(scene, summary, 3)}

typedef struct {
  Scores weights;
  /// Of the scores.
  Scores gradients;
} Tile;

FUNCTION Tile tile_of(Scene scene, Sources from, long first_row, long first_key, SHARED float* shared) {
  Tile tile;
  tile.weights = scores_of(scene, from.query, first_row, from.key, first_key, SPAN, shared);
  tile.gradients = products(from.grad_output, first_row, from.value, first_key, SPAN, shared);
  EACH(i, SPAN) {
    const long row = first_row + own_row(i);
    const long offset = row_offset(from.summary, row);
    const float shift = element(from.summary, row, offset, LOG_SUM_EXP);
    const float factor = element(from.summary, row, offset, FACTOR);
    const float mean = element(from.summary, row, offset, MEAN);
    EACH(j, SPAN) {
      const bool hidden = tile.weights.at[i][j] == -INFINITY || shift == -INFINITY;
      const float weight = exp(tile.weights.at[i][j] - shift) * factor;
      tile.weights.at[i][j] = hidden ? 0.0f : weight;
      tile.gradients.at[i][j] = hidden ? 0.0f : weight * (tile.gradients.at[i][j] - mean);
    }
  }
  return tile;
}

FUNCTION Results plus_scaled(Results sums, Results added, float scale, int width) {
  EACH(i, SPAN) EACH(j, width) sums.at[i][j] = fma(added.at[i][j], scale, sums.at[i][j]);
  return sums;
}

// In these, `counts` has the numbers of blocks of the result's columns and of its rows.

FUNCTION void query_gradient(SOURCE_PARAMETERS, Tensor grad_query, Sizes counts, int width, SHARED float* shared) {
  long number = group_id();
  const long first_column = take_digit(&number, counts.at[0]) * width * SIDE;
  const long first_row = (counts.at[1] - 1 - take_digit(&number, counts.at[1])) * TILE;
  const Scene scene = SCENE(number);
  const Sources from = SOURCES(scene);
  const Range seen = keys_seen(scene, first_row, TILE);
  Results sums = no_results(SPAN, width);
  for (long first_key = seen.begin; first_key < seen.end; first_key += TILE) {
    const Tile tile = tile_of(scene, from, first_row, first_key, shared);
    const Results added = weighted_rows(tile.gradients, false, from.key, first_key, first_column, SPAN, width, shared);
    sums = plus_scaled(sums, added, scale, width);
  }
  store_results(sums, by_query(scene, grad_query, sizes.at[HEAD_SIZE]), sizes.at[QUERIES] * scene.share, first_row,
                first_column, SPAN, width);
}

FUNCTION void key_value_gradients(SOURCE_PARAMETERS, Tensor grad_key, Tensor grad_value, Sizes counts, int width,
                                  SHARED float* shared) {
  long number = group_id();
  const long first_column = take_digit(&number, counts.at[0]) * width * SIDE;
  const long first_key = take_digit(&number, counts.at[1]) * TILE;
  const Scene scene = SCENE(number);
  const Sources from = SOURCES(scene);
  const long begin = max(first_key - scene.end + 1, (long)0) * scene.share;
  const long end = first_key < scene.keys ? min((first_key + TILE - scene.first) * scene.share, scene.rows) : 0;
  Results key_sums = no_results(SPAN, width);
  Results value_sums = no_results(SPAN, width);
  for (long first_row = begin; first_row < end; first_row += TILE) {
    const Tile tile = tile_of(scene, from, first_row, first_key, shared);
    Results added = weighted_rows(tile.gradients, true, from.query, first_row, first_column, SPAN, width, shared);
    key_sums = plus_scaled(key_sums, added, scale, width);
    added = weighted_rows(tile.weights, true, from.grad_output, first_row, first_column, SPAN, width, shared);
    value_sums = plus_scaled(value_sums, added, 1.0f, width);
  }
  store_results(key_sums, by_key(scene, grad_key, sizes.at[HEAD_SIZE]), sizes.at[KEYS], first_key, first_column, SPAN,
                width);
  store_results(value_sums, by_key(scene, grad_value, sizes.at[VALUE_SIZE]), sizes.at[KEYS], first_key, first_column,
                SPAN, width);
}

FUNCTION void score_gradient(SOURCE_PARAMETERS, Tensor grad_scores, Sizes counts, SHARED float* shared) {
  long number = group_id();
  const long first_key = take_digit(&number, counts.at[0]) * TILE;
  const long first_row = take_digit(&number, counts.at[1]) * TILE;
  const Scene scene = SCENE(number);
  const Sources from = SOURCES(scene);
  const Tile tile = tile_of(scene, from, first_row, first_key, shared);
  Results results;
  EACH(i, SPAN) EACH(j, SPAN) results.at[i][j] = tile.gradients.at[i][j];
  store_results(results, by_query(scene, grad_scores, sizes.at[KEYS]), sizes.at[QUERIES] * scene.share, first_row,
                first_key, SPAN, SPAN);
}

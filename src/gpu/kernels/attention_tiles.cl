// The tiles that attention and its gradients are made of.
//
// A work-group has one sample and one *group*: a head of keys and values, with the `share` heads of queries that read
// it. Their queries are the rows of one matrix, token by token, so that a key is fetched once for all of them.
//
// The threads form a square of SIDE × SIDE. Of a tile, each holds in registers every SIDE-th row and column: `height`
// × SPAN scores, and `height` × `width` results. Those two are constants, up to SPAN and MOST_WIDTH. Features go
// through shared memory SIDE at a time, so a head may have any size.
#include "lengths.cl"

enum { SIDE = 16, SPAN = 4, TILE = SIDE * SPAN, MOST_WIDTH = 8 };
/// Rows of shared memory are padded, so that they are aligned for 16-byte loads, and start in different banks.
enum { STAGE_PITCH = SIDE + 4, TILE_PITCH = TILE + 4 };
/// The places in the `sizes` of a problem.
enum { GROUPS, SHARE, QUERIES, KEYS, HEAD_SIZE, VALUE_SIZE };
/// The places in its `rules`. REACH is the window, or else any larger distance.
enum { CAUSAL, REACH, ALIGN_ENDS };

#define EACH(i, count) UNROLL for (int i = 0; i < (count); ++i)

FUNCTION int own_row(int i) { return thread_id() / SIDE + i * SIDE; }
FUNCTION int own_column(int j) { return thread_id() % SIDE + j * SIDE; }

typedef struct {
  long begin;
  long end;
} Range;

/// One group of one sample. Query q sees the keys from `q + first` up to `q + end`, the mask apart.
typedef struct {
  long sample;
  long group;
  long share;
  /// Those that are real.
  long rows;
  long keys;
  long first;
  long end;
  float scale;
  Tensor flags;
  Tensor terms;
} Scene;

/// The parameters that every kernel starts with. A mask is `flags` or `terms`.
#define SCENE_PARAMETERS \
  Sizes sizes, Sizes rules, float scale, Tensor flags, Tensor terms, Tensor query_lengths, Tensor key_lengths
#define SCENE(number) scene_of(number, sizes, rules, scale, flags, terms, query_lengths, key_lengths)

FUNCTION Scene scene_of(long number, SCENE_PARAMETERS) {
  const long group = take_digit(&number, sizes.at[GROUPS]);
  const long queries = length_of(query_lengths, number, sizes.at[QUERIES]);
  const long keys = length_of(key_lengths, number, sizes.at[KEYS]);
  const long shift = rules.at[ALIGN_ENDS] ? keys - queries : 0;
  const long first = shift - rules.at[REACH] + 1;
  const long end = shift + (rules.at[CAUSAL] ? 1 : rules.at[REACH]);
  const Scene scene = {number, group, sizes.at[SHARE], queries * sizes.at[SHARE], keys, first, end, scale,
                       flags,  terms};
  return scene;
}

FUNCTION long token_of(long row, long share) { return share == 1 ? row : quotient(row, share); }

/// Those that any of these rows may see.
FUNCTION Range keys_seen(Scene scene, long first_row, long count) {
  const long end_row = min(first_row + count, scene.rows);
  Range keys = {0, 0};
  if (first_row >= end_row) return keys;
  keys.begin = clamp(token_of(first_row, scene.share) + scene.first, (long)0, scene.keys);
  keys.end = clamp(token_of(end_row - 1, scene.share) + scene.end, (long)0, scene.keys);
  return keys;
}

/// The part of a tensor [N,heads,tokens,...] that belongs to a scene. It reads as zeros past `rows` and `columns`.
typedef struct {
  Tensor tensor;
  long offset;
  long share;
  long rows;
  long columns;
} Matrix;

FUNCTION Matrix by_query(Scene scene, Tensor t, long columns) {
  const long offset = scene.sample * t.stride.at[0] + scene.group * scene.share * t.stride.at[1];
  const Matrix matrix = {t, offset, scene.share, scene.rows, columns};
  return matrix;
}
FUNCTION Matrix by_key(Scene scene, Tensor t, long columns) {
  const Matrix matrix = {t, scene.sample * t.stride.at[0] + scene.group * t.stride.at[1], 1, scene.keys, columns};
  return matrix;
}

FUNCTION long row_offset(Matrix m, long row) {
  const long token = token_of(row, m.share);
  return m.offset + (row - token * m.share) * m.tensor.stride.at[1] + token * m.tensor.stride.at[2];
}

/// `offset` is that of the row.
FUNCTION float element(Matrix m, long row, long offset, long column) {
  return row < m.rows && column < m.columns ? load(m.tensor, offset + column * m.tensor.stride.at[3]) : 0.0f;
}

typedef struct {
  float at[SPAN][SPAN];
} Scores;
typedef struct {
  float at[SPAN][MOST_WIDTH];
} Results;
/// A number for each of a thread's rows.
typedef struct {
  float at[SPAN];
} PerRow;

FUNCTION Results no_results(int height, int width) {
  Results results;
  EACH(i, height) EACH(j, width) results.at[i][j] = 0.0f;
  return results;
}

/// The tile of a·bᵀ that starts at these rows of each.
FUNCTION Scores products(Matrix a, long a_row, Matrix b, long b_row, int height, SHARED float* shared) {
  SHARED float* a_stage = shared;
  SHARED float* b_stage = shared + TILE * STAGE_PITCH;
  long a_offset[SPAN];
  long b_offset[SPAN];
  Scores sums;
  EACH(i, height) a_offset[i] = row_offset(a, a_row + own_row(i));
  EACH(i, SPAN) b_offset[i] = row_offset(b, b_row + own_row(i));
  EACH(i, height) EACH(j, SPAN) sums.at[i][j] = 0.0f;
  for (long first = 0; first < a.columns; first += SIDE) {
    const long column = first + own_column(0);
    EACH(i, height)
    a_stage[own_row(i) * STAGE_PITCH + own_column(0)] = element(a, a_row + own_row(i), a_offset[i], column);
    EACH(i, SPAN)
    b_stage[own_row(i) * STAGE_PITCH + own_column(0)] = element(b, b_row + own_row(i), b_offset[i], column);
    sync_group();
    for (int k = 0; k < SIDE; ++k) {
      EACH(i, height) EACH(j, SPAN) {
        sums.at[i][j] =
            fma(a_stage[own_row(i) * STAGE_PITCH + k], b_stage[own_column(j) * STAGE_PITCH + k], sums.at[i][j]);
      }
    }
    sync_group();
  }
  return sums;
}

/// A tile of what the softmax is taken of, with -∞ where a key is hidden.
FUNCTION Scores scores_of(Scene scene, Matrix query, long first_row, Matrix key, long first_key, int height,
                          SHARED float* shared) {
  Scores scores = products(query, first_row, key, first_key, height, shared);
  EACH(i, height) {
    const long row = first_row + own_row(i);
    const long token = token_of(row, scene.share);
    const long end = row < scene.rows ? min(token + scene.end, key.rows) : 0;
    const long flags = row_offset(by_query(scene, scene.flags, 0), row);
    const long terms = row_offset(by_query(scene, scene.terms, 0), row);
    EACH(j, SPAN) {
      const long column = first_key + own_column(j);
      float score = -INFINITY;
      if (column >= token + scene.first && column < end) {
        score = scores.at[i][j] * scene.scale;
        if (given(scene.terms)) score += load(scene.terms, terms + column * scene.terms.stride.at[3]);
        if (given(scene.flags) && !load_integer(scene.flags, flags + column * scene.flags.stride.at[3]))
          score = -INFINITY;
      }
      scores.at[i][j] = score;
    }
  }
  return scores;
}

/// The tile, or its transpose, times TILE rows of `m`, for the columns from `first_column`.
FUNCTION Results weighted_rows(Scores weights, bool transposed, Matrix m, long first_row, long first_column, int height,
                               int width, SHARED float* shared) {
  SHARED float* tile = shared;
  SHARED float* stage = shared + TILE * TILE_PITCH;
  EACH(i, height) EACH(j, SPAN) {
    tile[transposed ? own_column(j) * TILE_PITCH + own_row(i) : own_row(i) * TILE_PITCH + own_column(j)] =
        weights.at[i][j];
  }
  Results sums = no_results(height, width);
  for (int first = 0; first < TILE; first += SIDE) {
    const long row = first_row + first + own_row(0);
    const long offset = row_offset(m, row);
    EACH(j, width)
    stage[own_row(0) * width * SIDE + own_column(j)] = element(m, row, offset, first_column + own_column(j));
    sync_group();
    for (int k = 0; k < SIDE; ++k) {
      EACH(i, height) EACH(j, width) {
        sums.at[i][j] =
            fma(tile[own_row(i) * TILE_PITCH + first + k], stage[k * width * SIDE + own_column(j)], sums.at[i][j]);
      }
    }
    sync_group();
  }
  return sums;
}

/// The sum over the threads that share each row, or the largest, which passes over NaN.
FUNCTION PerRow across_rows(PerRow values, bool largest, int height, SHARED float* shared) {
  EACH(i, height) shared[own_row(i) * STAGE_PITCH + own_column(0)] = values.at[i];
  sync_group();
  EACH(i, height) values.at[i] = largest ? -INFINITY : 0.0f;
  for (int k = 0; k < SIDE; ++k) {
    EACH(i, height) {
      const float other = shared[own_row(i) * STAGE_PITCH + k];
      values.at[i] = largest ? fmax(values.at[i], other) : values.at[i] + other;
    }
  }
  sync_group();
  return values;
}

/// Stores a tile of a matrix that has `all_rows`, of which those that are not real get zeros.
FUNCTION void store_results(Results results, Matrix m, long all_rows, long first_row, long first_column, int height,
                            int width) {
  EACH(i, height) {
    const long row = first_row + own_row(i);
    const long offset = row_offset(m, row);
    EACH(j, width) {
      const long column = first_column + own_column(j);
      if (row < all_rows && column < m.columns) {
        store(m.tensor, offset + column * m.tensor.stride.at[3], row < m.rows ? results.at[i][j] : 0.0f);
      }
    }
  }
}

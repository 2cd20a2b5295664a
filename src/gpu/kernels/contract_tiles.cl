// A contraction as tiled matrix products. A group of 128 threads has a tile of the output, and each thread has 8×8 of
// it in registers. The factors pass through shared memory, STEP terms at a time, gathered by tables of offsets, so the
// loop is the same for a matrix and for the windows of a convolution, and divides nothing.
#include "contraction.cl"
#include "eight.cl"

/// The padding spreads a column of a tile over the banks, and keeps its rows aligned.
enum { TILE_ROWS = 128, TILE_COLUMNS = 64, STEP = 16, PADDING = 4 };
enum { A_PITCH = TILE_ROWS + PADDING, B_PITCH = TILE_COLUMNS + PADDING, HALF_ROWS = TILE_ROWS / 2 };

/// Fills `tile` [STEP,width + PADDING], as far as its `live` lines. `lines` and `terms` hold pairs of an offset and a
/// position. Neighbouring threads take neighbouring terms, or else lines, whichever are neighbours in memory.
FUNCTION void gather_tile(Tensor from, long guards, long limits, SHARED const long* lines, SHARED const long* terms,
                          bool along_terms, int width, int live, SHARED float* tile) {
  const int thread = thread_id();
  const int line = along_terms ? thread / STEP : thread % width;
  const int term = along_terms ? thread % STEP : thread / width;
  if (line >= (live + 7) / 8 * 8) return;
  SHARED const long* held = along_terms ? terms + 2 * term : lines + 2 * line;
  SHARED const long* walked = along_terms ? lines + 2 * line : terms + 2 * term;
  const int hop = along_terms ? THREADS / STEP : THREADS / width;
  const int tile_hop = along_terms ? hop : hop * (width + PADDING);
  const long offset = held[0];
  const long position = held[1];
  tile += term * (width + PADDING) + line;
  UNROLL_ON_GPU(8) for (int left = width * STEP / THREADS; left > 0; --left) {
    *tile = is_inside(position + walked[1], guards, limits) ? load(from, offset + walked[0]) : 0.0f;
    walked += 2 * hop;
    tile += tile_hop;
  }
}

/// Stores a half of the tile from shared memory. `rows` holds pairs of offsets, in the output and in the bias.
FUNCTION void store_half_tile(SHARED const float* sums, SHARED const long* rows, int live_rows, int live_columns,
                              bool along_rows, Tensor output, long output_step, Tensor bias, long bias_step,
                              bool biased) {
  for (int item = thread_id(); item < HALF_ROWS * TILE_COLUMNS; item += THREADS) {
    const int row = along_rows ? item % HALF_ROWS : item / TILE_COLUMNS;
    const int column = along_rows ? item / HALF_ROWS : item % TILE_COLUMNS;
    if (row >= live_rows || column >= live_columns) continue;
    const float added = biased ? load(bias, rows[2 * row + 1] + column * bias_step) : 0.0f;
    store(output, rows[2 * row] + column * output_step, sums[row * B_PITCH + column] + added);
  }
}

/// The tensors' strides are for the digits of `grid`: tiles of columns, tiles of rows, parts of the sum, and batches.
FUNCTION void contract_tiles(Tensor a, Tensor b, Tensor bias, Tensor output, Sizes grid, bool biased, long a_start,
                             long first_position, long guards, long limits, long depth, long part_depth,
                             Sizes term_shape, Sizes term_a, Sizes term_b, Sizes term_position, long rows,
                             Sizes row_shape, Sizes row_a, Sizes row_position, Sizes row_output, Sizes row_bias,
                             long columns, long column_b, long column_output, long column_bias, bool a_along_terms,
                             bool b_along_terms, bool output_along_rows, SHARED float* tiles, SHARED long* tables) {
  SHARED float* a_tile = tiles;
  SHARED float* b_tile = tiles + STEP * A_PITCH;
  SHARED long* a_terms = tables;
  SHARED long* b_terms = tables + 2 * THREADS;
  SHARED long* a_rows = tables + 4 * THREADS;
  SHARED long* b_columns = tables + 6 * THREADS;
  SHARED long* output_rows = tables + 8 * THREADS;

  const int thread = thread_id();
  const Sizes group = index_of(group_id(), grid);
  const long first_column = group.at[0] * TILE_COLUMNS;
  const long first_row = group.at[1] * TILE_ROWS;
  const int live_columns = (int)min(columns - first_column, (long)TILE_COLUMNS);
  const int live_rows = (int)min(rows - first_row, (long)TILE_ROWS);
  const long first_term = group.at[2] * part_depth;
  const Terms terms = {term_shape, term_a, term_b, term_position, min(first_term + part_depth, depth)};

  const Sizes row = index_of(thread < live_rows ? first_row + thread : 0, row_shape);
  a_rows[2 * thread] = a_start + offset_at(a, group) + stepped(row, row_a, DIGITS);
  a_rows[2 * thread + 1] = thread < live_rows ? first_position + stepped(row, row_position, DIGITS) : NOWHERE;
  output_rows[2 * thread] = offset_at(output, group) + stepped(row, row_output, DIGITS) + first_column * column_output;
  output_rows[2 * thread + 1] = offset_at(bias, group) + stepped(row, row_bias, DIGITS) + first_column * column_bias;
  b_columns[2 * thread] = offset_at(b, group) + (first_column + thread) * column_b;
  b_columns[2 * thread + 1] = thread < live_columns ? 0 : NOWHERE;

  // A warp has 64×32 of the tile, so that its reads of shared memory never meet in a bank.
  const int own_row = thread / 64 * HALF_ROWS + thread / 4 % 8 * 8;
  const int own_column = thread / 32 % 2 * 32 + thread % 4 * 8;
  const bool works = own_row < live_rows && own_column < live_columns;
  Eight sums[8];
  Eight totals[8];
  UNROLL for (int i = 0; i < 8; ++i) sums[i] = totals[i] = eight_copies(0.0f);

  long done = 0;
  do {
    const int listed = (int)(done & (THREADS - 1));
    if (listed == 0) list_terms(terms, first_term + done, a_terms, b_terms);
    sync_group();
    gather_tile(a, guards, limits, a_rows, a_terms + 2 * listed, a_along_terms, TILE_ROWS, live_rows, a_tile);
    gather_tile(b, 0, 0, b_columns, b_terms + 2 * listed, b_along_terms, TILE_COLUMNS, live_columns, b_tile);
    sync_group();
    if (works) {
      UNROLL_ON_GPU(16) for (int term = 0; term < STEP; ++term) {
        SHARED const float* left = a_tile + term * A_PITCH + own_row;
        const Eight right = shared_eight(b_tile + term * B_PITCH + own_column);
        UNROLL for (int i = 0; i < 8; ++i) sums[i] = fma_eights(eight_copies(left[i]), right, sums[i]);
      }
    }
    done += STEP;
    if (done % SUM_LENGTH == 0 || first_term + done >= terms.end) {
      UNROLL for (int i = 0; i < 8; ++i) {
        totals[i] = fma_eights(eight_copies(1.0f), sums[i], totals[i]);
        sums[i] = eight_copies(0.0f);
      }
    }
  } while (first_term + done < terms.end);

  // The sums go out through shared memory, so that the stores are coalesced in either orientation.
  for (int first = 0; first < TILE_ROWS; first += HALF_ROWS) {
    sync_group();
    if (works && own_row / HALF_ROWS == first / HALF_ROWS) {
      UNROLL for (int i = 0; i < 8; ++i) share_eight(tiles + (own_row - first + i) * B_PITCH + own_column, totals[i]);
    }
    sync_group();
    store_half_tile(tiles, output_rows + 2 * first, live_rows - first, live_columns, output_along_rows, output,
                    column_output, bias, column_bias, biased);
  }
}

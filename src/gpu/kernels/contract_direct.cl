// A contraction with too few columns for tiles, such as a matrix times a vector, or a depthwise convolution. Each
// element of `a` is used about once, so it is read straight from memory.
#include "contraction.cl"

enum { RUN = 4 };

/// A run of `lanes` threads shares out the terms of up to RUN outputs, which are neighbours along digit 1 of `shape`.
/// That digit counts such runs, and has `run_end` outputs. The tensors' strides are for the digits of `shape`.
FUNCTION void contract_direct(Tensor a, Tensor b, Tensor bias, Tensor output, Sizes shape, bool biased, long a_start,
                              long first_position, long guards, long limits, long depth, long part_depth,
                              Sizes term_shape, Sizes term_a, Sizes term_b, Sizes term_position, Sizes position_steps,
                              long items, long run_end, long groups_in_part, long part_output, int lanes,
                              SHARED float* shares, SHARED long* tables) {
  SHARED long* a_terms = tables;
  SHARED long* b_terms = tables + 2 * THREADS;
  const int thread = thread_id();
  const int lane = thread & (lanes - 1);
  long part = group_id();
  const long item = take_digit(&part, groups_in_part) * (THREADS / lanes) + thread / lanes;
  Sizes index = index_of(item < items ? item : 0, shape);
  index.at[1] *= RUN;
  const int live = item < items ? (int)min(run_end - index.at[1], (long)RUN) : 0;
  const long a_first = a_start + offset_at(a, index);
  const long b_first = offset_at(b, index);
  const long bias_first = offset_at(bias, index);
  const long output_first = offset_at(output, index) + part * part_output;
  const long position = first_position + stepped(index, position_steps, MAX_RANK);
  const Terms terms = {term_shape, term_a, term_b, term_position, min((part + 1) * part_depth, depth)};

  float sums[RUN] = {0.0f, 0.0f, 0.0f, 0.0f};
  float totals[RUN] = {0.0f, 0.0f, 0.0f, 0.0f};
  long first = part * part_depth;
  do {
    list_terms(terms, first, a_terms, b_terms);
    sync_group();
    const int listed = (int)min(terms.end - first, (long)THREADS);
    for (int block = 0; block < listed; block += SUM_LENGTH) {
      const int end = min(block + SUM_LENGTH, listed);
      UNROLL_ON_GPU(4) for (int term = block + lane; term < end; term += lanes) {
        UNROLL for (int i = 0; i < RUN; ++i) {
          const bool exists =
              i < live && is_inside(position + i * position_steps.at[1] + a_terms[2 * term + 1], guards, limits);
          const float left = exists ? load(a, a_first + i * a.stride.at[1] + a_terms[2 * term]) : 0.0f;
          const float right = exists ? load(b, b_first + i * b.stride.at[1] + b_terms[2 * term]) : 0.0f;
          sums[i] = fma(left, right, sums[i]);
        }
      }
      if (((first - part * part_depth + end) & (SUM_LENGTH * lanes - 1)) != 0) continue;
      UNROLL for (int i = 0; i < RUN; ++i) {
        totals[i] += sums[i];
        sums[i] = 0.0f;
      }
    }
    sync_group();
    first += THREADS;
  } while (first < terms.end);

  UNROLL for (int i = 0; i < RUN; ++i) shares[i * THREADS + thread] = totals[i] + sums[i];
  sync_group();
  for (int i = lane; i < live; i += lanes) {
    float sum = 0.0f;
    for (int other = 0; other < lanes; ++other) sum += shares[i * THREADS + thread - lane + other];
    const float added = biased ? load(bias, bias_first + i * bias.stride.at[1]) : 0.0f;
    store(output, output_first + i * output.stride.at[1], sum + added);
  }
}

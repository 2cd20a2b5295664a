// A few rows times a quantised weight, which is read once and turned into floats in registers.
#include "eight.cl"
#include "quantized_weight.cl"

enum { ROWS = 4, LANES = 32 };

/// The eight weights of a row from `first` on, which are in one group. Those past `depth` are 0.
FUNCTION Eight eight_weights(Weight weight, long row, long first, long depth, long span) {
  const long step = weight.values.stride.at[1];
  GLOBAL const uchar* bytes =
      (GLOBAL const uchar*)weight.values.data + row * weight.values.stride.at[0] + first / 8 * weight.bits * step;
  const int count = (int)min(depth - first, 8L);
  ulong word = 0;
  if (count == 8 && step == 1 && ((size_t)bytes & 3) == 0) {
    word = ((GLOBAL const uint*)bytes)[0];
    if (weight.bits == 8) word |= (ulong)((GLOBAL const uint*)bytes)[1] << 32;
  } else {
    for (int i = 0; 8 * i < count * weight.bits; ++i) word |= (ulong)bytes[i * step] << 8 * i;
  }
  const long group = quotient(first, span);
  const int zero_point = zero_point_of(weight, row, group);
  const float scale = scale_of(weight, row, group);
  float floats[8];
  UNROLL for (int i = 0; i < 8; ++i) {
    const int steps = low_value(weight, (uint)(word >> i * weight.bits)) - zero_point;
    floats[i] = i < count ? scale * (float)steps : 0.0f;
  }
  return eight_of(floats);
}

/// A run of LANES threads has one feature of up to ROWS rows. `x` is f32, and its rows are aligned and end in zeros up
/// to a multiple of 8.
FUNCTION void weight_only_rows(Tensor values, Tensor scale, Tensor zero_point, int bits, int sign, int zero_points,
                               long depth, long span, Tensor x, Tensor bias, bool biased, Tensor y, long rows,
                               long features, SHARED float* shares) {
  const Weight weight = {values, scale, zero_point, bits, sign, zero_points};
  const int thread = thread_id();
  const int lane = thread % LANES;
  long block = group_id();
  const long first_row = take_digit(&block, (rows + ROWS - 1) / ROWS) * ROWS;
  const long feature = block * (THREADS / LANES) + thread / LANES;
  const int live = feature < features ? (int)min(rows - first_row, (long)ROWS) : 0;

  Eight sums[ROWS];
  UNROLL for (int i = 0; i < ROWS; ++i) sums[i] = eight_copies(0.0f);
  for (long first = 8 * lane; first < depth && live > 0; first += 8 * LANES) {
    const Eight weights = eight_weights(weight, feature, first, depth, span);
    GLOBAL const float* inputs = (GLOBAL const float*)x.data + first_row * x.stride.at[0] + first;
    UNROLL for (int i = 0; i < ROWS; ++i) {
      if (i < live) sums[i] = fma_eights(global_eight(inputs + i * x.stride.at[0]), weights, sums[i]);
    }
  }

  UNROLL for (int i = 0; i < ROWS; ++i) shares[i * THREADS + thread] = sum_of_eight(sums[i]);
  sync_group();
  if (lane >= live) return;
  float sum = 0.0f;
  for (int other = 0; other < LANES; ++other) sum += shares[lane * THREADS + thread - lane + other];
  const float added = biased ? load(bias, feature * bias.stride.at[0]) : 0.0f;
  store(y, (first_row + lane) * y.stride.at[0] + feature * y.stride.at[1], sum + added);
}

// A thread's share of tensors whose axes are divided into *results* and the *terms* of each, as AxisTiling deals it.
//
// A tensor's strides are those of three axes of results, those of two axes of terms, and the step within a batch. A
// kernel's first two parameters are for `tile_of`.

/// The terms that a thread loads at once, to hide the memory's latency. AxisTiling has the same number.
enum { BATCH = 8 };
/// What one launch does. A result that is cut into pieces takes a launch for each, and one to merge in between.
enum { MEASURES = 1, APPLIES = 2 };

typedef struct {
  /// False for a thread past the last result, which has no batches but takes part in barriers.
  bool real;
  long result[3];
  /// The result has this many threads, `spacing` apart.
  int lanes;
  int spacing;
  int lane;
  /// The work-group's piece, and which of the result's batches are in it.
  long piece;
  long begin;
  long end;
  long batches;
  /// The batches along the inner axis of terms.
  long run;
  /// The axis that batches step along, and its length as so many steps and a remainder.
  bool steps_outer;
  int whole_steps;
  long remainder;
} Tile;

FUNCTION Tile tile_of(Sizes results, Sizes terms) {
  const int lane_bits = (int)results.at[4];
  const int spacing_bits = (int)results.at[5];
  const int thread = thread_id();
  Tile tile;
  tile.lanes = 1 << lane_bits;
  tile.spacing = 1 << spacing_bits;
  tile.lane = thread >> spacing_bits & (tile.lanes - 1);

  tile.piece = group_id();
  long result = take_digit(&tile.piece, results.at[3]) * (THREADS >> lane_bits) +
                (thread >> (lane_bits + spacing_bits) << spacing_bits) + (thread & (tile.spacing - 1));
  tile.real = result < results.at[2];
  if (!tile.real) result = 0;
  tile.result[0] = take_digit(&result, results.at[0]);
  tile.result[1] = take_digit(&result, results.at[1]);
  tile.result[2] = result;

  tile.batches = terms.at[0];
  tile.begin = tile.piece * terms.at[1];
  tile.end = min(tile.begin + terms.at[1], tile.batches);
  tile.run = terms.at[2];
  tile.steps_outer = terms.at[3] != 0;
  tile.whole_steps = (int)terms.at[4];
  tile.remainder = terms.at[5];
  return tile;
}

/// Whether this is the one thread that writes for its result and piece.
FUNCTION bool leads(Tile tile) { return tile.real && tile.lane == 0; }

/// An absent tensor comes as one without memory, so that it makes no further variant of a kernel.
FUNCTION bool given(Tensor t) { return t.data != 0; }

/// Gives a tensor from `AxisTiling::untyped` its type.
FUNCTION Tensor typed(Tensor t, int type) {
  return make_tensor(t.data, type == F32 || type == F16 || type == BF16, type, t.stride);
}

FUNCTION long result_offset(Tensor t, Tile tile) {
  return tile.result[0] * t.stride.at[0] + tile.result[1] * t.stride.at[1] + tile.result[2] * t.stride.at[2];
}
FUNCTION float load_result(Tensor t, Tile tile, float otherwise) {
  return given(t) ? load(t, result_offset(t, tile)) : otherwise;
}
FUNCTION void store_result(Tensor t, Tile tile, float value) {
  if (given(t)) store(t, result_offset(t, tile), value);
}

/// An element of a tensor from `AxisTiling::records`.
#define RECORD(Type, t, offset) (((GLOBAL Type*)(t).data)[offset])

typedef struct {
  long inner;
  long outer;
  /// From 1 to BATCH.
  int count;
} Batch;

#define FOR_EACH_BATCH(number, tile) \
  for (long number = tile.real ? tile.begin + tile.lane : tile.end; number < tile.end; number += tile.lanes)

FUNCTION Batch batch_at(Tile tile, long number) {
  Batch batch;
  batch.outer = number < tile.run ? 0 : quotient(number, tile.run);
  batch.inner = number - batch.outer * tile.run;
  batch.count = tile.whole_steps + ((tile.steps_outer ? batch.outer : batch.inner) < tile.remainder ? 1 : 0);
  return batch;
}

FUNCTION long term_offset(Tensor t, Tile tile, Batch batch, int k) {
  return result_offset(t, tile) + batch.inner * t.stride.at[3] + batch.outer * t.stride.at[4] + k * t.stride.at[5];
}

/// A short batch repeats its last term, so that no load is conditional.
FUNCTION void load_batch(Tensor t, Tile tile, Batch batch, float* values) {
  long offset = term_offset(t, tile, batch, 0);
  UNROLL for (int k = 0; k < BATCH; ++k) {
    values[k] = load(t, offset);
    offset += k + 1 < batch.count ? t.stride.at[5] : 0;
  }
}

/// For a tensor that may instead have one value for the whole result.
FUNCTION void load_batch_if(bool varies, Tensor t, Tile tile, Batch batch, float otherwise, float* values) {
  UNROLL for (int k = 0; k < BATCH; ++k) values[k] = otherwise;
  if (varies) load_batch(t, tile, batch, values);
}

FUNCTION void store_batch(Tensor t, Tile tile, Batch batch, const float* values) {
  UNROLL for (int k = 0; k < BATCH; ++k) {
    if (k < batch.count) store(t, term_offset(t, tile, batch, k), values[k]);
  }
}

/// Gives `total` in all of a result's lanes the value of all together, by a tree of `merged`, an expression in `total`
/// and `other`. `shared` has room for THREADS of the type, and may not be written afterwards.
#define MERGE_LANES(Type, total, other, merged, tile, shared)            \
  do {                                                                   \
    SHARED Type* const slots = (SHARED Type*)(shared);                   \
    slots[thread_id()] = total;                                          \
    sync_group();                                                        \
    for (int half_way = tile.lanes / 2; half_way > 0; half_way /= 2) {   \
      if (tile.lane < half_way) {                                        \
        const Type other = slots[thread_id() + half_way * tile.spacing]; \
        total = merged;                                                  \
        slots[thread_id()] = total;                                      \
      }                                                                  \
      sync_group();                                                      \
    }                                                                    \
    total = slots[thread_id() - tile.lane * tile.spacing];               \
  } while (false)

/// What `sum`, which is `a + b`, lost by rounding.
FUNCTION float rounding_of_sum(float a, float b, float sum) {
  const float from_b = sum - a;
  return (a - (sum - from_b)) + (b - from_b);
}

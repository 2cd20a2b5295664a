// Philox4x32-10, as in src/ops/random.hpp. The element at place i, in contiguous order, has word i % 4 of block i / 4.

typedef struct {
  ulong seed;
  ulong counter;
} RandomState;

typedef struct {
  uint at[4];
} RandomBlock;

/// From an i64 [2].
FUNCTION RandomState load_random_state(Tensor state) {
  const RandomState loaded = {(ulong)load_integer(state, 0), (ulong)load_integer(state, state.stride.at[0])};
  return loaded;
}

FUNCTION RandomBlock philox_block(RandomState state, long block) {
  RandomBlock words = {{(uint)block, (uint)(block >> 32), (uint)state.counter, (uint)(state.counter >> 32)}};
  uint low_key = (uint)state.seed;
  uint high_key = (uint)(state.seed >> 32);
  UNROLL for (int turn = 0; turn < 10; ++turn) {
    const ulong first = (ulong)0xD2511F53u * words.at[0];
    const ulong second = (ulong)0xCD9E8D57u * words.at[2];
    words.at[0] = (uint)(second >> 32) ^ words.at[1] ^ low_key;
    words.at[1] = (uint)second;
    words.at[2] = (uint)(first >> 32) ^ words.at[3] ^ high_key;
    words.at[3] = (uint)first;
    low_key += 0x9E3779B9u;
    high_key += 0xBB67AE85u;
  }
  return words;
}

/// The word of an element of this block.
FUNCTION uint word_of(RandomBlock block, long place) {
  return (place & 2) == 0 ? ((place & 1) == 0 ? block.at[0] : block.at[1])
                          : ((place & 1) == 0 ? block.at[2] : block.at[3]);
}

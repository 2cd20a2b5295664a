#include "philox.cl"
#include "stream.cl"

enum { DRAW_UNIFORM, DRAW_NORMAL, DRAW_DROPOUT };

/// With x = 2·(word + ½) / 2³² − 1, the quantile is x times a slow, smooth function of √(4 − log(1 − x²)). Both |x| and
/// 1 − |x| come straight from the integer, so that the centre and the tails are equally accurate.
FUNCTION float normal_quantile(uint word) {
  const uint from_end = min(word, ~word);
  const float tail = fma((float)from_end, 0x1p-31f, 0x1p-32f);
  const float x = fma((float)(0x7fffffffu - from_end), 0x1p-31f, 0x1p-32f);
  const float t = sqrt(4.0f - log(fma(tail, x, tail))) - 3.5f;
  float ratio = fma(t, fma(t, -5.6006706e-05f, 5.5180277e-05f), 0.00054223306f);
  ratio = fma(t, fma(t, fma(t, fma(t, ratio, -0.00076953764f), -0.0016617964f), 0.0039189705f), -0.0007258144f);
  ratio = fma(t, fma(t, fma(t, fma(t, ratio, -0.006110965f), 0.012858806f), -0.016950246f), 0.010436797f);
  ratio = fma(t, fma(t, fma(t, fma(t, ratio, 0.01804682f), -0.09190278f), 1.7212813f), 3.825753f);
  return word >> 31 != 0 ? x * ratio : -x * ratio;
}

/// `limit` is the greatest uniform value, or the least fraction that dropout keeps.
FUNCTION float drawn(long kind, uint word, float x, float offset, float factor, float limit) {
  if (kind == DRAW_NORMAL) return fma(normal_quantile(word), factor, offset);
  const float fraction = (float)(word >> 8) * 0x1p-24f;
  return kind == DRAW_UNIFORM ? fmin(fraction * factor + offset, limit) : x * (fraction < limit ? 0.0f : factor);
}

/// `place_strides` give an element's place in contiguous order. Neighbours that share a block compute it once.
FUNCTION void draw(Tensor x, Tensor y, Tensor state, Sizes place_strides, Sizes shape, long count, long kind,
                   float offset, float factor, float limit) {
  const RandomState start = load_random_state(state);
  const Tensor places = make_tensor(0, false, NONE, place_strides);
  FOR_EACH(item, (count + RUN - 1) / RUN) {
    const Cursor cursor = cursor_at(item, shape, count);
    const Run inputs = load_run(x, cursor);
    Run run = zero_run();
    Cursor moving = cursor;
    long place = offset_at(places, cursor.index);
    long block = -1;
    RandomBlock words = {{0, 0, 0, 0}};
    FOR_RUN(k) {
      if (place >> 2 != block) words = philox_block(start, place >> 2);
      block = place >> 2;
      const float value =
          drawn(kind, word_of(words, place), widened(element_in(inputs, y.type, k)), offset, factor, limit);
      put_in(&run, k, make_element(y.type, narrowed(y.type, value)));
      place = next_offset(places, &moving, place);
    }
    store_run(y, cursor, run);
  }
}

/// For one thread.
FUNCTION void advance_state(Tensor state, Tensor copy) {
  const RandomState old = load_random_state(state);
  store_integer(copy, 0, (long)old.seed);
  store_integer(copy, copy.stride.at[0], (long)old.counter);
  store_integer(state, state.stride.at[0], (long)(old.counter + 1));
}

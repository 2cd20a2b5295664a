// The statistics of every norm, and their application.
//
// Squares are always taken about the mean of the terms at hand, and sets of terms are merged by the difference of their
// means, so nothing cancels. A mean is kept as the sum of two floats, so a large one costs no precision either.
#include "axis_tiles.cl"

typedef struct {
  float count;
  float mean;
  float mean_low;
  /// Σ (x − mean)²
  float squares;
} Moments;

FUNCTION Moments no_moments() {
  const Moments moments = {0.0f, 0.0f, 0.0f, 0.0f};
  return moments;
}

FUNCTION Moments merged(Moments a, Moments b) {
  if (b.count == 0.0f) return a;
  if (a.count == 0.0f) a.mean = b.mean;
  Moments both;
  both.count = a.count + b.count;
  const float difference = (b.mean - a.mean) + (b.mean_low - a.mean_low);
  const float shift = difference * (b.count / both.count);
  const float low = a.mean_low + shift;
  both.mean = a.mean + low;
  both.mean_low = rounding_of_sum(a.mean, low, both.mean);
  both.squares = a.squares + fma(shift, difference * a.count, b.squares);
  return both;
}

/// Unless `centred`, the mean is taken to be 0.
FUNCTION Moments moments_of_batch(Tensor x, Tile tile, Batch batch, bool centred) {
  float values[BATCH];
  load_batch(x, tile, batch, values);
  Moments moments = no_moments();
  moments.count = (float)batch.count;
  if (centred) {
    // The last term is the origin, so its repetitions in a short batch add nothing.
    moments.mean = values[BATCH - 1];
    UNROLL for (int k = 0; k < BATCH; ++k) {
      values[k] -= moments.mean;
      moments.mean_low += values[k];
    }
    moments.mean_low /= moments.count;
  }
  UNROLL for (int k = 0; k < BATCH; ++k) {
    const float deviation = k < batch.count ? values[k] - moments.mean_low : 0.0f;
    moments.squares = fma(deviation, deviation, moments.squares);
  }
  return moments;
}

FUNCTION float inverse_deviation_of(Moments moments, float epsilon) {
  return 1.0f / sqrt(moments.squares / fmax(moments.count, 1.0f) + epsilon);
}

/// It keeps NaN.
FUNCTION float activated(float z, float least, float most, bool hard_swish) {
  if (hard_swish) return z <= -3.0f ? 0.0f : z >= 3.0f ? z : z * (z + 3.0f) * (1.0f / 6.0f);
  z = z < least ? least : z;
  return z > most ? most : z;
}

/// y = activated((x − mean) · inverse deviation · weight + bias + residual). A launch that only measures writes partial
/// `moments`. One that also applies writes `mean` and `spread`, the inverse deviation. One that only applies reads
/// whole `moments` if they are given, and else `mean` and `spread`, which is then the variance.
FUNCTION void normalise(Sizes results, Sizes terms, int stages, bool parameters_vary, Tensor x, Tensor weight,
                        Tensor bias, Tensor residual, Tensor y, Tensor mean, Tensor spread, Tensor moments,
                        bool centred, float epsilon, float least, float most, bool hard_swish, SHARED float* shared) {
  const Tile tile = tile_of(results, terms);
  Moments total = no_moments();
  if (stages & MEASURES) {
    FOR_EACH_BATCH(number, tile) total = merged(total, moments_of_batch(x, tile, batch_at(tile, number), centred));
  }
  MERGE_LANES(Moments, total, other, merged(total, other), tile, shared);
  if (stages == MEASURES && leads(tile)) RECORD(Moments, moments, result_offset(moments, tile) + tile.piece) = total;
  if (stages == APPLIES && given(moments)) {
    total = RECORD(Moments, moments, result_offset(moments, tile));
  } else if (stages == APPLIES) {
    total.mean = load_result(mean, tile, 0.0f);
    total.squares = load_result(spread, tile, 0.0f);
  }

  if (stages & APPLIES) {
    const float inverse_deviation = inverse_deviation_of(total, epsilon);
    if ((stages & MEASURES) && leads(tile)) {
      store_result(mean, tile, total.mean);
      store_result(spread, tile, inverse_deviation);
    }
    const float one_weight = load_result(weight, tile, 1.0f);
    const float one_bias = load_result(bias, tile, 0.0f);
    FOR_EACH_BATCH(number, tile) {
      const Batch batch = batch_at(tile, number);
      float values[BATCH];
      float weights[BATCH];
      float biases[BATCH];
      float residuals[BATCH];
      load_batch(x, tile, batch, values);
      load_batch_if(parameters_vary && given(weight), weight, tile, batch, one_weight, weights);
      load_batch_if(parameters_vary && given(bias), bias, tile, batch, one_bias, biases);
      load_batch_if(given(residual), residual, tile, batch, 0.0f, residuals);
      UNROLL for (int k = 0; k < BATCH; ++k) {
        const float z = fma(values[k] - total.mean - total.mean_low, inverse_deviation * weights[k], biases[k]);
        values[k] = activated(z + residuals[k], least, most, hard_swish);
      }
      store_batch(y, tile, batch, values);
    }
  }
}

FUNCTION void update(Tensor running, Tile tile, float kept, float latest) {
  store_result(running, tile, fma(kept, load_result(running, tile, 0.0f), latest));
}

/// Writes those that are given. The two variances are over `degrees` of freedom, and `kept` is 1 − momentum.
FUNCTION void merge_moments(Sizes results, Sizes terms, Tensor partials, Tensor moments, Tensor mean,
                            Tensor inverse_deviation, Tensor variance, Tensor running_mean, Tensor running_variance,
                            float epsilon, float degrees, float momentum, float kept, SHARED float* shared) {
  const Tile tile = tile_of(results, terms);
  Moments total = no_moments();
  FOR_EACH_BATCH(number, tile) {
    const Batch batch = batch_at(tile, number);
    Moments part = no_moments();
    for (int k = 0; k < batch.count; ++k) {
      part = merged(part, RECORD(Moments, partials, term_offset(partials, tile, batch, k)));
    }
    total = merged(total, part);
  }
  MERGE_LANES(Moments, total, other, merged(total, other), tile, shared);
  if (leads(tile)) {
    RECORD(Moments, moments, result_offset(moments, tile)) = total;
    store_result(mean, tile, total.mean);
    store_result(inverse_deviation, tile, inverse_deviation_of(total, epsilon));
    store_result(variance, tile, total.squares / degrees);
    update(running_mean, tile, kept, momentum * total.mean);
    update(running_variance, tile, kept, momentum * (total.squares / degrees));
  }
}

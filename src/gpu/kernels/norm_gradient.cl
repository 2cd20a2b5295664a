// The gradients of every norm. With g = dy · weight and x̂ the normalised input, they need only Σ g and Σ g · x̂: over a
// group for the input's gradient, and, without the weight, over all that shares a parameter for the parameters'.
#include "axis_tiles.cl"

/// What differs between the terms of one result.
enum { NOTHING_VARIES, WEIGHT_VARIES, STATISTICS_VARY };
/// What followed the norm.
enum { RELU = 1, HAS_MIN = 2, HAS_MAX = 4, HARD_SWISH = 8 };

typedef struct {
  float plain;
  float product;
} Sums;

FUNCTION Sums no_sums() {
  const Sums sums = {0.0f, 0.0f};
  return sums;
}

FUNCTION Sums merged(Sums a, Sums b) {
  const Sums sums = {a.plain + b.plain, a.product + b.product};
  return sums;
}

/// What a result has one of, if it does not vary.
typedef struct {
  float mean;
  float inverse_deviation;
  float weight;
  /// The activation's input is (x − mean) · gain + bias.
  float gain;
  float bias;
  int activation;
  float least;
  float most;
} Constants;

/// `scaled` is the activation's input without the bias. Sides of a corner are decided with the reference's roundings.
FUNCTION float through_activation(Constants constants, float dy, float scaled) {
  const int activation = constants.activation;
  const float z = scaled + constants.bias;
  if (activation & HARD_SWISH) return z <= -3.0f ? 0.0f : z >= 3.0f ? dy : dy * fma(z, 1.0f / 3.0f, 0.5f);
  const bool stopped = ((activation & RELU) && z <= 0.0f) ||
                       ((activation & HAS_MIN) && !(scaled - (constants.least - constants.bias) >= 0.0f)) ||
                       ((activation & HAS_MAX) && !(scaled - (constants.most - constants.bias) <= 0.0f));
  return stopped ? 0.0f : dy;
}

/// Gives a batch's g and x̂.
FUNCTION void load_terms(int varies, Constants constants, Tensor dy, Tensor x, Tensor rectified, Tensor mean,
                         Tensor spread, Tensor weight, Tile tile, Batch batch, float* gradients, float* normalised) {
  float outputs[BATCH];
  float weights[BATCH];
  float means[BATCH];
  float inverse_deviations[BATCH];
  load_batch(dy, tile, batch, gradients);
  load_batch(x, tile, batch, normalised);
  load_batch_if(given(rectified), rectified, tile, batch, 1.0f, outputs);
  load_batch_if(varies == WEIGHT_VARIES, weight, tile, batch, constants.weight, weights);
  load_batch_if(varies == STATISTICS_VARY && given(mean), mean, tile, batch, constants.mean, means);
  load_batch_if(varies == STATISTICS_VARY, spread, tile, batch, constants.inverse_deviation, inverse_deviations);
  if (constants.activation != 0) {
    UNROLL for (int k = 0; k < BATCH; ++k) {
      gradients[k] = through_activation(constants, gradients[k], (normalised[k] - means[k]) * constants.gain);
    }
  }
  UNROLL for (int k = 0; k < BATCH; ++k) {
    gradients[k] = outputs[k] <= 0.0f ? 0.0f : gradients[k] * weights[k];
    normalised[k] = (normalised[k] - means[k]) * inverse_deviations[k];
  }
}

/// dx = inverse deviation · channel weight · (g − (Σ g + x̂ · Σ g · x̂) / count), without Σ g if there is no mean.
///
/// A batch norm's weight is the `channel_weight`, which stays out of the sums so that they serve its parameters too.
/// Its ReLU is undone either by `activation`, or by the output, `rectified`. If its statistics were `supplied`, then
/// `spread` is the variance and dx has no sums; otherwise `spread` is the inverse deviation. A launch that only
/// measures writes partial `sums`, and one that only applies reads whole ones.
FUNCTION void norm_gradient(Sizes results, Sizes terms, int stages, int varies, Tensor dy, Tensor x, Tensor rectified,
                            Tensor mean, Tensor spread, Tensor weight, Tensor channel_weight, Tensor bias, Tensor sums,
                            Tensor dx, Tensor residual_gradient, float count, bool supplied, float epsilon,
                            int activation, float least, float most, SHARED float* shared) {
  const Tile tile = tile_of(results, terms);
  Constants constants;
  constants.mean = load_result(mean, tile, 0.0f);
  constants.inverse_deviation = load_result(spread, tile, 0.0f);
  if (supplied) constants.inverse_deviation = 1.0f / sqrt(constants.inverse_deviation + epsilon);
  constants.weight = load_result(weight, tile, 1.0f);
  constants.gain = constants.inverse_deviation * load_result(channel_weight, tile, 1.0f);
  constants.bias = load_result(bias, tile, 0.0f);
  constants.activation = activation;
  constants.least = least;
  constants.most = most;

  Sums total = no_sums();
  if (stages & MEASURES) {
    FOR_EACH_BATCH(number, tile) {
      const Batch batch = batch_at(tile, number);
      float gradients[BATCH];
      float normalised[BATCH];
      load_terms(varies, constants, dy, x, rectified, mean, spread, weight, tile, batch, gradients, normalised);
      Sums part = no_sums();
      UNROLL for (int k = 0; k < BATCH; ++k) {
        if (k < batch.count) {
          part.plain += gradients[k];
          part.product = fma(gradients[k], normalised[k], part.product);
        }
      }
      total = merged(total, part);
    }
  }
  MERGE_LANES(Sums, total, other, merged(total, other), tile, shared);
  if (stages == MEASURES && leads(tile)) RECORD(Sums, sums, result_offset(sums, tile) + tile.piece) = total;
  if (stages == APPLIES) total = RECORD(Sums, sums, result_offset(sums, tile));

  if (stages & APPLIES) {
    const float shift = given(mean) ? total.plain / count : 0.0f;
    const float slope = total.product / count;
    FOR_EACH_BATCH(number, tile) {
      const Batch batch = batch_at(tile, number);
      float gradients[BATCH];
      float normalised[BATCH];
      load_terms(varies, constants, dy, x, rectified, mean, spread, weight, tile, batch, gradients, normalised);
      if (given(residual_gradient)) store_batch(residual_gradient, tile, batch, gradients);
      UNROLL for (int k = 0; k < BATCH; ++k) {
        gradients[k] = constants.gain * (supplied ? gradients[k] : fma(-normalised[k], slope, gradients[k] - shift));
      }
      store_batch(dx, tile, batch, gradients);
    }
  }
}

FUNCTION void merge_sums(Sizes results, Sizes terms, Tensor partials, Tensor sums, Tensor weight_gradient,
                         Tensor bias_gradient, SHARED float* shared) {
  const Tile tile = tile_of(results, terms);
  Sums total = no_sums();
  FOR_EACH_BATCH(number, tile) {
    const Batch batch = batch_at(tile, number);
    Sums part = no_sums();
    for (int k = 0; k < batch.count; ++k) {
      part = merged(part, RECORD(Sums, partials, term_offset(partials, tile, batch, k)));
    }
    total = merged(total, part);
  }
  MERGE_LANES(Sums, total, other, merged(total, other), tile, shared);
  if (leads(tile)) {
    RECORD(Sums, sums, result_offset(sums, tile)) = total;
    store_result(weight_gradient, tile, total.product);
    store_result(bias_gradient, tile, total.plain);
  }
}

#include "loss.cl"

// The numbers of LossFormula.
enum { SQUARED, ABSOLUTE, HUBER, BINARY, BINARY_WITH_LOGITS, DIVERGENCE, DIVERGENCE_OF_LOGS };

/// It keeps NaN.
FUNCTION float at_least(float value, float least) { return value < least ? least : value; }

// `limit` is Huber's delta, or what binary cross-entropy keeps its logarithms or its slope's divisor above.

FUNCTION float loss_of_element(int formula, float x, float t, float positive_weight, float limit) {
  const float distance = fabs(x - t);
  if (formula == SQUARED) return distance * distance;
  if (formula == ABSOLUTE) return distance;
  if (formula == HUBER) return distance > limit ? limit * (distance - 0.5f * limit) : 0.5f * distance * distance;
  if (formula == BINARY) return -t * at_least(log(x), limit) - (1.0f - t) * at_least(log1p(-x), limit);
  if (formula == BINARY_WITH_LOGITS) {
    const float common = log1p(exp(-fabs(x)));
    return weighted(1.0f - t, at_least(x, 0.0f) + common) + weighted(positive_weight * t, at_least(-x, 0.0f) + common);
  }
  if (formula == DIVERGENCE) return weighted(t, log(t)) - weighted(t, x);
  const float probability = exp(t);
  return weighted(probability, (probability == 0.0f ? 0.0f : t) - x);
}

FUNCTION float slope_of_element(int formula, float x, float t, float positive_weight, float limit) {
  const float difference = x - t;
  if (formula == SQUARED) return 2.0f * difference;
  if (formula == ABSOLUTE) return fabs(difference) > 0.0f ? copysign(1.0f, difference) : difference;
  if (formula == HUBER) return fabs(difference) > limit ? copysign(limit, difference) : difference;
  if (formula == BINARY) return difference / at_least(x * (1.0f - x), limit);
  if (formula == BINARY_WITH_LOGITS) return (1.0f - t) / (1.0f + exp(-x)) - positive_weight * t / (1.0f + exp(x));
  return formula == DIVERGENCE ? -t : -exp(t);
}

/// Writes each element's loss or gradient, or if `sums` is given, each group's sum of losses.
FUNCTION void pointwise_loss(Tensor input, Tensor target, Tensor weight, Tensor positive_weight, Tensor grad_output,
                             Tensor output, Tensor sums, Sizes shape, long count, int formula, bool backward,
                             float limit, float divisor, SHARED float* shared) {
  Total total = no_total();
  FOR_EACH(item, count) {
    const Sizes place = index_of(item, shape);
    const float x = load(input, offset_at(input, place));
    const float t = load(target, offset_at(target, place));
    const float factor = given(weight) ? load(weight, offset_at(weight, place)) : 1.0f;
    const float positive = given(positive_weight) ? load(positive_weight, offset_at(positive_weight, place)) : 1.0f;
    float result;
    if (backward) {
      const float gradient = given(grad_output) ? load(grad_output, offset_at(grad_output, place)) : 1.0f;
      result = slope_of_element(formula, x, t, positive, limit) * factor * (gradient / divisor);
    } else {
      result = weighted(factor, loss_of_element(formula, x, t, positive, limit));
    }
    if (given(sums)) {
      add_to_total(&total, result);
    } else {
      store(output, offset_at(output, place), result);
    }
  }
  const float sum = sum_of_lanes(value_of_total(total), THREADS, shared);
  if (given(sums) && thread_id() == 0) store(sums, group_id(), sum);
}

FUNCTION void check_probabilities(Tensor values, Tensor positions, Sizes shape, long count, Fault fault) {
  FOR_EACH(item, count) {
    const Sizes place = index_of(item, shape);
    const float value = load(values, offset_at(values, place));
    if (value < 0.0f || value > 1.0f) report(fault, offset_at(positions, place), 0, 0);
  }
}

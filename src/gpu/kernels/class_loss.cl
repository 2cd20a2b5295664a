#include "loss.cl"

FUNCTION float weight_of_class(Tensor weight, long label) {
  return given(weight) ? load(weight, label * weight.stride.at[0]) : 1.0f;
}

/// The walk is in contiguous order. A label that is ignored or bad becomes -1, and each group sums the others' weights.
FUNCTION void check_labels(Tensor labels, Tensor weight, Tensor checked, Tensor sums, Sizes shape, long count,
                           long classes, long ignored, Fault fault, SHARED float* shared) {
  Total total = no_total();
  FOR_EACH(item, count) {
    const long label = load_integer(labels, offset_at(labels, index_of(item, shape)));
    const bool counts = label != ignored && label >= 0 && label < classes;
    if (counts) add_to_total(&total, weight_of_class(weight, label));
    if (!counts && label != ignored) report(fault, item, label, classes - 1);
    store_integer(checked, item, counts ? label : -1);
  }
  const float sum = sum_of_lanes(value_of_total(total), THREADS, shared);
  if (thread_id() == 0) store(sums, group_id(), sum);
}

/// What one sample is to predict.
typedef struct {
  Tensor weight;
  Tensor soft;
  long soft_start;
  long soft_step;
  long label;
  /// Smoothing keeps one share of the label, and adds the other to every class.
  float kept;
  float spread;
} Truth;

FUNCTION float share_of_class(Truth truth, long c) {
  const float p =
      given(truth.soft) ? load(truth.soft, truth.soft_start + c * truth.soft_step) : (float)(c == truth.label);
  return weight_of_class(truth.weight, c) * (truth.kept * p + truth.spread);
}

/// Cross-entropy, or without `softmax` the negative log-likelihood. It writes `losses` or `grad_input`, whichever is
/// given. The tensors walk the samples, each of which has a run of lanes for its classes.
FUNCTION void class_loss(Tensor input, long input_step, Tensor labels, Tensor soft, long soft_step, Tensor weight,
                         Tensor losses, Tensor grad_output, Tensor grad_input, long grad_step, Tensor found_divisor,
                         float divisor, Sizes shape, long samples, long classes, bool softmax, float kept, float spread,
                         int lanes, SHARED float* shared) {
  const long sample = group_id() * (THREADS / lanes) + thread_id() / lanes;
  const int lane = thread_id() & (lanes - 1);
  const Sizes place = index_of(min(sample, samples - 1), shape);
  const long start = offset_at(input, place);
  const long label = given(labels) ? load_integer(labels, offset_at(labels, place)) : 0;
  const Truth truth = {weight, soft, offset_at(soft, place), soft_step, label, kept, spread};
  const long end = softmax && sample < samples && label >= 0 ? classes : 0;

  float largest = -INFINITY;
  for (long c = lane; c < end; c += lanes) largest = fmax(largest, load(input, start + c * input_step));
  largest = max_of_lanes(largest, lanes, shared);
  Total own_powers = no_total();
  Total own_shares = no_total();
  Total own_distances = no_total();
  for (long c = lane; c < end; c += lanes) {
    const float distance = largest - load(input, start + c * input_step);
    const float share = share_of_class(truth, c);
    add_to_total(&own_powers, exp(-distance));
    add_to_total(&own_shares, share);
    add_to_total(&own_distances, weighted(share, distance));
  }
  const float powers = sum_of_lanes(value_of_total(own_powers), lanes, shared);
  const float shares = sum_of_lanes(value_of_total(own_shares), lanes, shared);
  const float distances = sum_of_lanes(value_of_total(own_distances), lanes, shared);

  if (given(losses) && sample < samples && lane == 0) {
    float loss = 0.0f;
    if (label >= 0) {
      loss = softmax ? distances + shares * log(powers)
                     : -weighted(weight_of_class(weight, label), load(input, start + label * input_step));
    }
    store(losses, offset_at(losses, place), loss);
  }
  if (given(grad_input) && sample < samples) {
    const float factor = (given(grad_output) ? load(grad_output, offset_at(grad_output, place)) : 1.0f) /
                         (given(found_divisor) ? load(found_divisor, 0) : divisor);
    const float scale = shares / powers;
    const long grad_start = offset_at(grad_input, place);
    for (long c = lane; c < classes; c += lanes) {
      float gradient = 0.0f;
      if (softmax ? label >= 0 : c == label) {
        const float predicted = softmax ? scale * exp(load(input, start + c * input_step) - largest) : 0.0f;
        gradient = factor * (predicted - share_of_class(truth, c));
      }
      store(grad_input, grad_start + c * grad_step, gradient);
    }
  }
}

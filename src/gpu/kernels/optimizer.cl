// The steps of all optimisers. Memory bounds them, so the rule and its options are chosen as the kernel runs.
#include "philox.cl"
#include "stand_in.cl"

// The numbers of StepRule.
enum { SGD, ADAM, RMSPROP, ADAGRAD };

/// Two factors for each step number: Adam's corrections of the average and of the square, or Adagrad's of the rate.
FUNCTION void correct_for_steps(Tensor steps, Tensor corrections, long count, int rule, float log_average_kept,
                                float log_square_kept, float rate_decay, Fault fault) {
  FOR_EACH(item, count) {
    const float step = load(steps, item * steps.stride.at[0]);
    if (!(step >= 1.0f)) report(fault, step > -1e18f ? (long)step : 0, 0, 0);
    const float first = rule == ADAM ? -expm1(step * log_average_kept) : fma(step - 1.0f, rate_decay, 1.0f);
    store(corrections, 2 * item, 1.0f / first);
    store(corrections, 2 * item + 1, rule == ADAM ? -1.0f / expm1(step * log_square_kept) : 1.0f);
  }
}

/// Away from 0 if 16 random bits carry into the last place that the tensor has.
FUNCTION float rounded_by_chance(Tensor t, float value, uint random) {
  if (t.type == F32 || !isfinite(value)) return value;
  if (t.type == BF16) return as_float((as_uint(value) + random) & 0xffff0000u);
  const uint ulp_exponent = max(as_uint(value) >> 23 & 0xffu, 127u - 14u) - 10u;
  const float ulps = fabs(value) * as_float((254u - ulp_exponent) << 23);
  const float whole = floor(ulps);
  const bool carries = (ulps - whole) * 65536.0f >= (float)(65536u - random);
  return copysign((carries ? whole + 1.0f : whole) * as_float(ulp_exponent << 23), value);
}

/// One element of a parameter and of its states.
typedef struct {
  Sizes place;
  bool by_chance;
  uint random;
} Element;

FUNCTION float old_value(Tensor t, Element element) { return load(t, offset_at(t, element.place)); }

/// Returns the value as it was given.
FUNCTION float keep(Tensor t, Element element, float value) {
  store(t, offset_at(t, element.place), element.by_chance ? rounded_by_chance(t, value, element.random) : value);
  return value;
}

FUNCTION float blend(Tensor t, Element element, float kept, float added, float value) {
  return keep(t, element, fma(kept, old_value(t, element), added * value));
}

/// The larger, or NaN if either is.
FUNCTION float larger_or_nan(float a, float b) { return a > b || isnan(a) ? a : b; }

/// A state becomes `kept` times itself plus `added` times the new value. For SGD, the average is the velocity.
///
/// With `sorted_rows`, the gradient is row-sparse: axis 1 of the walk is along those sorted indices, and the gradient
/// has the sum of equal ones at the first.
FUNCTION void step_parameter(Tensor learning_rate, Tensor corrections, Tensor skip, Tensor random_state,
                             long first_block, Tensor sorted_rows, int shift, Tensor parameter, Tensor gradient,
                             Tensor first_state, Tensor second_state, Tensor third_state, Tensor rounded_parameter,
                             Tensor positions, Sizes shape, long count, int rule, bool maximize, bool decoupled,
                             bool nesterov, float weight_decay, float momentum, float average_kept, float average_added,
                             float square_kept, float square_added, float epsilon) {
  const bool skipped = given(skip) && load_integer(skip, 0) != 0;
  const float rate = load(learning_rate, 0);
  const float first_correction = given(corrections) ? load(corrections, 0) : 1.0f;
  const float second_correction = given(corrections) ? load(corrections, 1) : 1.0f;
  FOR_EACH(item, count) {
    Element element = {index_of(item, shape), given(random_state), 0};
    const long gradient_offset = offset_at(gradient, element.place);
    if (given(sorted_rows)) {
      const long entry = element.place.at[1];
      element.place.at[1] = load_integer(sorted_rows, entry) >> shift;
      if (entry > 0 && load_integer(sorted_rows, entry - 1) >> shift == element.place.at[1]) continue;
    }
    if (element.by_chance) {
      const long position = offset_at(positions, element.place);
      const RandomBlock block = philox_block(load_random_state(random_state), first_block + (position >> 3));
      element.random = word_of(block, position >> 1) >> (16 * (int)(position & 1)) & 0xffffu;
    }

    float value = old_value(parameter, element);
    if (!skipped) {
      float g = maximize ? -load(gradient, gradient_offset) : load(gradient, gradient_offset);
      if (weight_decay != 0.0f && !decoupled) g = fma(weight_decay, value, g);
      float direction = g;
      if (rule == SGD) {
        if (given(first_state)) direction = blend(first_state, element, momentum, average_added, g);
        if (nesterov) direction = fma(momentum, direction, g);
      } else if (rule == ADAM) {
        const float average = blend(first_state, element, average_kept, average_added, g);
        float square = blend(second_state, element, square_kept, square_added, g * g);
        if (given(third_state))
          square = keep(third_state, element, larger_or_nan(square, old_value(third_state, element)));
        direction = average * first_correction / (sqrt(square * second_correction) + epsilon);
      } else {
        float square = blend(first_state, element, square_kept, square_added, g * g);
        if (given(third_state)) {
          const float average = blend(third_state, element, average_kept, average_added, g);
          square = larger_or_nan(square - average * average, 0.0f);
        }
        direction = g * first_correction / (sqrt(square) + epsilon);
        if (given(second_state)) direction = blend(second_state, element, momentum, 1.0f, direction);
      }
      if (decoupled) value = fma(-rate * weight_decay, value, value);
      value = keep(parameter, element, fma(-rate, direction, value));
    }
    if (given(rounded_parameter)) store(rounded_parameter, offset_at(rounded_parameter, element.place), value);
  }
}

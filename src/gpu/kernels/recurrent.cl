// What recurrent layers do between their products, with a thread for each unit of each sample.
//
// A pass goes through all times, from either end, and a sample's state stays as it is at those past its length. The
// tensors of a step are f32 [samples,values]. A row of gates, or of `saved`, is *fields* of `units` values.
#include "lengths.cl"

/// First those of RecurrentCell. Two cells have a product in their middle, and so a second stage: RESET comes before
/// RESET_GRU, and PROJECTED after LSTM_TO_PROJECT. Going backward, the order is the opposite.
enum { TANH, RELU, SIGMOID, LSTM, GRU, RESET_GRU, RESET, LSTM_TO_PROJECT, PROJECTED };

typedef struct {
  long sample;
  long unit;
  long units;
  /// Whether the sample has this step.
  bool active;
} Unit;

FUNCTION Unit unit_of(long item, long units, Tensor lengths, long time) {
  const long unit = take_digit(&item, units);
  const Unit found = {item, unit, units, time < length_of(lengths, item, LONG_MAX)};
  return found;
}

FUNCTION long field_offset(Tensor t, Unit at, int field) {
  return at.sample * t.stride.at[0] + (field * at.units + at.unit) * t.stride.at[1];
}
FUNCTION float get(Tensor t, Unit at, int field) { return given(t) ? load(t, field_offset(t, at, field)) : 0.0f; }
/// Past a sample's length, it records 0.
FUNCTION void record(Tensor t, Unit at, int field, float value) {
  if (given(t)) store(t, field_offset(t, at, field), at.active ? value : 0.0f);
}
/// Past a sample's length, it leaves the state alone.
FUNCTION void update(Tensor state, Unit at, float value) {
  if (at.active) store(state, field_offset(state, at, 0), value);
}

FUNCTION float logistic(float x) { return 1.0f / (1.0f + exp(-x)); }
FUNCTION float peep(Tensor peepholes, Unit at, int field, float value) {
  return given(peepholes) ? get(peepholes, at, field) * value : 0.0f;
}

/// `extra` is an LSTM's peepholes or a GRU's attention, broadcast. `middle` goes to the product in the cell's middle,
/// or comes from it. With PROJECTED, `saved` is only the field of the state.
FUNCTION void cell_step(long stage, Tensor from_input, Tensor from_hidden, Tensor extra, Tensor lengths, Tensor hidden,
                        Tensor cell, Tensor middle, Tensor output, Tensor saved, long time, long units, long count) {
  FOR_EACH(item, count) {
    const Unit at = unit_of(item, units, lengths, time);
    const float first = stage == PROJECTED ? get(middle, at, 0) : get(from_input, at, 0) + get(from_hidden, at, 0);
    float result = first;
    int state_field = 0;
    if (stage == TANH) {
      result = tanh(first);
    } else if (stage == RELU) {
      result = first < 0.0f ? 0.0f : first;
    } else if (stage == SIGMOID) {
      result = logistic(first);
    } else if (stage == RESET) {
      result = logistic(first) * get(hidden, at, 0);
    } else if (stage == LSTM || stage == LSTM_TO_PROJECT) {
      const float c = get(cell, at, 0);
      const float i = logistic(first + peep(extra, at, 0, c));
      const float f = logistic(get(from_input, at, 1) + get(from_hidden, at, 1) + peep(extra, at, 1, c));
      const float g = tanh(get(from_input, at, 2) + get(from_hidden, at, 2));
      const float next = fma(f, c, i * g);
      const float o = logistic(get(from_input, at, 3) + get(from_hidden, at, 3) + peep(extra, at, 2, next));
      update(cell, at, next);
      record(saved, at, 0, i);
      record(saved, at, 1, f);
      record(saved, at, 2, g);
      record(saved, at, 3, o);
      record(saved, at, 4, next);
      result = o * tanh(next);
      state_field = 5;
    } else if (stage != PROJECTED) {
      const float h = get(hidden, at, 0);
      const float r = logistic(first);
      const float z = logistic(get(from_input, at, 1) + get(from_hidden, at, 1));
      const float third = get(from_hidden, at, 2);
      const float n = tanh(get(from_input, at, 2) + (stage == GRU ? r * third : third));
      const float u = (1.0f - get(extra, at, 0)) * z;
      record(saved, at, 0, r);
      record(saved, at, 1, z);
      record(saved, at, 2, n);
      record(saved, at, 3, stage == GRU ? third : r * h);
      result = fma(1.0f - u, n, u * h);
      state_field = 4;
    }
    if (stage != RESET) record(saved, at, state_field, result);
    if (stage == RESET || stage == LSTM_TO_PROJECT) {
      record(middle, at, 0, result);
    } else {
      update(hidden, at, result);
      record(output, at, 0, result);
    }
  }
}

/// Going backward, `grad_sums` is the gradient of the input's product, or with PROJECTED that of the projection, and
/// `grad_linear` that of a GRU's hidden product. `direct` is the part of the earlier state's gradient that goes through
/// no product. `before` is the earlier cell of an LSTM, or the earlier state of a GRU. `terms` are to be summed into
/// the gradient of `extra`.
FUNCTION void cell_step_backward(long stage, Tensor grad_output, Tensor grad_hidden, Tensor middle, Tensor saved,
                                 Tensor before, Tensor extra, Tensor lengths, Tensor grad_cell, Tensor direct,
                                 Tensor grad_sums, Tensor grad_linear, Tensor terms, long time, long units,
                                 long count) {
  FOR_EACH(item, count) {
    const Unit at = unit_of(item, units, lengths, time);
    const bool second = stage == RESET || stage == LSTM_TO_PROJECT;
    const float carried = get(second ? middle : grad_hidden, at, 0);
    const float dy = second ? carried : carried + get(grad_output, at, 0);
    float passed = 0.0f;
    if (stage == PROJECTED) {
      record(grad_sums, at, 0, dy);
    } else if (stage <= SIGMOID) {
      const float y = get(saved, at, 0);
      const float smooth = dy * (stage == TANH ? 1.0f - y * y : y * (1.0f - y));
      record(grad_sums, at, 0, stage != RELU ? smooth : y <= 0.0f ? 0.0f : dy);
    } else if (stage == RESET) {
      const float r = get(saved, at, 0);
      record(grad_sums, at, 0, dy * get(before, at, 0) * r * (1.0f - r));
      update(direct, at, fma(dy, r, get(direct, at, 0)));
    } else if (stage == LSTM || stage == LSTM_TO_PROJECT) {
      const float c = get(before, at, 0);
      const float i = get(saved, at, 0);
      const float f = get(saved, at, 1);
      const float g = get(saved, at, 2);
      const float o = get(saved, at, 3);
      const float next = get(saved, at, 4);
      const float squashed = tanh(next);
      const float d_output = dy * squashed * o * (1.0f - o);
      const float d_cell = get(grad_cell, at, 0) + dy * o * (1.0f - squashed * squashed) + peep(extra, at, 2, d_output);
      const float d_input = d_cell * g * i * (1.0f - i);
      const float d_forget = d_cell * c * f * (1.0f - f);
      record(grad_sums, at, 0, d_input);
      record(grad_sums, at, 1, d_forget);
      record(grad_sums, at, 2, d_cell * i * (1.0f - g * g));
      record(grad_sums, at, 3, d_output);
      update(grad_cell, at, d_cell * f + peep(extra, at, 0, d_input) + peep(extra, at, 1, d_forget));
      record(terms, at, 0, d_input * c);
      record(terms, at, 1, d_forget * c);
      record(terms, at, 2, d_output * next);
    } else {
      const float r = get(saved, at, 0);
      const float z = get(saved, at, 1);
      const float n = get(saved, at, 2);
      const float kept = 1.0f - get(extra, at, 0);
      const float du = dy * (get(before, at, 0) - n);
      const float d_update = du * kept * z * (1.0f - z);
      const float d_new = dy * (1.0f - kept * z) * (1.0f - n * n);
      record(grad_sums, at, 1, d_update);
      record(grad_sums, at, 2, d_new);
      record(terms, at, 0, -du * z);
      passed = dy * kept * z;
      if (stage == GRU) {
        const float d_reset = d_new * get(saved, at, 3) * r * (1.0f - r);
        record(grad_sums, at, 0, d_reset);
        record(grad_linear, at, 0, d_reset);
        record(grad_linear, at, 1, d_update);
        record(grad_linear, at, 2, d_new * r);
      }
    }
    if (!second) store(direct, field_offset(direct, at, 0), at.active ? passed : carried);
  }
}

/// Of [T,N,values]: `to`, which is contiguous, gets at each time what `from` has `shift` steps later, or `initial` if
/// the sample has no such step. Past its length it gets zeros.
FUNCTION void shift_steps(Tensor from, Tensor initial, Tensor lengths, Tensor to, Sizes shape, long shift, long count) {
  FOR_EACH(item, count) {
    long time = item;
    const long value = take_digit(&time, shape.at[2]);
    const long sample = take_digit(&time, shape.at[1]);
    const long end = length_of(lengths, sample, shape.at[0]);
    float found = 0.0f;
    if (time < end && time + shift >= 0 && time + shift < end) {
      found = load(from, (time + shift) * from.stride.at[0] + sample * from.stride.at[1] + value * from.stride.at[2]);
    } else if (time < end && given(initial)) {
      found = load(initial, sample * initial.stride.at[0] + value * initial.stride.at[1]);
    }
    store(to, item, found);
  }
}

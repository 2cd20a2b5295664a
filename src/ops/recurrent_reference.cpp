// The references of rnn, lstm and gru and of their backward ops: one sample, one pass and one step at a time.
#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "ops/recurrence.hpp"

namespace ranvier::detail {
namespace {

using StepValues = std::vector<double>;
using StepRow = std::span<double>;

double logistic_of(double x) { return 1 / (1 + std::exp(-x)); }

/// The last axis of an array at `index` of its others.
StepRow row_at(Array& array, const Dims& index) {
  if (array.values.empty()) return {};
  return {array.values.data() + offset_of(index, array.strides), static_cast<std::size_t>(array.shape.back())};
}

/// A copy of that, or zeros if the array is absent.
StepValues row_or_zeros(Array& array, const Dims& index, Index size) {
  if (!array.defined()) return StepValues(static_cast<std::size_t>(size));
  const StepRow row = row_at(array, index);
  return {row.begin(), row.end()};
}

/// One sample on its way through one pass.
class SamplePass {
  using enum RecurrentParameter;

 public:
  SamplePass(const Recurrence& shape, Arrays inputs, Arrays outputs, Index pass, Index sample)
      : shape_(shape),
        inputs_(inputs),
        outputs_(outputs),
        pass_(pass),
        sample_(sample),
        units_(static_cast<std::size_t>(shape.hidden_size)) {
    const Array& lengths = inputs[shape.lengths()];
    length_ =
        lengths.defined() ? checked_length(static_cast<Index>(lengths[sample]), sample, shape.steps) : shape.steps;
  }

  void forward(Array& saved) const {
    for (Index step = 0; step < length_; ++step) {
      const StepRow row = saved_row(saved, step);
      const StepValues x = layer_input(saved, step);
      const StepValues h = state_before(saved, step, 0);
      const StepValues from_input = affine(weight_input, bias_input, x);
      const StepValues from_hidden = affine(weight_hidden, bias_hidden, h);
      if (shape_.is_lstm()) {
        lstm_step(from_input, from_hidden, state_before(saved, step, 1), row);
      } else if (shape_.is_gru()) {
        gru_step(from_input, from_hidden, h, attention_at(step), row);
      } else {
        for (std::size_t j = 0; j < units_; ++j) row[j] = nonlinearity(from_input[j] + from_hidden[j]);
      }
      if (shape_.layer_of(pass_) + 1 < shape_.layers) continue;
      std::ranges::copy(state_in(row, 0), own_side(outputs_[0], step).begin());
    }
    for (std::size_t state = 0; state < shape_.states(); ++state) {
      std::ranges::copy(state_before(saved, length_, state), outer_state(outputs_, state).begin());
    }
  }

  /// From the gradient of the layer's output, adds to those of its input, of the attention and of the parameters.
  void backward(Array& grad_above, Array& grad_below) const {
    Array& saved = inputs_[shape_.saved()];
    StepValues dh = row_or_zeros(inputs_[Recurrence::outer_state(0)], {pass_, sample_}, shape_.state_size);
    StepValues dc;
    if (shape_.is_lstm()) dc = row_or_zeros(inputs_[Recurrence::outer_state(1)], {pass_, sample_}, shape_.hidden_size);
    for (Index step = length_ - 1; step >= 0; --step) {
      const StepRow row = saved_row(saved, step);
      const StepValues h = state_before(saved, step, 0);
      for (std::size_t j = 0; grad_above.defined() && j < dh.size(); ++j) dh[j] += own_side(grad_above, step)[j];

      StepValues d_sums(static_cast<std::size_t>(shape_.gates()) * units_);
      if (shape_.is_gru()) {
        dh = gru_step_backward(row, h, dh, step, d_sums);
      } else {
        if (shape_.is_lstm()) {
          lstm_step_backward(row, state_before(saved, step, 1), dh, dc, d_sums);
        } else {
          for (std::size_t j = 0; j < units_; ++j) d_sums[j] = through_nonlinearity(dh[j], row[j]);
        }
        dh = affine_backward(weight_hidden, bias_hidden, h, d_sums);
      }
      const StepValues dx = affine_backward(weight_input, bias_input, layer_input(saved, step), d_sums);
      for (std::size_t k = 0; k < dx.size(); ++k) row_at(grad_below, {time_of(step), sample_})[k] += dx[k];
    }
    std::ranges::copy(dh, outer_state(outputs_, 0).begin());
    if (shape_.is_lstm()) std::ranges::copy(dc, outer_state(outputs_, 1).begin());
  }

 private:
  Index time_of(Index step) const { return shape_.reversed(pass_) ? length_ - 1 - step : step; }
  StepRow saved_row(Array& saved, Index step) const { return row_at(saved, {pass_, time_of(step), sample_}); }
  StepRow field(StepRow row, std::size_t number) const { return row.subspan(number * units_, units_); }
  StepRow state_in(StepRow row, std::size_t state) const {
    return state == 0 ? row.last(static_cast<std::size_t>(shape_.state_size)) : field(row, 4);
  }
  StepRow outer_state(Arrays arrays, std::size_t state) const {
    return row_at(arrays[Recurrence::outer_state(state)], {pass_, sample_});
  }
  StepRow own_side(Array& sequence, Index step) const {
    const StepRow both = row_at(sequence, {time_of(step), sample_});
    return both.subspan(static_cast<std::size_t>(shape_.side_of(pass_) * shape_.state_size));
  }
  StepValues state_before(Array& saved, Index step, std::size_t state) const {
    if (step == 0)
      return row_or_zeros(inputs_[shape_.initial_state(state)], {pass_, sample_}, shape_.size_of_state(state));
    const StepRow values = state_in(saved_row(saved, step - 1), state);
    return {values.begin(), values.end()};
  }
  StepValues layer_input(Array& saved, Index step) const {
    const Index layer = shape_.layer_of(pass_);
    if (layer == 0) return row_or_zeros(inputs_[shape_.input()], {time_of(step), sample_}, 0);
    StepValues x;
    for (Index side = 0; side < shape_.directions(); ++side) {
      const StepRow h = state_in(row_at(saved, {(layer - 1) * shape_.directions() + side, time_of(step), sample_}), 0);
      x.insert(x.end(), h.begin(), h.end());
    }
    return x;
  }
  double attention_at(Index step) const {
    const Array& attention = inputs_[shape_.attention()];
    return attention.defined() ? attention.at({time_of(step), sample_}) : 0;
  }

  const StepValues& values_of(RecurrentParameter which) const { return inputs_[shape_.parameter(pass_, which)].values; }
  StepValues& gradient_of(RecurrentParameter which) const {
    return outputs_[shape_.grad_parameter(pass_, which)].values;
  }

  /// weight·x + bias. The projection, which has no bias, is its own second argument.
  StepValues affine(RecurrentParameter weight, RecurrentParameter bias, std::span<const double> x) const {
    const StepValues& w = values_of(weight);
    StepValues y(static_cast<std::size_t>(shape_.parameter_shape(pass_, weight)[0]));
    if (bias != weight && shape_.bias) std::ranges::copy(values_of(bias), y.begin());
    for (std::size_t i = 0; i < y.size(); ++i) {
      for (std::size_t k = 0; k < x.size(); ++k) y[i] += w[i * x.size() + k] * x[k];
    }
    return y;
  }

  /// For the results from `first` on: adds to the gradients of the weight and the bias, and returns that of x.
  StepValues affine_backward(RecurrentParameter weight, RecurrentParameter bias, std::span<const double> x,
                             std::span<const double> dy, std::size_t first = 0) const {
    const StepValues& w = values_of(weight);
    StepValues& dw = gradient_of(weight);
    StepValues* const db = bias != weight && shape_.bias ? &gradient_of(bias) : nullptr;
    StepValues dx(x.size());
    for (std::size_t i = first; i < first + dy.size(); ++i) {
      if (db) (*db)[i] += dy[i - first];
      for (std::size_t k = 0; k < x.size(); ++k) {
        dw[i * x.size() + k] += dy[i - first] * x[k];
        dx[k] += dy[i - first] * w[i * x.size() + k];
      }
    }
    return dx;
  }

  double nonlinearity(double x) const {
    if (shape_.cell == RecurrentCell::relu) return x < 0 ? 0 : x;
    return shape_.cell == RecurrentCell::tanh ? std::tanh(x) : logistic_of(x);
  }
  double through_nonlinearity(double dy, double y) const {
    if (shape_.cell == RecurrentCell::relu) return y <= 0 ? 0 : dy;
    return dy * (shape_.cell == RecurrentCell::tanh ? 1 - y * y : y * (1 - y));
  }

  /// `value` seen through peephole `number` of unit j.
  double peep(std::size_t number, std::size_t j, double value) const {
    return shape_.peepholes ? values_of(peepholes)[number * units_ + j] * value : 0;
  }

  void lstm_step(const StepValues& from_input, const StepValues& from_hidden, const StepValues& c, StepRow row) const {
    for (std::size_t j = 0; j < units_; ++j) {
      const auto sum = [&](std::size_t gate) { return from_input[gate * units_ + j] + from_hidden[gate * units_ + j]; };
      const double i = field(row, 0)[j] = logistic_of(sum(0) + peep(0, j, c[j]));
      const double f = field(row, 1)[j] = logistic_of(sum(1) + peep(1, j, c[j]));
      const double g = field(row, 2)[j] = std::tanh(sum(2));
      const double cell = field(row, 4)[j] = f * c[j] + i * g;
      const double o = field(row, 3)[j] = logistic_of(sum(3) + peep(2, j, cell));
      field(row, 5)[j] = o * std::tanh(cell);
    }
    if (!shape_.projection) return;
    std::ranges::copy(affine(weight_projection, weight_projection, field(row, 5)), state_in(row, 0).begin());
  }

  void lstm_step_backward(StepRow row, const StepValues& c, const StepValues& dh, StepValues& dc,
                          StepValues& d_sums) const {
    const StepValues dm =
        shape_.projection ? affine_backward(weight_projection, weight_projection, field(row, 5), dh) : dh;
    for (std::size_t j = 0; j < units_; ++j) {
      const double i = field(row, 0)[j];
      const double f = field(row, 1)[j];
      const double g = field(row, 2)[j];
      const double o = field(row, 3)[j];
      const double cell = field(row, 4)[j];
      const double squashed = std::tanh(cell);
      const double d_output = field(d_sums, 3)[j] = dm[j] * squashed * o * (1 - o);
      const double d_cell = dc[j] + dm[j] * o * (1 - squashed * squashed) + peep(2, j, d_output);
      const double d_input = field(d_sums, 0)[j] = d_cell * g * i * (1 - i);
      const double d_forget = field(d_sums, 1)[j] = d_cell * c[j] * f * (1 - f);
      field(d_sums, 2)[j] = d_cell * i * (1 - g * g);
      dc[j] = d_cell * f + peep(0, j, d_input) + peep(1, j, d_forget);
      if (!shape_.peepholes) continue;
      field(gradient_of(peepholes), 0)[j] += d_input * c[j];
      field(gradient_of(peepholes), 1)[j] += d_forget * c[j];
      field(gradient_of(peepholes), 2)[j] += d_output * cell;
    }
  }

  void gru_step(const StepValues& from_input, StepValues from_hidden, const StepValues& h, double attention,
                StepRow row) const {
    const bool resets_first = shape_.cell == RecurrentCell::reset_gru;
    const StepRow r = field(row, 0);
    const StepRow q = field(row, 3);
    for (std::size_t i = 0; i < 2 * units_; ++i) row[i] = logistic_of(from_input[i] + from_hidden[i]);
    for (std::size_t j = 0; j < units_; ++j) q[j] = resets_first ? r[j] * h[j] : from_hidden[2 * units_ + j];
    if (resets_first) from_hidden = affine(weight_hidden, bias_hidden, q);
    for (std::size_t j = 0; j < units_; ++j) {
      const double recurrent = resets_first ? from_hidden[2 * units_ + j] : r[j] * q[j];
      const double n = field(row, 2)[j] = std::tanh(from_input[2 * units_ + j] + recurrent);
      const double u = (1 - attention) * field(row, 1)[j];
      field(row, 4)[j] = (1 - u) * n + u * h[j];
    }
  }

  /// Returns the gradient of h.
  StepValues gru_step_backward(StepRow row, const StepValues& h, const StepValues& dh, Index step,
                               StepValues& d_sums) const {
    const bool resets_first = shape_.cell == RecurrentCell::reset_gru;
    const StepRow r = field(row, 0);
    const StepRow q = field(row, 3);
    const StepRow d_new = field(d_sums, 2);
    const double kept = 1 - attention_at(step);
    StepValues dh_before(units_);
    for (std::size_t j = 0; j < units_; ++j) {
      const double z = field(row, 1)[j];
      const double n = field(row, 2)[j];
      const double du = dh[j] * (h[j] - n);
      field(d_sums, 1)[j] = du * kept * z * (1 - z);
      d_new[j] = dh[j] * (1 - kept * z) * (1 - n * n);
      dh_before[j] = dh[j] * kept * z;
      if (inputs_[shape_.attention()].defined())
        outputs_[shape_.grad_attention()].at({time_of(step), sample_}) -= du * z;
    }

    // What reaches h by way of the third gate.
    StepValues d_linear(d_new.begin(), d_new.end());
    for (std::size_t j = 0; !resets_first && j < units_; ++j) d_linear[j] *= r[j];
    const std::span<const double> operand = resets_first ? std::span<const double>(q) : h;
    const StepValues d_operand = affine_backward(weight_hidden, bias_hidden, operand, d_linear, 2 * units_);
    for (std::size_t j = 0; j < units_; ++j) {
      d_sums[j] = (resets_first ? d_operand[j] * h[j] : d_new[j] * q[j]) * r[j] * (1 - r[j]);
      dh_before[j] += resets_first ? d_operand[j] * r[j] : d_operand[j];
    }
    const StepValues by_gates = affine_backward(weight_hidden, bias_hidden, h, StepRow(d_sums).first(2 * units_));
    for (std::size_t j = 0; j < units_; ++j) dh_before[j] += by_gates[j];
    return dh_before;
  }

  const Recurrence& shape_;
  Arrays inputs_;
  Arrays outputs_;
  Index pass_;
  Index sample_;
  std::size_t units_;
  Index length_;
};

double largest_size_in(const Array& array) {
  double largest = 0;
  for (const double value : array.values) largest = std::max(largest, std::abs(value));
  return largest;
}

}  // namespace

void recurrent_reference(const Op& op, Arrays inputs, Arrays outputs) {
  const Recurrence shape(op, inputs);
  if (!shape.backward) {
    Array saved(TensorSpec{outputs[0].dtype, shape.saved_shape()});
    for (Index pass = 0; pass < shape.passes(); ++pass) {
      for (Index n = 0; n < shape.batch; ++n) SamplePass(shape, inputs, outputs, pass, n).forward(saved);
    }
    if (shape.training) outputs[shape.saved()] = std::move(saved);
    return;
  }
  Array grad_above = inputs[0];
  for (Index first = shape.passes() - shape.directions(); first >= 0; first -= shape.directions()) {
    Array grad_below(TensorSpec{outputs[0].dtype, {shape.steps, shape.batch, shape.input_size_of(first)}});
    for (Index pass = first; pass < first + shape.directions(); ++pass) {
      for (Index n = 0; n < shape.batch; ++n)
        SamplePass(shape, inputs, outputs, pass, n).backward(grad_above, grad_below);
    }
    grad_above = std::move(grad_below);
  }
  outputs[0] = std::move(grad_above);
}

// Each step mixes the roundings of all units, so an element's error follows its tensor's largest value, or else the
// values that drive it: gates of up to 1, or the gradients given. The sizes of all its terms would be no bound to speak
// of, since they grow severalfold at every step.
void recurrent_magnitude(const Op& op, Arrays inputs, Arrays outputs) {
  constexpr double terms_per_result = 2;
  recurrent_reference(op, inputs, outputs);
  const Recurrence shape(op, inputs);
  double driving = shape.backward ? 0 : 1;
  for (std::size_t i = 0; shape.backward && i < shape.saved(); ++i)
    driving = std::max(driving, largest_size_in(inputs[i]));
  for (Array& output : outputs) {
    std::ranges::fill(output.values, terms_per_result * std::max(driving, largest_size_in(output)));
  }
}

}  // namespace ranvier::detail

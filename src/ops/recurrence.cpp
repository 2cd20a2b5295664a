#include "ops/recurrence.hpp"

#include <algorithm>
#include <string>

#include "ops/definition.hpp"

namespace ranvier::detail {
namespace {

constexpr std::array<std::string_view, recurrent_parameters.size()> recurrent_parameter_names{
    "weight_input", "weight_hidden", "bias_input", "bias_hidden", "weight_projection", "weight_peepholes"};

std::string_view name_of(RecurrentParameter which) {
  return recurrent_parameter_names[static_cast<std::size_t>(which)];
}

Index times_size(Index count, Index size) { return size == open_dim ? open_dim : checked_multiply(count, size); }

/// Copies the options that all kinds have, if the op is of this kind.
template <class Forward, class Backward>
const Forward* read_common_options(const Op& op, Recurrence& recurrence) {
  recurrence.backward = is<Backward>(op);
  if (!recurrence.backward && !is<Forward>(op)) return nullptr;
  const Forward& options = recurrence.backward ? options_of<Backward>(op).forward : options_of<Forward>(op);
  recurrence.layers = options.layers;
  recurrence.direction = options.direction;
  recurrence.bias = options.bias;
  recurrence.training = options.training;
  return &options;
}

void require_parameter_count(const Recurrence& recurrence, Index count) {
  if (count == checked_multiply(recurrence.layers, recurrence.directions() * recurrence.parameters_per_pass())) return;
  std::string names;
  for (const RecurrentParameter which : recurrent_parameters) {
    if (recurrence.has(which)) names += formatted("{}{}", names.empty() ? "" : ", ", name_of(which));
  }
  fail(ErrorCode::invalid_argument,
       "parameters has {} tensors, but must have {}: ({}) for each of {} layers and {} directions", count,
       recurrence.passes() * recurrence.parameters_per_pass(), names, recurrence.layers, recurrence.directions());
}

void require_parameters(const Recurrence& recurrence, Specs inputs) {
  const TensorSpec& input = inputs[recurrence.input()];
  for (Index pass = 0; pass < recurrence.passes(); ++pass) {
    for (const RecurrentParameter which : recurrent_parameters) {
      if (!recurrence.has(which)) continue;
      const std::size_t place = recurrence.parameter(pass, which);
      const TensorSpec& spec = inputs[place];
      const Dims shape = recurrence.parameter_shape(pass, which);
      const bool is_bias = which == RecurrentParameter::bias_input || which == RecurrentParameter::bias_hidden;
      if (spec.defined() ? spec.dtype == input.dtype && may_equal(spec.shape, shape) : is_bias) continue;
      const std::string name =
          formatted("parameters[{}], the {}{} of layer {},", place - recurrence.first_parameter(),
                    recurrence.side_of(pass) == 1 ? "reverse " : "", name_of(which), recurrence.layer_of(pass));
      require(spec.defined(), "{} is required, but is absent", name);
      require_same_dtype(name, spec, "input", input);
      require_shape(name, spec, shape);
    }
  }
}

/// Checks the inputs of the forward op, which the backward op has too.
Recurrence checked_recurrence(const Op& op, Specs inputs) {
  Recurrence recurrence(op);
  require(recurrence.layers >= 1, "layers is {}, but must be at least 1", recurrence.layers);
  const TensorSpec& input = inputs[recurrence.input()];
  require_floating("input", input);
  require(input.rank() == 3, "input {} must have three axes: steps, samples and features", input.shape);
  require_parameter_count(recurrence, static_cast<Index>(inputs.size() - recurrence.first_parameter()));

  const Dims& weight = inputs[recurrence.parameter(0, RecurrentParameter::weight_hidden)].shape;
  const auto is_multiple = [](Index size, Index of) { return size == open_dim || (size > 0 && size % of == 0); };
  require(weight.size() == 2 && is_multiple(weight[0], recurrence.gates()) && is_multiple(weight[1], 1),
          "parameters[1], the weight_hidden of layer 0, has shape {}, but must be a matrix that is not empty, with {} "
          "rows for each hidden unit",
          weight, recurrence.gates());
  recurrence.measure(input.shape, weight);
  require_parameters(recurrence, inputs);

  const auto require_operand = [&](std::string_view name, std::size_t place, const Dims& shape) {
    require_same_dtype(name, inputs[place], "input", input);
    require_shape(name, inputs[place], shape);
  };
  for (std::size_t state = 0; state < recurrence.states(); ++state) {
    const Dims shape = recurrence.state_shape(state);
    require_operand(state == 0 ? "initial_hidden" : "initial_cell", recurrence.initial_state(state), shape);
    if (!recurrence.backward) continue;
    require_operand(state == 0 ? "grad_final_hidden" : "grad_final_cell", Recurrence::outer_state(state), shape);
  }
  require_dtype("lengths", inputs[recurrence.lengths()], {DType::i32, DType::i64});
  require_shape("lengths", inputs[recurrence.lengths()], recurrence.batch);
  if (recurrence.is_gru()) require_operand("attention", recurrence.attention(), {recurrence.steps, recurrence.batch});
  if (recurrence.backward) {
    require_operand("grad_output", 0, recurrence.output_shape());
    require_operand("saved", recurrence.saved(), recurrence.saved_shape());
  }
  return recurrence;
}

}  // namespace

Recurrence::Recurrence(const Op& op) {
  if (const Lstm* lstm = read_common_options<Lstm, LstmBackward>(op, *this)) {
    cell = RecurrentCell::lstm;
    projection = lstm->projection;
    peepholes = lstm->peepholes;
  } else if (const Gru* gru = read_common_options<Gru, GruBackward>(op, *this)) {
    cell = gru->linear_before_reset ? RecurrentCell::gru : RecurrentCell::reset_gru;
  } else if (const Rnn* rnn = read_common_options<Rnn, RnnBackward>(op, *this)) {
    cell = rnn->nonlinearity == RnnNonlinearity::relu      ? RecurrentCell::relu
           : rnn->nonlinearity == RnnNonlinearity::sigmoid ? RecurrentCell::sigmoid
                                                           : RecurrentCell::tanh;
  }
}

void Recurrence::measure(const Dims& input, const Dims& weight_hidden) {
  steps = input[0];
  batch = input[1];
  input_size = input[2];
  hidden_size = weight_hidden[0] == open_dim ? open_dim : weight_hidden[0] / gates();
  state_size = projection ? weight_hidden[1] : hidden_size;
}

Index Recurrence::output_size() const { return times_size(directions(), state_size); }

Dims Recurrence::saved_shape() const {
  const bool open = hidden_size == open_dim || state_size == open_dim;
  return {passes(), steps, batch, open ? open_dim : checked_add(times_size(saved_fields(), hidden_size), state_size)};
}

bool Recurrence::has(RecurrentParameter which) const {
  if (which == RecurrentParameter::bias_input || which == RecurrentParameter::bias_hidden) return bias;
  if (which == RecurrentParameter::weight_projection) return projection;
  return which != RecurrentParameter::peepholes || peepholes;
}

Dims Recurrence::parameter_shape(Index pass, RecurrentParameter which) const {
  const Index rows = times_size(gates(), hidden_size);
  if (which == RecurrentParameter::weight_input) return {rows, input_size_of(pass)};
  if (which == RecurrentParameter::weight_hidden) return {rows, state_size};
  if (which == RecurrentParameter::weight_projection) return {state_size, hidden_size};
  return which == RecurrentParameter::peepholes ? times_size(3, hidden_size) : rows;
}

std::size_t Recurrence::in_list(Index pass, RecurrentParameter which) const {
  const auto before = std::ranges::count_if(recurrent_parameters,
                                            [&](RecurrentParameter other) { return other < which && has(other); });
  return static_cast<std::size_t>(pass * parameters_per_pass() + before);
}

double Recurrence::flops() const {
  double weights = 0;
  for (Index pass = 0; pass < passes(); ++pass) {
    const Index per_unit = gates() * (input_size_of(pass) + state_size) + (projection ? state_size : 0);
    weights += static_cast<double>(hidden_size) * static_cast<double>(per_unit);
  }
  return (backward ? 4 : 2) * weights * static_cast<double>(steps * batch);
}

void infer_recurrent(const Op& op, Specs inputs, SpecList& outputs) {
  const Recurrence recurrence = checked_recurrence(op, inputs);
  const TensorSpec& input = inputs[recurrence.input()];
  const auto add_output = [&](const TensorSpec& model, const Dims& shape) {
    outputs.push_back(spec_like(model.defined() ? model : TensorSpec{input.dtype, shape}, input.dtype, shape));
  };
  add_output(input, recurrence.backward ? input.shape : recurrence.output_shape());
  for (std::size_t state = 0; state < recurrence.states(); ++state) add_output({}, recurrence.state_shape(state));
  if (!recurrence.backward) {
    if (recurrence.training) add_output({}, recurrence.saved_shape());
    return;
  }
  if (recurrence.is_gru()) {
    const TensorSpec& attention = inputs[recurrence.attention()];
    add_output(attention, attention.defined() ? attention.shape : Dims(0));
  }
  for (Index pass = 0; pass < recurrence.passes(); ++pass) {
    for (const RecurrentParameter which : recurrent_parameters) {
      if (!recurrence.has(which)) continue;
      add_output(inputs[recurrence.parameter(pass, which)], recurrence.parameter_shape(pass, which));
    }
  }
}

Index checked_length(Index length, Index sample, Index steps) {
  if (length < 0 || length > steps) {
    fail(ErrorCode::invalid_data, "lengths[{}] is {}, but must be from 0 to {}, the steps that input has", sample,
         length, steps);
  }
  return length;
}

}  // namespace ranvier::detail

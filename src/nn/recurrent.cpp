#include <ranvier/nn/recurrent.hpp>
#include <ranvier/ops/movement.hpp>

#include "base/math.hpp"
#include "core/tape.hpp"
#include "nn/layer_support.hpp"

namespace ranvier::nn {

using detail::as_type;
using detail::require;

Recurrent::Recurrent(Kind kind, std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& options)
    : kind_(kind), options_(options) {
  detail::require_count(name(), "inputs", inputs);
  detail::require_count(name(), "hidden", hidden);
  detail::require_count(name(), "layers", options.layers);
  detail::require_fraction(name(), "dropout", options.dropout);
  require(options.projection == 0 || kind == Kind::lstm, "{}: projection is for Lstm alone", name());
  require(options.projection >= 0 && options.projection < hidden,
          "{}: projection is {}, but must be from 0 to less than hidden, which is {}", name(), options.projection,
          hidden);
  require(options.nonlinearity == RnnNonlinearity::tanh || kind == Kind::rnn, "{}: nonlinearity is for Rnn alone",
          name());

  const std::int64_t gates = detail::checked_multiply(kind == Kind::rnn ? 1 : kind == Kind::lstm ? 4 : 3, hidden);
  const std::int64_t state = options.projection > 0 ? options.projection : hidden;
  for (std::int64_t layer = 0; layer < options.layers; ++layer) {
    for (int direction = 0; direction < directions(); ++direction) {
      const auto add_weight = [&](std::string_view role, const Dims& shape) {
        weights_.push_back(add_parameter(detail::formatted("{}_l{}{}", role, layer, direction == 0 ? "" : "_reverse"),
                                         detail::initial_parameter(shape, hidden)));
      };
      add_weight("weight_ih", {gates, layer == 0 ? inputs : directions() * state});
      add_weight("weight_hh", {gates, state});
      if (options.bias) {
        add_weight("bias_ih", gates);
        add_weight("bias_hh", gates);
      }
      if (options.projection > 0) add_weight("weight_hr", {state, hidden});
    }
  }
}

std::string_view Recurrent::name() const noexcept {
  return kind_ == Kind::rnn ? "Rnn" : kind_ == Kind::lstm ? "Lstm" : "Gru";
}

RecurrentOutput Recurrent::run_layers(std::int64_t first, std::int64_t count, const Tensor& input,
                                      const RecurrentState& state, const Tensor& lengths) const {
  const std::int64_t per_layer = std::ssize(weights_) / options_.layers;
  const TensorList weights(weights_.data() + first * per_layer, static_cast<std::size_t>(count * per_layer));
  const auto part = [&](const Tensor& all) {
    return all.defined() ? all.slice(0, first * directions(), (first + count) * directions()) : all;
  };
  const Tensor hidden = part(state.hidden);
  const auto direction = options_.bidirectional ? RecurrentDirection::bidirectional : RecurrentDirection::forward;
  // Only a matter of speed: a gradient that finds nothing saved runs the forward op again.
  const bool saves = training() && detail::tape_mode().remembers;

  RecurrentResult result;
  if (kind_ == Kind::rnn) {
    result = rnn(input, weights, hidden, lengths, {count, direction, options_.bias, saves, options_.nonlinearity});
  } else if (kind_ == Kind::lstm) {
    result = lstm(input, weights, hidden, part(state.cell), lengths,
                  {count, direction, options_.bias, saves, options_.projection > 0});
  } else {
    result = gru(input, weights, hidden, lengths, {}, {count, direction, options_.bias, saves});
  }
  return {result.output, {result.final_hidden, result.final_cell}};
}

RecurrentOutput Recurrent::run_with_dropout(const Tensor& input, const RecurrentState& state,
                                            const Tensor& lengths) const {
  Tensor x = input;
  std::vector<Tensor> hidden;
  std::vector<Tensor> cells;
  for (std::int64_t layer = 0; layer < options_.layers; ++layer) {
    if (layer > 0) x = detail::dropped_out(x, options_.dropout);
    const RecurrentOutput result = run_layers(layer, 1, x, state, lengths);
    x = result.output;
    hidden.push_back(result.state.hidden);
    cells.push_back(result.state.cell);
  }
  return {x, {concat(hidden), kind_ == Kind::lstm ? concat(cells) : Tensor()}};
}

RecurrentOutput Recurrent::operator()(const Tensor& input, const RecurrentState& state, const Tensor& lengths) const {
  detail::require_present(name(), "input", input);
  require(input.rank() == 3, "{}: input {} must be {}", name(), input.shape(),
          options_.batch_first ? "[N,T,features]" : "[T,N,features]");
  require(kind_ == Kind::lstm || !state.cell.defined(), "{}: a cell state is for Lstm alone", name());
  const std::int64_t passes = options_.layers * directions();
  for (const Tensor& tensor : {state.hidden, state.cell}) {
    require(!tensor.defined() || (tensor.rank() == 3 && detail::size_can_be(tensor.size(0), passes)),
            "{}: state {} must be [{},N,size]", name(), tensor.shape(), passes);
  }

  // Whatever the precision, the steps are taken in f32, since a narrow state would gather an error at each.
  const auto widened = [](const Tensor& tensor) {
    return tensor.dtype() == DType::bf16 ? as_type(tensor, DType::f32) : tensor;
  };
  const auto turned = [&](const Tensor& tensor) { return options_.batch_first ? tensor.transpose(0, 1) : tensor; };
  const Tensor steps = turned(widened(input));
  const RecurrentOutput result = training() && options_.dropout > 0
                                     ? run_with_dropout(steps, state, lengths)
                                     : run_layers(0, options_.layers, steps, state, lengths);
  return {as_type(turned(result.output), precision()), result.state};
}

}  // namespace ranvier::nn

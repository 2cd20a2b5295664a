#include "ops/optimizer_reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <vector>

#include "ops/random.hpp"

namespace ranvier::detail {
namespace {

/// One call of a reference, on one parameter.
struct ReferenceStep {
  Optimizer optimizer;
  Facet facet;
  double rate;
  double step;

  ReferenceStep(const Optimizer& options, Facet stored, Arrays inputs, std::size_t parameter = 0)
      : optimizer(options),
        facet(stored),
        rate(inputs[0][0]),
        step(optimizer.counts_steps() && inputs[1].defined()
                 ? checked_step(inputs[1][inputs[1].size() > 1 ? static_cast<Index>(parameter) : 0])
                 : 1) {}

  /// Updates one element. States that are absent are null.
  void update(double& parameter, Tracked g, const std::array<double*, most_states>& states) const {
    const Optimizer& o = optimizer;
    const auto keep = [&](std::size_t list, Tracked value) {
      *states[list] = value.*facet;
      return value;
    };
    const auto blend = [&](std::size_t list, double kept, Tracked value) {
      return keep(list, kept * *states[list] + (1 - kept) * value);
    };
    if (o.maximize) g = -g;
    if (o.weight_decay != 0 && !o.decoupled) g = g + o.weight_decay * parameter;

    Tracked direction = g;
    if (o.rule == StepRule::sgd && states[0]) {
      direction = keep(0, o.momentum * *states[0] + (o.momentum > 0 ? 1 - o.dampening : 1) * g);
      if (o.nesterov) direction = g + o.momentum * direction;
    } else if (o.rule == StepRule::adam) {
      const Tracked average = blend(0, o.average_kept, g) / (1 - std::pow(o.average_kept, step));
      Tracked square = blend(1, o.square_kept, g * g);
      if (o.amsgrad) square = keep(2, larger(square, *states[2]));
      direction = average / (square_root(square / (1 - std::pow(o.square_kept, step))) + o.epsilon);
    } else if (o.rule == StepRule::rmsprop) {
      Tracked square = blend(0, o.square_kept, g * g);
      if (o.centered) {
        const Tracked average = blend(2, o.average_kept, g);
        square = larger(square - average * average, 0);
      }
      direction = g / (square_root(square) + o.epsilon);
      if (states[1]) direction = keep(1, o.momentum * *states[1] + direction);
    } else if (o.rule == StepRule::adagrad) {
      direction = g / (square_root(keep(0, *states[0] + g * g)) + o.epsilon) / (1 + (step - 1) * o.learning_rate_decay);
    }
    parameter = (parameter * (o.decoupled ? 1 - rate * o.weight_decay : 1) - rate * direction).*facet;
  }
};

/// Rounds an element of a tensor that belongs to parameter i, if it is narrow and there is a state.
void round_stochastically(Array& tensor, Index place, std::size_t i, const Array& state) {
  const double size = std::abs(static_cast<float>(tensor[place]));
  const bool half = tensor.dtype == DType::f16;
  if (!state.defined() || (!half && tensor.dtype != DType::bf16) || size == 0 || !std::isfinite(size)) return;
  const auto words =
      philox_block(random_state_in(state), first_rounding_block(i) + static_cast<std::uint64_t>(place / 8));
  const double fraction = (words[static_cast<std::size_t>(place % 8 / 2)] >> (place % 2 * 16) & 0xffff) * 0x1p-16;
  const double ulp = std::ldexp(1.0, std::max(std::ilogb(size), half ? -14 : -126) - (half ? 10 : 7));
  tensor[place] = std::copysign(std::floor(size / ulp + fraction) * ulp, tensor[place]);
}

}  // namespace

void dense_step_reference(const Optimizer& optimizer, Facet facet, Arrays inputs, Arrays outputs) {
  const StepLists lists(optimizer, inputs.size());
  const Array random_state = lists.random_state() < inputs.size() ? inputs[lists.random_state()] : Array();
  const bool skipped = lists.skip() < inputs.size() && inputs.back().defined() && inputs.back()[0] != 0;
  for (std::size_t i = 0; i < lists.count(); ++i) {
    const ReferenceStep step(optimizer, facet, inputs, i);
    Array& parameter = inputs[lists.parameter(i)];
    for (Index e = 0; e < parameter.size() && !skipped; ++e) {
      std::array<double*, most_states> states{};
      for (std::size_t list = 0; list < optimizer.state_lists(); ++list) {
        if (Array& state = inputs[lists.state(list, i)]; state.defined()) states[list] = &state[e];
      }
      step.update(parameter[e], inputs[lists.gradient(i)][e], states);
      round_stochastically(parameter, e, i, random_state);
      for (std::size_t list = 0; list < optimizer.state_lists(); ++list) {
        if (states[list]) round_stochastically(inputs[lists.state(list, i)], e, i, random_state);
      }
    }
    if (!outputs.empty()) outputs[i].values = parameter.values;
  }
}

void sparse_step_reference(const Optimizer& optimizer, Facet facet, Arrays inputs, Arrays /*outputs*/) {
  const ReferenceStep step(optimizer, facet, inputs);
  const SparseStepInputs at(optimizer);
  Array& parameter = inputs[at.parameter];
  const Index columns = parameter.shape[1];
  const IntegerCopy indices(inputs[at.indices]);
  check_row_indices(indices.view(), parameter.shape[0]);
  std::vector<std::optional<Tracked>> gradient(parameter.values.size());
  for (Index e = 0; e < inputs[at.rows].size(); ++e) {
    std::optional<Tracked>& total = gradient[indices.view().at(e / columns) * columns + e % columns];
    total = total.value_or(0) + inputs[at.rows][e];
  }
  for (Index e = 0; e < parameter.size(); ++e) {
    if (!gradient[e]) continue;
    step.update(parameter[e], *gradient[e], {at.has_square ? &inputs[at.square][e] : nullptr});
    round_stochastically(parameter, e, 0, inputs[at.random_state]);
    if (at.has_square) round_stochastically(inputs[at.square], e, 0, inputs[at.random_state]);
    if (inputs[at.rounded].defined()) inputs[at.rounded][e] = parameter[e];
  }
}

}  // namespace ranvier::detail

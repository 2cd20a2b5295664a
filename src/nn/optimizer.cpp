// A step is a few ops on scalars and one fused op for each group. Nothing in it reads a tensor on the host.
#include "ops/optimizer.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <ranvier/autograd.hpp>
#include <ranvier/nn/optimizer.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/movement.hpp>
#include <unordered_map>

#include "autograd/history.hpp"
#include "base/element.hpp"
#include "base/format.hpp"
#include "base/shape.hpp"
#include "core/placement.hpp"
#include "graph/tracer.hpp"

namespace ranvier::detail {
namespace {

/// Stochastic rounding draws from seeds near this one and not from `generator()`, so that the ranks of a parallel run
/// round alike. The step is the counter.
constexpr std::int64_t rounding_seed = 0x726f756e64696e67;

using StateNames = std::array<std::string_view, most_states>;

/// For each of the rule's lists of states: what one is called, or nothing if these options do without it.
StateNames state_names_of(const Optimizer& rule) {
  const std::string_view velocity = rule.momentum > 0 ? "velocity" : "";
  switch (rule.rule) {
    case StepRule::sgd: return {velocity};
    case StepRule::adam: return {"average", "square", rule.amsgrad ? "largest_square" : ""};
    case StepRule::rmsprop: return {"square", velocity, rule.centered ? "average" : ""};
    case StepRule::adagrad: break;
  }
  return {"square"};
}

void check_rate(double rate) {
  require(rate >= 0 && rate <= std::numeric_limits<float>::max(),
          "optimizer: a rate must be finite and at least 0, but is {}", rate);
}

}  // namespace

struct TrainedParameter {
  Tensor tensor;
  Tensor master{};
  std::array<Tensor, most_states> states{};

  const Tensor& updated() const { return master.defined() ? master : tensor; }
  DType output_dtype() const { return master.defined() ? tensor.dtype() : DType::none; }
};

struct TrainedGroup {
  Op op;
  Optimizer rule;
  Tensor rate;
  /// Its parameters, among those of all the groups.
  Range places;
};

/// What the ops of one step share.
struct StepInputs {
  /// The schedule's, or absent.
  Tensor factor;
  /// Each parameter's number for this step.
  Tensor numbers;
  Tensor skip;
};

namespace {

/// Whoever has written the parameter since the last step, as by loading weights, overrules its master.
void refresh_master(const TrainedParameter& parameter) {
  const Tensor unchanged = cast(parameter.master, parameter.tensor.dtype()) == parameter.tensor;
  call(Where{}, {unchanged, parameter.master, cast(parameter.tensor, DType::f32)}, {parameter.master});
}

/// PyTorch's first velocity is g itself. This sets the one from which a dampened step arrives there.
void undampen(const TrainedParameter& parameter, const Optimizer& rule, const Tensor& is_first) {
  const Tensor& velocity = parameter.states[0];
  const Tensor g = cast(parameter.tensor.grad(), velocity.dtype()) * (rule.maximize ? -1 : 1) +
                   cast(parameter.updated(), velocity.dtype()) * rule.weight_decay;
  call(Where{}, {is_first, g * (rule.dampening / rule.momentum), velocity}, {velocity});
}

}  // namespace

struct OptimizerState {
  nn::OptimizerOptions options;
  Engine engine{};
  std::vector<TrainedGroup> groups{};
  std::vector<TrainedParameter> parameters{};
  Tensor steps{};
  Tensor skipped_steps{};
  /// A parameter's own count stands still while it has no gradient.
  Tensor parameter_steps{};

  Tensor zeros(const Dims& shape, DType dtype) const { return Tensor::zeros(shape, dtype, Layout::contiguous, engine); }
  Tensor integers(const std::vector<std::int64_t>& values) const {
    return Tensor::from_values(values, std::ssize(values), engine);
  }

  const TrainedGroup& group(std::size_t index) const {
    require(index < groups.size(), "optimizer: there is no group {}, as it has {}", index, groups.size());
    return groups[index];
  }

  void add(const nn::ParameterGroup& given) {
    const std::string_view name = given.rule.name();
    require(name == Sgd::op_name || name == Adam::op_name || name == AdamW::op_name || name == RmsProp::op_name ||
                name == Adagrad::op_name,
            "optimizer: a rule is sgd, adam, adamw, rmsprop or adagrad, but this is {}", name);
    const Optimizer rule = optimizer_of(given.rule);
    require(rule.output_dtype == DType::none, "optimizer: output_dtype comes from the parameters, but is given as {}",
            rule.output_dtype);
    check_rate(given.rate);
    const Tensor rate = zeros({}, DType::f32);
    fill(rate, given.rate);
    // A step of no parameters checks the options.
    call(given.rule, TensorList({rate, integers({1})}).first(rule.first_parameter()));

    const StateNames names = state_names_of(rule);
    const auto first = std::ssize(parameters);
    for (const Tensor& tensor : given.parameters) {
      const DType wide = tensor.dtype() == DType::f64 ? DType::f64 : DType::f32;
      TrainedParameter& parameter = parameters.emplace_back(TrainedParameter{tensor});
      if (tensor.dtype() != wide && !options.stochastic_rounding) parameter.master = cast(tensor, wide);
      for (std::size_t list = 0; list < names.size(); ++list) {
        if (names[list].empty()) continue;
        parameter.states[list] = Tensor::from_spec(spec_like(tensor.spec(), wide, tensor.shape()), engine);
        fill(parameter.states[list], 0);
      }
    }
    groups.push_back({given.rule, rule, rate, {first, std::ssize(parameters)}});
  }

  Tensor schedule_factor() const {
    if (!options.schedule) return {};
    Tensor factor = options.schedule(live(steps));
    require(factor.dtype() == DType::f32 && factor.element_count() == 1,
            "optimizer: the schedule must give one f32 element, but gave {}", factor.spec());
    return factor;
  }

  static Tensor rate_of(const TrainedGroup& group, const Tensor& factor) {
    return factor.defined() ? scale(live(group.rate), factor) : copy(live(group.rate));
  }

  /// Keeps a trace, even one that freezes, from taking the tensor for a constant.
  static Tensor live(Tensor tensor) {
    if (current_recorder() && !is_traced(tensor)) current_tracer().variable(tensor);
    return tensor;
  }

  /// One op, on those of the group's parameters that have a gradient and this type of output.
  void update(const TrainedGroup& group, DType output_dtype, const StepInputs& step) const {
    std::vector<std::int64_t> places;
    std::vector<Tensor> outputs;
    std::array<std::vector<Tensor>, 2 + most_states> lists;
    for (std::int64_t place = group.places.begin; place < group.places.end; ++place) {
      const TrainedParameter& parameter = parameters[static_cast<std::size_t>(place)];
      if (parameter.output_dtype() != output_dtype || !parameter.tensor.grad().defined()) continue;
      if (parameter.master.defined()) {
        refresh_master(parameter);
        outputs.push_back(parameter.tensor);
      }
      if (group.rule.dampening > 0 && group.rule.momentum > 0) {
        const Tensor number = step.numbers.select(0, place);
        const Tensor is_first = number == full_like(number, 1);
        undampen(parameter, group.rule, step.skip.defined() ? is_first & ~step.skip : is_first);
      }
      places.push_back(place);
      lists[0].push_back(parameter.updated());
      lists[1].push_back(parameter.tensor.grad());
      for (std::size_t i = 0; i < group.rule.state_lists(); ++i) lists[2 + i].push_back(parameter.states[i]);
    }
    if (places.empty()) return;

    std::vector<Tensor> inputs{rate_of(group, step.factor)};
    if (group.rule.counts_steps()) inputs.push_back(index_select(step.numbers, integers(places)));
    for (const std::vector<Tensor>& list : lists) inputs.insert(inputs.end(), list.begin(), list.end());
    inputs.push_back(options.stochastic_rounding ? concat({integers({rounding_seed + places[0]}), steps.view(1)})
                                                 : Tensor());
    inputs.push_back(step.skip);
    call(Op(group.op).set("output_dtype", std::string(to_string(output_dtype))), inputs, outputs);
  }

  void count(const StepInputs& step) const {
    if (step.skip.defined()) {
      call(Where{}, {step.skip, parameter_steps, step.numbers}, {parameter_steps});
      call(Add{}, {steps, cast(~step.skip, DType::i64)}, {steps});
      call(Add{}, {skipped_steps, cast(step.skip, DType::i64)}, {skipped_steps});
    } else {
      copy_into(parameter_steps, step.numbers);
      call(Add{}, {steps, full_like(steps, 1)}, {steps});
    }
  }
};

}  // namespace ranvier::detail

namespace ranvier::nn {

using namespace detail;

namespace {

/// The op that finds the gradients' norm, if the options need it.
std::optional<ClipByGlobalNorm> clipping_of(const OptimizerOptions& options) {
  if (!options.max_norm && !options.skip_non_finite) return {};
  return ClipByGlobalNorm{options.max_norm.value_or(std::numeric_limits<double>::infinity()), options.norm_order};
}

}  // namespace

Optimizer::Optimizer(std::vector<Tensor> parameters, const Op& rule, double rate, OptimizerOptions options)
    : Optimizer({{std::move(parameters), rule, rate}}, std::move(options)) {}

Optimizer::Optimizer(const std::vector<ParameterGroup>& groups, OptimizerOptions options)
    : impl_(new OptimizerState{std::move(options)}) {
  std::unordered_map<const void*, std::size_t> places;
  for (const ParameterGroup& group : groups) {
    for (const Tensor& tensor : group.parameters) {
      const std::size_t place = places.size();
      require(tensor.defined() && !is_traced(tensor), "optimizer: parameter {} is absent or traced", place);
      if (!is_floating(tensor.dtype())) {
        fail(ErrorCode::invalid_type, "optimizer: parameter {} is {}, not a float", place, tensor.spec());
      }
      tensor.set_requires_grad(tensor.requires_grad());  // It refuses what is not a leaf, which never gets a gradient.
      const auto [entry, is_new] = places.emplace(Access::impl(tensor).get(), place);
      require(is_new, "optimizer: parameter {} is given again as parameter {}", entry->second, place);
      if (place == 0) impl_->engine = tensor.engine();
      require(share_memory(tensor.engine(), impl_->engine),
              "optimizer: parameter {} is on another engine than parameter 0", place);
    }
  }
  require(!places.empty(), "optimizer: there are no parameters");
  const RecorderScope even_in_a_trace(nullptr);
  const NoGradScope unremembered;
  if (const std::optional<ClipByGlobalNorm> clipping = clipping_of(impl_->options)) {
    const HostScope on_the_host;
    clip_by_global_norm({}, *clipping);  // Checks the options.
  }
  const EngineScope scope(impl_->engine);
  for (const ParameterGroup& group : groups) impl_->add(group);
  impl_->steps = impl_->zeros({}, DType::i64);
  impl_->skipped_steps = impl_->zeros({}, DType::i64);
  impl_->parameter_steps = impl_->zeros(places.size(), DType::i64);
}

Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) noexcept = default;
Optimizer::~Optimizer() = default;

Tensor Optimizer::step() {
  const NoGradScope unremembered;
  const OptimizerState& own = *impl_;
  const EngineScope scope(own.engine);
  std::vector<Tensor> gradients;
  std::vector<std::int64_t> has_gradient;
  for (const TrainedParameter& parameter : own.parameters) {
    const Tensor gradient = parameter.tensor.grad();
    has_gradient.push_back(gradient.defined() ? 1 : 0);
    if (gradient.defined()) gradients.push_back(OptimizerState::live(gradient));
  }
  require(!gradients.empty() || !(current_recorder() || std::ranges::any_of(own.parameters, gradient_stayed_in_program,
                                                                            &TrainedParameter::tensor)),
          "optimizer: no parameter has a gradient. A traced backward pass keeps its gradients inside the program, "
          "unless each parameter is given one, such as zeros, before the trace");
  StepInputs step{own.schedule_factor(), own.parameter_steps + own.integers(has_gradient), {}};
  Tensor norm;
  if (const std::optional<ClipByGlobalNorm> clipping = clipping_of(own.options)) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    norm = clip_by_global_norm(gradients, *clipping);
    if (own.options.skip_non_finite) step.skip = ~(norm < full_like(norm, infinity));
  }
  for (const TrainedGroup& group : own.groups) {
    for (const DType output_dtype : {DType::none, DType::bf16, DType::f16}) own.update(group, output_dtype, step);
  }
  own.count(step);
  return norm;
}

void Optimizer::clear_gradients() {
  for (const TrainedParameter& parameter : impl_->parameters) parameter.tensor.set_grad({});
}

std::size_t Optimizer::group_count() const { return impl_->groups.size(); }

double Optimizer::rate(std::size_t group) const { return impl_->group(group).rate.item<double>(); }

void Optimizer::set_rate(double rate, std::size_t group) {
  check_rate(rate);
  fill(impl_->group(group).rate, rate);
}

Tensor Optimizer::scheduled_rate(std::size_t group) const {
  return OptimizerState::rate_of(impl_->group(group), impl_->schedule_factor());
}

Tensor Optimizer::steps() const { return OptimizerState::live(impl_->steps); }
Tensor Optimizer::skipped_steps() const { return OptimizerState::live(impl_->skipped_steps); }

NamedTensors Optimizer::state() const {
  const OptimizerState& own = *impl_;
  NamedTensors all{
      {"steps", own.steps}, {"skipped_steps", own.skipped_steps}, {"parameter_steps", own.parameter_steps}};
  for (std::size_t index = 0; index < own.groups.size(); ++index) {
    const TrainedGroup& group = own.groups[index];
    all.emplace_back(formatted("rate.{}", index), group.rate);
    const StateNames names = state_names_of(group.rule);
    for (std::int64_t place = group.places.begin; place < group.places.end; ++place) {
      const TrainedParameter& parameter = own.parameters[static_cast<std::size_t>(place)];
      if (parameter.master.defined()) all.emplace_back(formatted("{}.master", place), parameter.master);
      for (std::size_t i = 0; i < names.size(); ++i) {
        if (!names[i].empty()) all.emplace_back(formatted("{}.{}", place, names[i]), parameter.states[i]);
      }
    }
  }
  return all;
}

}  // namespace ranvier::nn

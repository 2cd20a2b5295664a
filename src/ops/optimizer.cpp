// Optimiser steps, dense and row-sparse. They differ only in their states and in the rule for one element.
#include "ops/optimizer.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranvier/ops/optimizer.hpp>

#include "ops/definition.hpp"
#include "ops/optimizer_reference.hpp"
#include "ops/optimizer_samples.hpp"
#include "ops/random.hpp"

namespace ranvier::detail {
namespace {

Optimizer as_optimizer(const Sgd& op) {
  return {.rule = StepRule::sgd,
          .maximize = op.maximize,
          .weight_decay = op.weight_decay,
          .momentum = op.momentum,
          .dampening = op.dampening,
          .nesterov = op.nesterov,
          .output_dtype = op.output_dtype};
}
template <class AnyAdam>
  requires requires { &AnyAdam::amsgrad; }
Optimizer as_optimizer(const AnyAdam& op) {
  return {.rule = StepRule::adam,
          .maximize = op.maximize,
          .weight_decay = op.weight_decay,
          .decoupled = std::is_same_v<AnyAdam, AdamW>,
          .average_kept = op.beta1,
          .square_kept = op.beta2,
          .epsilon = op.epsilon,
          .amsgrad = op.amsgrad,
          .output_dtype = op.output_dtype};
}
Optimizer as_optimizer(const RmsProp& op) {
  return {.rule = StepRule::rmsprop,
          .maximize = op.maximize,
          .weight_decay = op.weight_decay,
          .momentum = op.momentum,
          .average_kept = op.alpha,
          .square_kept = op.alpha,
          .epsilon = op.epsilon,
          .centered = op.centered,
          .output_dtype = op.output_dtype};
}
Optimizer as_optimizer(const Adagrad& op) {
  return {.rule = StepRule::adagrad,
          .maximize = op.maximize,
          .weight_decay = op.weight_decay,
          .epsilon = op.epsilon,
          .learning_rate_decay = op.learning_rate_decay,
          .output_dtype = op.output_dtype};
}
Optimizer as_optimizer(const SparseSgd& op) { return as_optimizer(Sgd{.maximize = op.maximize}); }
Optimizer as_optimizer(const SparseAdagrad& op) {
  return as_optimizer(Adagrad{op.learning_rate_decay, op.epsilon, 0, op.maximize});
}

template <class... Options>
Optimizer find_optimizer(const Op& op) {
  Optimizer found{};
  ((found = is<Options>(op) ? as_optimizer(options_of<Options>(op)) : found), ...);
  return found;
}

/// Checks the options, the learning rate and the step, which may be one for each of so many parameters.
void check_settings(const Optimizer& optimizer, Specs inputs, std::size_t parameters) {
  for (const auto& [name, value] : {std::pair{"weight_decay", optimizer.weight_decay},
                                    {"momentum", optimizer.momentum},
                                    {"epsilon", optimizer.epsilon},
                                    {"learning_rate_decay", optimizer.learning_rate_decay}}) {
    require(std::isfinite(value) && value >= 0, "{} must be finite and at least 0, but is {}", name, value);
  }
  if (optimizer.rule == StepRule::adam) {
    for (const auto& [name, value] : {std::pair{"beta1", optimizer.average_kept}, {"beta2", optimizer.square_kept}}) {
      require(value >= 0 && value < 1, "{} must be at least 0 and below 1, but is {}", name, value);
    }
  }
  for (const auto& [name, value] : {std::pair{"alpha", optimizer.square_kept}, {"dampening", optimizer.dampening}}) {
    require(value >= 0 && value <= 1, "{} must be from 0 to 1, but is {}", name, value);
  }
  require(!optimizer.nesterov || (optimizer.momentum > 0 && optimizer.dampening == 0),
          "nesterov needs a momentum above 0 and no dampening, but they are {} and {}", optimizer.momentum,
          optimizer.dampening);
  require_dtype("learning_rate", inputs[0], {DType::f32});
  require_one_element("learning_rate", inputs[0]);
  if (!optimizer.counts_steps()) return;
  require_dtype("step", inputs[1], {DType::i32, DType::i64, DType::f32});
  if (parameters == 0 || inputs[1].shape != Dims{static_cast<Index>(parameters)})
    require_one_element("step", inputs[1]);
  require(inputs[1].defined() || optimizer.learning_rate_decay == 0,
          "learning_rate_decay {} needs step, but it is absent", optimizer.learning_rate_decay);
}

bool is_narrow(DType dtype) { return dtype == DType::bf16 || dtype == DType::f16; }

/// A gradient may be of any type that is computed in f32, and a state may be f32 beside a narrow parameter.
void require_type_for(const TensorSpec& parameter, std::string_view name, const TensorSpec& spec, bool is_gradient) {
  const auto in_f32 = [](DType dtype) { return dtype == DType::f32 || is_narrow(dtype); };
  const bool may_differ = in_f32(parameter.dtype) && (is_gradient ? in_f32(spec.dtype) : spec.dtype == DType::f32);
  if (spec.dtype == parameter.dtype || may_differ) return;
  fail(ErrorCode::invalid_type, "{} is {}, but its parameter is {}", name, spec.dtype, parameter.dtype);
}

void require_like_parameter(std::string_view name, std::size_t i, const TensorSpec& spec, const TensorSpec& parameter) {
  if (spec.dtype != parameter.dtype) require_type_for(parameter, formatted("{} {}", name, i), spec, name == "gradient");
  require(may_equal(spec.shape, parameter.shape), "{} {} has shape {}, but its parameter has {}", name, i, spec.shape,
          parameter.shape);
}

void require_master(const TensorSpec& parameter, DType rounded) {
  if (is_narrow(rounded) && parameter.dtype == DType::f32) return;
  fail(ErrorCode::invalid_type,
       "a parameter of {} cannot be rounded to {}: it must be f32, and the rounded one bf16 or f16", parameter.dtype,
       rounded);
}

/// What one tensor of each of a rule's lists is called.
constexpr std::array<std::array<std::string_view, most_states>, step_rule_count> state_names{
    {{"velocity"}, {"average", "square", "largest square"}, {"square", "velocity", "average"}, {"square"}}};

void infer_dense_step(const Optimizer& optimizer, Specs inputs, SpecList& outputs) {
  const StepLists lists(optimizer, inputs.size());
  check_settings(optimizer, inputs, lists.count());
  if (lists.random_state() < inputs.size() && inputs[lists.random_state()].defined()) {
    require_random_state(inputs[lists.random_state()]);
  }
  if (lists.skip() < inputs.size()) {
    require_dtype("skip", inputs[lists.skip()], {DType::boolean});
    require_one_element("skip", inputs[lists.skip()]);
  }
  const auto& names = state_names[static_cast<std::size_t>(optimizer.rule)];
  for (std::size_t i = 0; i < lists.count(); ++i) {
    const TensorSpec& parameter = inputs[lists.parameter(i)];
    require_floating("parameters", parameter);
    require_like_parameter("gradient", i, inputs[lists.gradient(i)], parameter);
    for (std::size_t list = 0; list < optimizer.state_lists(); ++list) {
      const TensorSpec& state = inputs[lists.state(list, i)];
      if (state.defined()) require_like_parameter(names[list], i, state, parameter);
      require(state.defined() || optimizer.momentum == 0 || names[list] != "velocity",
              "momentum {} needs a velocity for each parameter, but parameter {} has none", optimizer.momentum, i);
      // A third list is the one that an option switches on.
      if (list < 2) continue;
      const bool needed = optimizer.amsgrad || optimizer.centered;
      require(state.defined() == needed, "{} is {}, but parameter {} has {} {}",
              optimizer.rule == StepRule::adam ? "amsgrad" : "centered", needed, i, needed ? "no" : "its", names[list]);
    }
    if (optimizer.output_dtype == DType::none) continue;
    require_master(parameter, optimizer.output_dtype);
    outputs.push_back(spec_like(parameter, optimizer.output_dtype, parameter.shape));
  }
}

void infer_sparse_step(const Optimizer& optimizer, Specs inputs, SpecList& /*outputs*/) {
  check_settings(optimizer, inputs, 1);
  const SparseStepInputs at(optimizer);
  const TensorSpec& parameter = inputs[at.parameter];
  const TensorSpec& indices = inputs[at.indices];
  require_floating("parameter", parameter);
  require(parameter.rank() == 2, "parameter {} must be [V,D]", parameter.shape);
  require_dtype("indices", indices, {DType::i32, DType::i64});
  require(indices.rank() == 1, "indices {} must be [K]", indices.shape);
  require_type_for(parameter, "rows", inputs[at.rows], true);
  require_shape("rows", inputs[at.rows], {indices.shape[0], parameter.shape[1]});
  if (at.has_square) {
    require_type_for(parameter, "square", inputs[at.square], false);
    require_shape("square", inputs[at.square], parameter.shape);
  }
  if (inputs[at.rounded].defined()) require_master(parameter, inputs[at.rounded].dtype);
  require_shape("rounded_parameter", inputs[at.rounded], parameter.shape);
  if (inputs[at.random_state].defined()) require_random_state(inputs[at.random_state]);
}

constexpr OperandSchema learning_rate_operand{"learning_rate", "One f32 element, read when the op runs."};
constexpr OperandSchema step_operand{
    "step",
    "The number of this step, from 1, as i32, i64 or f32: one element, or a vector with one for each parameter."};
constexpr OperandSchema decay_step_operand{
    "step",
    "The number of this step, from 1, as i32, i64 or f32: one element, or a vector with one for each parameter. Only "
    "learning_rate_decay needs it.",
    true};
constexpr OperandSchema parameters_operand{
    .name = "parameters",
    .doc = "Any shapes. Without a random_state, one of bf16 or f16 loses each update that is below half an ulp.",
    .list = true,
    .mutated = true};
constexpr OperandSchema gradients_operand{
    .name = "gradients",
    .doc = "Each of its parameter's shape. It is f32, bf16 or f16, or f64 if that is.",
    .list = true};
constexpr OperandSchema table_operand{.name = "parameter", .doc = "[V,D].", .mutated = true};
constexpr OperandSchema row_indices_operand{"indices", "[K], i32 or i64, from 0 to V − 1. They may repeat."};
constexpr OperandSchema gradient_rows_operand{"rows", "[K,D]: what each index adds to that row of the gradient."};
constexpr OperandSchema rounded_table_operand{
    .name = "rounded_parameter",
    .doc =
        "bf16 or f16 [V,D], beside an f32 parameter. Each row that changes is also written here, rounded to nearest.",
    .optional = true,
    .mutated = true};
constexpr OperandSchema random_state_operand{
    "random_state",
    "i64 [2], new for each step. With it, parameters and states of bf16 and f16 are rounded stochastically, without "
    "bias, to the same bits in any layout.",
    true};
constexpr OperandSchema skip_operand{
    "skip", "One boolean, read when the op runs. If it is true, the parameters and the states stay as they are.", true};
constexpr OperandSchema rounded_parameters_operand{
    .name = "rounded_parameters",
    .doc = "With an output_dtype: the new parameters, which must be f32, rounded to nearest in the same pass.",
    .optional = true,
    .list = true};

constexpr OperandSchema states_operand(std::string_view name, std::string_view optional_doc = {}) {
  const bool optional = !optional_doc.empty();
  return {name, optional ? optional_doc : "Like the parameters or f32, and zeros before the first step.", optional,
          true, true};
}
constexpr OperandSchema velocities_operand = states_operand(
    "velocities", "Like the parameters or f32, and zeros before the first step. Without momentum they may be absent.");

/// The options that several optimisers have are added to `options`, where this one has them.
template <class Options, bool sparse = false>
OpRecord optimizer_record(std::string_view doc, std::vector<OperandSchema> inputs, std::vector<Option> options) {
  if constexpr (requires { &Options::epsilon; }) {
    options.emplace_back("epsilon", &Options::epsilon, "What is added to the root, so that it is never 0.");
  }
  if constexpr (requires { &Options::weight_decay; }) {
    options.emplace_back("weight_decay", &Options::weight_decay, "How strongly the parameter is drawn towards 0.");
  }
  options.emplace_back("maximize", &Options::maximize, "Whether to go up the gradient instead of down.");
  std::vector<OperandSchema> outputs;
  if constexpr (sparse) {
    inputs.push_back(rounded_table_operand);
  } else {
    options.emplace_back("output_dtype", &Options::output_dtype, "bf16 or f16, to train with master weights; or none.");
    outputs.push_back(rounded_parameters_operand);
  }
  inputs.push_back(random_state_operand);
  if constexpr (!sparse) inputs.push_back(skip_operand);
  constexpr auto infer = sparse ? infer_sparse_step : infer_dense_step;
  constexpr auto reference = sparse ? sparse_step_reference : dense_step_reference;
  return make_record(Definition<Options>{
      .doc = doc,
      .inputs = std::move(inputs),
      .outputs = std::move(outputs),
      .options = std::move(options),
      .infer = [](const Options& op, Specs in, SpecList& out) { infer(as_optimizer(op), in, out); },
      .reference = [](const Options& op, Arrays in,
                      Arrays out) { reference(as_optimizer(op), &Tracked::value, in, out); },
      .magnitude = [](const Options& op, Arrays in,
                      Arrays out) { reference(as_optimizer(op), &Tracked::magnitude, in, out); },
      // About one for each value that is read or written.
      .flops =
          [](const Options&, Specs in, Specs) {
            double flops = 0;
            for (const TensorSpec& spec : sparse ? in.subspan(as_optimizer(Options{}).first_parameter() + 2, 1) : in) {
              if (spec.defined()) flops += 2 * static_cast<double>(element_count(spec.shape));
            }
            return flops;
          },
      .samples = [] { return optimizer_samples(Options{}); },
      .random_sample = [](Random& random) { return random_optimizer_sample(Options{}, random); }});
}

template <class Options>
OpRecord adam_record(std::string_view doc) {
  return optimizer_record<Options>(
      doc,
      {learning_rate_operand, step_operand, parameters_operand, gradients_operand, states_operand("averages"),
       states_operand("squares"), states_operand("largest_squares", "Like the squares; for amsgrad alone.")},
      {{"beta1", &Options::beta1, "The share of the average that is kept from step to step."},
       {"beta2", &Options::beta2, "The share of the square that is kept from step to step."},
       {"amsgrad", &Options::amsgrad, "Whether the largest square so far takes the square's place in the step."}});
}

/// Joins the lists as `call` wants them. An empty list of states stands for absent tensors.
template <class Options>
void call_step(Options options, std::vector<Tensor> inputs, std::initializer_list<TensorList> lists, TensorList rounded,
               const Tensor& random_state, const Tensor& skip) {
  if (!rounded.empty() && options.output_dtype == DType::none) options.output_dtype = rounded[0].dtype();
  const Op op = options;
  const std::size_t count = lists.begin()->size();
  const OperandSchema* operand = &op.schema().inputs[inputs.size()];
  inputs.reserve(inputs.size() + lists.size() * count + 2);
  for (const TensorList& list : lists) {
    require(list.size() == count || (list.empty() && operand->optional),
            "{}: {} parameters expect as many {}, but there are {}", op.name(), count, operand->name, list.size());
    inputs.insert(inputs.end(), list.begin(), list.end());
    inputs.resize(inputs.size() + count - list.size());
    ++operand;
  }
  require((rounded.empty() && options.output_dtype == DType::none) ||
              std::ranges::count_if(rounded, &Tensor::defined) == std::ssize(*lists.begin()),
          "{}: {} parameters expect as many rounded_parameters, but there are {}", op.name(), count,
          std::ranges::count_if(rounded, &Tensor::defined));
  if (random_state.defined() || skip.defined()) inputs.push_back(random_state);
  if (skip.defined()) inputs.push_back(skip);
  call(op, inputs, rounded);
}

}  // namespace

Optimizer optimizer_of(const Op& op) {
  return find_optimizer<Sgd, Adam, AdamW, RmsProp, Adagrad, SparseSgd, SparseAdagrad>(op);
}

double checked_step(double step) {
  if (!(step >= 1)) fail(ErrorCode::invalid_data, "step is {}, but must be at least 1", step);
  return step;
}

void check_row_indices(IntegerView indices, Index rows) {
  for (Index i = 0; i < indices.spec.shape[0]; ++i) {
    if (const Index index = indices.at(i); index < 0 || index >= rows) {
      fail(ErrorCode::invalid_data, "indices[{}] is {}, but must be a row from 0 to {}", i, index, rows - 1);
    }
  }
}

void optimizer_records(std::vector<OpRecord>& records) {
  constexpr std::string_view momentum_doc = "The share of the velocity that is kept from step to step.";
  constexpr std::string_view decay_doc = "The learning rate is divided by 1 + (step − 1) times this.";
  records.push_back(optimizer_record<Sgd>(
      "One step of stochastic gradient descent, in place. With g = gradient + weight_decay · parameter: velocity = "
      "momentum · velocity + (1 − dampening) · g, and then parameter −= learning_rate · velocity. PyTorch does not "
      "dampen its first step; to do the same, take that one with dampening 0. Denormal values may become 0.",
      {learning_rate_operand, parameters_operand, gradients_operand, velocities_operand},
      {{"momentum", &Sgd::momentum, momentum_doc},
       {"dampening", &Sgd::dampening, "The share of g that is left out of the velocity, if there is momentum."},
       {"nesterov", &Sgd::nesterov, "Whether the step is along g + momentum · velocity instead."}}));
  records.push_back(adam_record<Adam>(
      "One step of Adam, in place. With g = gradient + weight_decay · parameter: average = beta1 · average + "
      "(1 − beta1) · g, square = beta2 · square + (1 − beta2) · g², and then parameter −= learning_rate · average / "
      "(1 − beta1^step) / (√(square / (1 − beta2^step)) + epsilon). Denormal values may become 0."));
  records.push_back(adam_record<AdamW>(
      "One step of adam, but with the weight decay kept out of g: the parameter is first multiplied by 1 − "
      "learning_rate · weight_decay."));
  records.push_back(optimizer_record<RmsProp>(
      "One step of RMSProp, in place. With g = gradient + weight_decay · parameter: square = alpha · square + "
      "(1 − alpha) · g², velocity = momentum · velocity + g / (√square + epsilon), and then parameter −= learning_rate "
      "· velocity. Denormal values may become 0.",
      {learning_rate_operand, parameters_operand, gradients_operand, states_operand("squares"), velocities_operand,
       states_operand("averages", "Like the squares; for centered alone.")},
      {{"alpha", &RmsProp::alpha, "The share of the square and of the average that is kept from step to step."},
       {"momentum", &RmsProp::momentum, momentum_doc},
       {"centered", &RmsProp::centered, "Whether g is averaged too, and the root is of max(square − average², 0)."}}));
  records.push_back(optimizer_record<Adagrad>(
      "One step of Adagrad, in place. With g = gradient + weight_decay · parameter: square += g², and then parameter "
      "−= learning_rate · g / (√square + epsilon). Denormal values may become 0.",
      {learning_rate_operand, decay_step_operand, parameters_operand, gradients_operand, states_operand("squares")},
      {{"learning_rate_decay", &Adagrad::learning_rate_decay, decay_doc}}));
  records.push_back(optimizer_record<SparseSgd, true>(
      "One step of plain sgd with a row-sparse gradient. Only the rows that are named are touched, each by the sum of "
      "what is given for it. An index out of range is an error, and then nothing changes.",
      {learning_rate_operand, table_operand, row_indices_operand, gradient_rows_operand}, {}));
  records.push_back(optimizer_record<SparseAdagrad, true>(
      "One step of adagrad with a row-sparse gradient. Only the rows that are named are touched, each by the sum of "
      "what is given for it. An index out of range is an error, and then nothing changes.",
      {learning_rate_operand,
       decay_step_operand,
       table_operand,
       row_indices_operand,
       gradient_rows_operand,
       {.name = "square", .doc = "Like the parameter or f32, and zeros before the first step.", .mutated = true}},
      {{"learning_rate_decay", &SparseAdagrad::learning_rate_decay, decay_doc}}));
}

}  // namespace ranvier::detail

namespace ranvier {

void sgd(const Tensor& learning_rate, TensorList parameters, TensorList gradients, TensorList velocities,
         const Sgd& options, TensorList rounded_parameters, const Tensor& random_state, const Tensor& skip) {
  detail::call_step(options, {learning_rate}, {parameters, gradients, velocities}, rounded_parameters, random_state,
                    skip);
}

void adam(const Tensor& learning_rate, const Tensor& step, TensorList parameters, TensorList gradients,
          TensorList averages, TensorList squares, TensorList largest_squares, const Adam& options,
          TensorList rounded_parameters, const Tensor& random_state, const Tensor& skip) {
  detail::call_step(options, {learning_rate, step}, {parameters, gradients, averages, squares, largest_squares},
                    rounded_parameters, random_state, skip);
}

void adamw(const Tensor& learning_rate, const Tensor& step, TensorList parameters, TensorList gradients,
           TensorList averages, TensorList squares, TensorList largest_squares, const AdamW& options,
           TensorList rounded_parameters, const Tensor& random_state, const Tensor& skip) {
  detail::call_step(options, {learning_rate, step}, {parameters, gradients, averages, squares, largest_squares},
                    rounded_parameters, random_state, skip);
}

void rmsprop(const Tensor& learning_rate, TensorList parameters, TensorList gradients, TensorList squares,
             TensorList velocities, TensorList averages, const RmsProp& options, TensorList rounded_parameters,
             const Tensor& random_state, const Tensor& skip) {
  detail::call_step(options, {learning_rate}, {parameters, gradients, squares, velocities, averages},
                    rounded_parameters, random_state, skip);
}

void adagrad(const Tensor& learning_rate, const Tensor& step, TensorList parameters, TensorList gradients,
             TensorList squares, const Adagrad& options, TensorList rounded_parameters, const Tensor& random_state,
             const Tensor& skip) {
  detail::call_step(options, {learning_rate, step}, {parameters, gradients, squares}, rounded_parameters, random_state,
                    skip);
}

}  // namespace ranvier

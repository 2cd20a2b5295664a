#include "gpu/plans/recipe.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "core/validate.hpp"
#include "gpu/plans/chain.hpp"
#include "gpu/plans/planners.hpp"

namespace ranvier::detail::gpu {
namespace {

/// Enough for any vector load, and for the vendors' libraries.
constexpr Index temporary_alignment = 256;

std::vector<Operand> operands_of(Specs specs, Place::Base base) {
  std::vector<Operand> operands;
  for (const TensorSpec& spec : specs)
    operands.push_back(spec.defined() ? Operand{spec, {base, operands.size()}} : Operand());
  return operands;
}

bool writes_something(const Call& call) {
  const auto has_elements = [](const Operand& operand) { return operand.defined() && operand.count() > 0; };
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (has_elements(call.inputs[i]) && record_of(call.op).input_at(i, call.inputs.size()).mutated) return true;
  }
  return std::ranges::any_of(call.outputs, has_elements);
}

bool has_f64(std::span<const Operand> operands) {
  return std::ranges::count(operands, DType::f64, &Operand::dtype) > 0;
}

}  // namespace

Target::Target(DeviceFacts device, bool allow_tf32, Driver* libraries)
    : facts(std::move(device)), tf32(allow_tf32), driver(libraries), planners(op_records().size()) {
  const auto add = [&](std::span<const Planner> list) {
    for (const Planner& planner : list) planners[record_of(Op(planner.op)).id].push_back(planner);
  };
  if (driver) add(driver->library_planners());
  for (const auto family : planner_families()) add(family());
}

std::optional<Recipe> Recipe::make(const Problem& problem, const Target& target, DeclinedList* declined) {
  Recipe recipe(target);
  recipe.op_name_ = problem.op.name();
  const std::vector<Operand> inputs = operands_of(problem.inputs, Place::Base::input);
  const std::vector<Operand> outputs = operands_of(problem.outputs, Place::Base::output);
  if (!problem.epilogue.empty() || problem.accumulate) {
    if (!recipe.plan_with_epilogue(problem, inputs, outputs, declined)) return std::nullopt;
  } else if (const auto kernel = recipe.plan({problem.op, inputs, outputs}, declined)) {
    recipe.name_ = *kernel;
  } else {
    return std::nullopt;
  }
  return recipe;
}

/// The epilogue and the accumulation are one more pass, or part of the op's own if that is element-wise.
bool Recipe::plan_with_epilogue(const Problem& problem, std::span<const Operand> inputs,
                                std::span<const Operand> outputs, DeclinedList* declined) {
  if (outputs.size() != 1 || has_f64(inputs) || has_f64(outputs)) return false;
  const std::span<const Operand> own = inputs.first(problem.own_inputs().size());
  Chain chain{.output = outputs[0], .accumulate = problem.accumulate};
  for (const EpilogueStep& step : problem.epilogue) {
    chain.links.push_back({step.op});
    if (step.operand >= 0) chain.links.back().operands.push_back(inputs[static_cast<std::size_t>(step.operand)]);
  }
  is_chain_ = can_be_in_chain(problem.op, own);
  if (is_chain_) {
    name_ = "chain";
    chain.links.insert(chain.links.begin(), {&problem.op, {own.begin(), own.end()}});
  } else {
    // A narrow result is rounded once, after the epilogue.
    Op op = problem.op;
    const bool widens = std::ranges::count(op.schema().options, "output_dtype", &OptionSchema::name) > 0 &&
                        (outputs[0].dtype() == DType::bf16 || outputs[0].dtype() == DType::f16);
    if (widens) op.set("output_dtype", "f32");
    chain.start = widens || problem.accumulate ? temporary_like(outputs[0], widens ? DType::f32 : outputs[0].dtype())
                                               : outputs[0];
    const Operand result = chain.start;
    const auto kernel = plan({op, own, {&result, 1}, &chain}, declined);
    if (!kernel) return false;
    name_ = formatted("{}, then chain", *kernel);
  }
  return add_chain(*this, chain) == accepted;
}

std::optional<std::string_view> Recipe::plan(const Call& call, DeclinedList* declined) {
  if (!writes_something(call)) return "none";
  const std::size_t steps = steps_.size();
  const Index scratch = scratch_;
  const Index most_scratch = most_scratch_;
  const bool f64 = has_f64(call.inputs) || has_f64(call.outputs);
  for (const Planner& planner : target_->planners[record_of(call.op).id]) {
    const Declined reason = f64 && !planner.moves_f64 ? "it does not take f64" : planner.plan(*this, call);
    scratch_ = scratch;
    if (reason == accepted) return planner.kernel;
    steps_.resize(steps);
    most_scratch_ = most_scratch;
    if (declined) declined->push_back({std::string(planner.kernel), reason});
  }
  return std::nullopt;
}

Operand Recipe::temporary(const TensorSpec& spec) {
  const Operand operand{checked_spec(spec), {Place::Base::scratch, 0, scratch_}};
  scratch_ = checked_add(scratch_, round_up(operand.count() * bytes_of(spec.dtype), temporary_alignment));
  most_scratch_ = std::max(most_scratch_, scratch_);
  return operand;
}

Operand Recipe::temporary(DType dtype, const Dims& shape, Layout layout) {
  return temporary(spec_in(layout, dtype, shape));
}

Operand Recipe::temporary_like(const Operand& model, DType dtype) {
  return temporary(spec_like(model.spec, dtype, model.shape()));
}

void Recipe::launch(const Kernel& kernel, Grid grid, std::span<const Argument> arguments) {
  if (grid.groups == 0) return;
  const bool changes_input = std::ranges::any_of(arguments, [](const Argument& argument) {
    return argument.written && argument.operand.place.base == Place::Base::input;
  });
  if (changes_input && std::ranges::count(arguments, Argument::Kind::fault, &Argument::kind) > 0) {
    fail(ErrorCode::internal, "{} both reports errors and changes an input", kernel.function);
  }
  steps_.push_back(make_step(kernel, grid, arguments, target_->facts, changes_input));
}

void Recipe::call_library(std::span<const Argument> tensors, Step::LibraryCall function) {
  Step& step = steps_.emplace_back(Step{.library_call = std::move(function)});
  for (const Argument& tensor : tensors) {
    step.buffers.push_back({tensor.operand.count() > 0 ? tensor.operand.place : Place(), tensor.written});
  }
}

std::vector<Operand> Recipe::call(const Op& op, std::span<const Operand> inputs, std::span<const Operand> outputs) {
  SpecList specs;
  for (const Operand& input : inputs) specs.push_back(input.spec);
  complete_inputs(record_of(op), specs);
  std::vector<Operand> all_inputs(inputs.begin(), inputs.end());
  all_inputs.resize(specs.size());

  SpecList results = infer_outputs(op, specs);
  SpecList given;
  for (const Operand& output : outputs) given.push_back(output.spec);
  adopt_outputs(record_of(op), given, results);
  std::vector<Operand> all_outputs(outputs.begin(), outputs.end());
  all_outputs.resize(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!all_outputs[i].defined()) all_outputs[i] = temporary(results[i]);
  }
  if (!plan({op, all_inputs, all_outputs}, nullptr)) {
    fail(ErrorCode::unsupported, "the {} engine has no kernel for its {} of {}", target_->facts.kind, op.name(),
         describe(specs));
  }
  return all_outputs;
}

void Recipe::copy(const Operand& from, const Operand& to) {
  if (from == to) return;
  const Op op = from.dtype() == to.dtype() ? Op("copy") : Op("cast").set("dtype", std::string(to_string(to.dtype())));
  call(op, {from.broadcast_to(to.shape())}, {to});
}

Operand Recipe::in_layout(const Operand& operand, Layout layout, DType dtype) {
  if (!operand.defined() || (operand.dtype() == dtype && has_layout(operand.spec, layout))) return operand;
  const Operand result = temporary(dtype, operand.shape(), layout);
  copy(operand, result);
  return result;
}

Operand Recipe::reshaped(const Operand& operand, const Dims& shape) {
  if (const std::optional<Operand> view = operand.view(shape)) return *view;
  return in_layout(operand, Layout::contiguous, operand.dtype()).view(shape).value();
}

}  // namespace ranvier::detail::gpu

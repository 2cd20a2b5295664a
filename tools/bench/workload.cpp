#include "bench/workload.hpp"

#include <algorithm>

#include "base/element.hpp"
#include "base/format.hpp"
#include "base/shape.hpp"
#include "bench/notation.hpp"

namespace ranvier::tools {
namespace {

constexpr std::string_view gradient_prefix = "diff_";

}  // namespace

Workload::Declared& Workload::declare(const std::string& name, const TensorSpec& spec) {
  Declared& declared = tensors_[name] = {{.spec = detail::checked_spec(spec)}};
  if (spec.dtype == DType::boolean) {
    declared.low = 0;
  } else if (!detail::is_floating(spec.dtype)) {
    // oneDNN's 8-bit sums can saturate, so runs that may be compared with it keep a bit in hand.
    const double values = job_.check && !job_.has_peer ? 256 : 128;
    declared.low = spec.dtype == DType::u8 ? 0 : -values / 2;
    declared.high = declared.low + values - 1;
  }
  return declared;
}

Workload::Declared& Workload::declare_weights(const std::string& name, const TensorSpec& spec, bool constant) {
  Declared& declared = declare(name, spec);
  declared.constant = declared.any_layout = constant;
  return declared;
}

void Workload::declare_data(std::string_view usual_tag, bool follows) {
  const Geometry& geometry = job_.geometry;
  for (std::size_t i = 0; i < geometry.sources.size(); ++i) {
    const std::string& tag = job_.tags.source(i);
    const bool follows_first = i > 0 && job_.tags.source() != "any";
    declare(source_name(i),
            spec_of(job_.types.source(i), geometry.sources[i], tag, follows_first ? job_.tags.source() : usual_tag))
        .any_layout = tag == "any" && !follows_first;
  }
  const bool follows_tag = follows && job_.tags.source() != "any";
  declare("dst", spec_of(job_.types.destination, geometry.destination, job_.tags.destination,
                         follows_tag ? job_.tags.source() : usual_tag))
      .any_layout = job_.tags.destination == "any" && !follows_tag;
}

bool Workload::has(const std::string& name) const {
  return tensors_.contains(name) || (name.starts_with(gradient_prefix) && has(name.substr(gradient_prefix.size())));
}

Workload::Declared Workload::tensor(const std::string& name) const {
  if (tensors_.contains(name)) return tensors_.at(name);
  if (!has(name)) return {};
  const Declared original = tensor(name.substr(gradient_prefix.size()));
  return {{.spec = original.spec}, original.any_layout};
}

TensorSpec Workload::spec(const Binding& binding) const {
  return binding.view.defined() ? binding.view : tensor(binding.name).spec;
}

Bindings Workload::sources() const {
  Bindings all;
  while (all.size() < job_.geometry.sources.size()) all.emplace_back(source_name(all.size()));
  return all;
}

Binding Workload::view(const Binding& binding, const Dims& shape, const Dims& strides, std::int64_t offset) const {
  Binding seen = binding;
  seen.view = {spec(binding).dtype, shape, strides};
  seen.offset += offset;
  return seen;
}

Binding Workload::transposed(const Binding& binding, int axis_a, int axis_b) const {
  TensorSpec seen = spec(binding);
  std::swap(seen.shape[axis_a], seen.shape[axis_b]);
  std::swap(seen.strides[axis_a], seen.strides[axis_b]);
  return view(binding, seen.shape, seen.strides);
}

Binding Workload::select(const Binding& binding, int axis, std::int64_t index) const {
  const TensorSpec whole = spec(binding);
  Dims shape;
  Dims strides;
  for (int i = 0; i < whole.rank(); ++i) {
    if (i == axis) continue;
    shape.push_back(whole.shape[i]);
    strides.push_back(whole.strides[i]);
  }
  return view(binding, shape, strides, index * whole.strides[axis]);
}

Binding Workload::slice(const Binding& binding, int axis, std::int64_t start, std::int64_t count) const {
  TensorSpec seen = spec(binding);
  seen.shape[axis] = count;
  return view(binding, seen.shape, seen.strides, start * seen.strides[axis]);
}

check::Operand Workload::operand_of(const Binding& binding, const Bindings& outputs) const {
  check::Operand operand = tensor(binding.name);
  operand.spec = spec(binding);
  operand.is_output = operand.spec.defined() && binding.name == outputs[0].name && binding.offset == outputs[0].offset;
  return operand;
}

void Workload::call(Op op, Bindings inputs, Bindings outputs, const std::vector<Stage>& epilogue, Phase phase) {
  Step step{.call = {.op = std::move(op)}, .phase = phase};
  for (const Binding& input : inputs) step.call.inputs.push_back(operand_of(input, outputs));
  step.call.inputs[0].constant = false;
  for (const Stage& stage : epilogue) {
    step.call.epilogue.push_back({stage.op, operand_of(stage.operand, outputs)});
    step.epilogue_operands.push_back(stage.operand);
  }
  const std::vector<TensorSpec> given = check::output_specs(step.call);
  outputs.resize(given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (outputs[i].name.empty()) outputs[i] = temporary();
    if (!has(outputs[i].name)) declare(outputs[i].name, given[i]);
    const TensorSpec wanted = spec(outputs[i]);
    if (given[i].dtype != wanted.dtype) {
      detail::fail(ErrorCode::unsupported, "{} gives {} from these types, not {}", step.call.op.name(), given[i].dtype,
                   wanted.dtype);
    }
    detail::require(given[i].shape == wanted.shape, "{} gives the shape {}, not {}", step.call.op.name(),
                    given[i].shape, wanted.shape);
    step.call.output_strides.push_back(wanted.strides);
  }
  step.inputs = std::move(inputs);
  step.outputs = std::move(outputs);
  steps_.push_back(std::move(step));
}

void Workload::call(const check::Case& problem) {
  Step step{.call = problem};
  for (const TensorSpec& output : check::output_specs(problem)) {
    declare(step.outputs.emplace_back(temporary()).name, output);
  }
  const auto bind = [&](const check::Operand& operand) -> Binding {
    if (!operand.spec.defined()) return {};
    const std::string name = operand.is_output ? step.outputs[0].name : temporary();
    tensors_[name] = {operand};
    change(name).spec = detail::checked_spec(operand.spec);
    return name;
  };
  for (const check::Operand& input : problem.inputs) step.inputs.push_back(bind(input));
  for (const check::EpilogueOp& stage : problem.epilogue) step.epilogue_operands.push_back(bind(stage.operand));
  steps_.push_back(std::move(step));
}

TensorSpec spec_of(DType dtype, const Sizes& sizes, std::string_view tag, std::string_view usual_tag) {
  const Dims shape(sizes);
  detail::checked_spec({dtype, shape});
  return {dtype, shape, detail::strides_in_order(shape, order_of(tag == "any" ? usual_tag : tag, shape.size()))};
}

Op op_named(std::string_view name, std::initializer_list<std::pair<std::string_view, OptionValue>> options) {
  Op op(name);
  for (const auto& [option, value] : options) op.set(option, value);
  return op;
}

}  // namespace ranvier::tools

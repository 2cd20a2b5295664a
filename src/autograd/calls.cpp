// Remembering an op, or a user's function.
#include <algorithm>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/reduce.hpp>

#include "autograd/history.hpp"
#include "base/element.hpp"
#include "base/open_size.hpp"
#include "core/launch.hpp"
#include "core/placement.hpp"
#include "core/validate.hpp"

namespace ranvier {
namespace detail {
namespace {

/// Finding out which tensors a rule needs takes some microseconds, which only tensors of this size repay.
constexpr Index least_elements_to_drop = 1 << 14;

std::vector<SavedTensor> saved(TensorList inputs, TensorList outputs) {
  std::vector<SavedTensor> all;
  all.reserve(inputs.size() + outputs.size());
  for (const TensorList list : {inputs, outputs}) {
    for (const Tensor& tensor : list) all.emplace_back(tensor);
  }
  return all;
}

std::vector<Tensor> tensors_of(std::span<const SavedTensor> all) {
  std::vector<Tensor> tensors;
  tensors.reserve(all.size());
  for (const SavedTensor& each : all) tensors.push_back(each.tensor());
  return tensors;
}

[[noreturn]] void fail_as_changed(std::string_view what) {
  fail(ErrorCode::invalid_argument, "{} is needed, but was changed in place after the forward pass", what);
}

std::vector<Tensor> apply_rule(const Op& op, std::span<const SavedTensor> all, TensorList given,
                               const std::vector<bool>& wanted) {
  const OpRecord& record = record_of(op);
  if (!record.gradient) fail(ErrorCode::unsupported, "this op has none; detach its inputs");
  const std::size_t inputs = wanted.size();
  if (std::ranges::any_of(all, &SavedTensor::has_changed)) {
    const std::vector<bool> reads = find_gradient_reads(op, all, wanted);
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (!reads[i] || !all[i].has_changed()) continue;
      fail_as_changed(i < inputs ? formatted("its {}", record.input_at(i, inputs).name)
                                 : formatted("its {}", record.output_at(i - inputs).name));
    }
  }
  const std::vector<Tensor> tensors = tensors_of(all);
  return record.gradient(op, {TensorList(tensors).first(inputs), TensorList(tensors).subspan(inputs), given, wanted});
}

void assign_window(const SliceAssign& window, TensorList inputs) {
  const Tensor& target = inputs[0];
  const Tensor offsets = inputs.size() > 2 ? inputs[2] : Tensor();
  const bool whole = window.starts.empty() && window.stops.empty() && window.steps.empty() && !offsets.defined() &&
                     target.shape() == inputs[1].shape();
  assign_on_tape(target, whole ? inputs[1]
                               : slice_scatter(target, inputs[1], offsets,
                                               {window.axes, window.starts, window.stops, window.steps}));
}

}  // namespace

std::vector<Tensor> call_on_tape(const Op& op, TensorList given) {
  const OpRecord& record = record_of(op);
  std::vector<Tensor> inputs(given.begin(), given.end());
  if (is<SliceAssign>(op) && inputs.size() == 3 && inputs[0].defined() && inputs[1].defined()) {
    assign_window(options_of<SliceAssign>(op), inputs);
    return {};
  }
  naming_errors(op, [&] {
    SpecList specs;
    for (const Tensor& input : inputs) specs.push_back(input.spec());
    check_inputs(record, specs);
  });
  std::vector<Edge> edges = edges_of(inputs);
  std::vector<bool> wanted;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const OperandSchema& operand = record.input_at(i, inputs.size());
    require(!operand.mutated || !edges[i].node,
            "{}: {} requires a gradient, so it can be changed only in a NoGradScope", op.name(), operand.name);
    if (operand.shape_only) edges[i] = {};
    wanted.push_back(edges[i].node != nullptr);
  }
  const NoGradScope unremembered;
  std::vector<Tensor> outputs = call(op, inputs);
  const TensorList differentiable =
      TensorList(outputs).first(std::min(outputs.size(), record.traits.differentiable_outputs));
  if (std::ranges::count(wanted, true) == 0 || std::ranges::none_of(differentiable, is_floating, &Tensor::dtype))
    return outputs;

  std::vector<SavedTensor> all = saved(inputs, outputs);
  const auto is_large = [](const Tensor& tensor) {
    return !is_traced(tensor) && tensor.element_count() >= least_elements_to_drop;
  };
  if (!is_traced(outputs[0]) && std::ranges::any_of(all, is_large, &SavedTensor::tensor)) {
    const std::vector<bool> reads = find_gradient_reads(op, all, wanted);
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (!reads[i]) all[i].drop_elements();
    }
  }
  const auto node =
      std::make_shared<TapeNode>(std::string(op.name()), std::move(edges), outputs.size(),
                                 [op, all = std::move(all)](TensorList grad_outputs, const std::vector<bool>& asked) {
                                   return apply_rule(op, all, grad_outputs, asked);
                                 });
  node->holds_tensors = true;
  set_origin(differentiable, node);
  return outputs;
}

void check_for_nans(const Op& op, TensorList written) {
  const TapeMode outer = std::exchange(tape_mode(), {.remembers = false});
  const auto restore = [outer](const void*) { tape_mode() = outer; };
  const std::unique_ptr<const void, decltype(restore)> restorer(&outer, restore);
  for (const Tensor& tensor : written) {
    if (!tensor.defined()) continue;
    const EngineScope scope(tensor);
    if (is_floating(tensor.dtype()) && any(not_equal(tensor, tensor)).item<bool>()) {
      fail(ErrorCode::invalid_data, "{}: it wrote a NaN to {}", op, tensor.spec());
    }
  }
}

}  // namespace detail

using namespace detail;

std::vector<Tensor> CustomOp::operator()(TensorList inputs) const {
  require(forward && backward, "{}: a custom op needs both of its functions", name);
  const bool remembered = std::ranges::any_of(inputs, is_on_tape);
  std::vector<Edge> edges = remembered ? edges_of(inputs) : std::vector<Edge>();
  std::vector<SavedTensor> all = saved(inputs, {});
  const NoGradScope unremembered;
  std::vector<Tensor> outputs = forward(tensors_of(all));
  require(std::ranges::none_of(all, &SavedTensor::has_changed), "{}: a custom op may not write its inputs", name);
  for (Tensor& output : outputs) all.emplace_back(output = output.detach());
  if (!remembered) return outputs;

  const auto rule = [backward = backward, all = std::move(all)](TensorList given, const std::vector<bool>& wanted) {
    if (std::ranges::any_of(all, &SavedTensor::has_changed)) fail_as_changed("an input or an output");
    const std::vector<Tensor> tensors = tensors_of(all);
    const TensorList results = TensorList(tensors).subspan(wanted.size());
    std::vector<Tensor> grad_outputs(given.begin(), given.end());
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!given[i].defined() && is_floating(results[i].dtype())) grad_outputs[i] = full_like(results[i], 0);
    }
    std::vector<Tensor> found = backward(grad_outputs, TensorList(tensors).first(wanted.size()), results);
    require(found.size() == wanted.size(), "it has {} inputs, but gave {} gradients", wanted.size(), found.size());
    for (std::size_t i = 0; i < found.size(); ++i) {
      require(!found[i].defined() || may_equal(with_open_dims(found[i].shape()), with_open_dims(tensors[i].shape())),
              "input {} has shape {}, but its gradient has {}", i, tensors[i].shape(), found[i].shape());
    }
    return found;
  };
  const auto node = std::make_shared<TapeNode>(name, std::move(edges), outputs.size(), rule);
  node->holds_tensors = true;
  set_origin(outputs, node);
  return outputs;
}

}  // namespace ranvier

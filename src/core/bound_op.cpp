#include "core/bound_op.hpp"

#include <algorithm>

#include "base/open_size.hpp"
#include "base/recycler.hpp"
#include "core/accelerator.hpp"
#include "core/queue.hpp"
#include "core/recorder.hpp"
#include "core/storage.hpp"
#include "core/tape.hpp"
#include "core/validate.hpp"

namespace ranvier {
namespace detail {
namespace {

constinit const Tensor absent_tensor;

/// Lays out a call's inputs as plans see them: the caller's with the constants among them, absent ones for the optional
/// inputs left off the end, then the epilogue's operands. `from_caller` takes a place in the caller's list.
template <class FromCaller, class FromTensor>
void arrange_inputs(const BoundOp& bound, std::size_t given, const FromCaller& from_caller,
                    const FromTensor& from_tensor) {
  const std::size_t operands = operand_count(bound.epilogue);
  require(operands == 0 || given > operands,
          "the epilogue takes {} more inputs after the op's, but {} were given in all", operands, given);
  const OpRecord& record = record_of(bound.op);
  const std::span<const Tensor> constants = bound.constants ? bound.constants->tensors() : std::span<const Tensor>();
  const std::size_t least = std::max(record.list_count() > 0 ? 0 : record.schema.inputs.size(), constants.size());
  std::size_t next = 0;
  for (std::size_t place = 0; place < least || next < given - operands; ++place) {
    if (place < constants.size() && constants[place].defined()) {
      from_tensor(constants[place]);
    } else if (next < given - operands) {
      from_caller(next++);
    } else {
      from_tensor(absent_tensor);
    }
  }
  while (next < given) from_caller(next++);
}

/// An op whose outputs are all optional, as an optimiser's are, may have none in this call.
void require_output_for(std::span<const Op> epilogue, std::size_t outputs) {
  require(epilogue.empty() || outputs > 0, "it has no output for an epilogue to work on");
}

/// Each step must leave the result's type and shape as they are.
void check_epilogue(std::span<const Op> epilogue, Specs operands, const TensorSpec& result) {
  for (const Op& step : epilogue) {
    naming_errors(step, [&] {
      SpecList inputs;
      inputs.push_back(result);
      if (takes_operand(step)) {
        inputs.push_back(operands.front());
        operands = operands.subspan(1);
      }
      complete_inputs(record_of(step), inputs);
      const TensorSpec output = infer_outputs(step, inputs)[0];
      require(output.dtype == result.dtype && may_equal(output.shape, result.shape),
              "as an epilogue it must keep the result's {}{}, but would give {}{}", result.dtype, result.shape,
              output.dtype, output.shape);
    });
  }
}

/// The part of `resolve` that follows the arranging of `call.inputs`.
void resolve_arranged(const BoundOp& bound, Specs outputs, PlannedCall& call) {
  const OpRecord& record = record_of(bound.op);
  call.own_inputs = call.inputs.size() - operand_count(bound.epilogue);
  const Specs own = Specs(call.inputs).first(call.own_inputs);
  check_inputs(record, own);
  record.infer(bound.op, own, call.outputs);
  require_output_for(bound.epilogue, call.outputs.size());
  if (!bound.epilogue.empty()) check_epilogue(bound.epilogue, Specs(call.inputs).subspan(own.size()), call.outputs[0]);
  for (std::size_t i = 0; i < std::min(outputs.size(), call.outputs.size()); ++i) {
    if (outputs[i].defined() && outputs[i] != call.outputs[i]) call.natural_outputs = false;
  }
  adopt_outputs(record, outputs, call.outputs);
}

std::shared_ptr<const PlannedCall> find_or_plan(const BoundOp& bound, std::span<const Tensor* const> inputs,
                                                TensorList outputs) {
  if (bound.recent) {
    if (auto found = bound.recent->find(inputs, outputs)) return found;
  }
  auto call = make_recycled<PlannedCall>();
  for (const Tensor* input : inputs) call->inputs.push_back(input->spec());
  SpecList given;
  for (const Tensor& output : outputs) given.push_back(output.spec());
  resolve_arranged(bound, given, *call);
  bound.plan(*call);
  if (bound.recent) bound.recent->remember(call);
  return call;
}

void check_scratch(const Tensor& scratch, const Plan& plan) {
  const Index bytes = scratch.element_count() * bytes_of(scratch.dtype());
  require(scratch.has_layout(Layout::contiguous), "scratch must be contiguous, but is {}", scratch.spec());
  require(bytes >= caller_scratch_bytes(plan), "scratch has {} bytes, but this call needs {}", bytes,
          caller_scratch_bytes(plan));
}

/// For a recorder or the tape: the op and each step of its epilogue on their own, and then the writing of the outputs
/// that were given.
void apply_in_parts(const BoundOp& bound, bool on_tape, TensorList inputs, TensorList outputs,
                    std::vector<Tensor>* results) {
  std::vector<Tensor> arranged;
  Recorder* const recorder = naming_errors(bound.op, [&] {
    arrange_inputs(
        bound, inputs.size(), [&](std::size_t i) { arranged.push_back(inputs[i]); },
        [&](const Tensor& tensor) { arranged.push_back(tensor); });
    return on_tape ? nullptr : &needed_recorder();
  });
  // The gradient may need an input that is about to be overwritten.
  for (Tensor& input : arranged) {
    const auto overwrites = [&](const Tensor& output) {
      return output.defined() && state_of(output).storage == state_of(input).storage;
    };
    if (on_tape && input.defined() && std::ranges::any_of(outputs, overwrites)) input = call(Op("copy"), {input})[0];
  }
  std::size_t next = arranged.size() - operand_count(bound.epilogue);
  const TensorList own = TensorList(arranged).first(next);
  std::vector<Tensor> values = on_tape ? call_on_tape(bound.op, own) : recorder->record(bound.op, own);
  naming_errors(bound.op, [&] { require_output_for(bound.epilogue, values.size()); });
  for (const Op& step : bound.epilogue) {
    values[0] = takes_operand(step) ? call(step, {values[0], arranged[next++]})[0] : call(step, {values[0]})[0];
  }
  naming_errors(bound.op, [&] {
    require(outputs.size() <= values.size(), "{} outputs were given, but it has {}", outputs.size(), values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::string_view name = record_of(bound.op).output_at(i).name;
      if (i >= outputs.size() || !outputs[i].defined()) {
        require(results && !bound.accumulate, "no tensor was given for {}", name);
        continue;
      }
      const Tensor& target = outputs[i];
      require(target.dtype() == values[i].dtype() &&
                  may_equal(with_open_dims(target.shape()), with_open_dims(values[i].shape())),
              "the tensor given for {} is {}, but must be {}", name, target.spec(), values[i].spec());
      call(Op("slice_assign"), {target, bound.accumulate ? call(Op("add"), {target, values[i]})[0] : values[i]});
      values[i] = target;
    }
  });
  if (results) *results = std::move(values);
}

}  // namespace

bool takes_operand(const Op& step) { return step.schema().inputs.size() > 1 && !step.schema().inputs[1].optional; }

std::size_t operand_count(std::span<const Op> epilogue) {
  return static_cast<std::size_t>(std::ranges::count_if(epilogue, takes_operand));
}

Index caller_scratch_bytes(const Plan& plan) {
  return plan.scratch_bytes() == 0 ? 0 : plan.scratch_bytes() + cache_line_bytes;
}

std::shared_ptr<const PlannedCall> RecentPlans::find(std::span<const Tensor* const> inputs, TensorList outputs) const {
  const auto matches = [&](const PlannedCall& call) {
    if (!std::ranges::equal(call.inputs, inputs, {}, {}, &Tensor::spec) || outputs.size() > call.outputs.size()) {
      return false;
    }
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      const bool given = i < outputs.size() && outputs[i].defined();
      if (given ? outputs[i].spec() != call.outputs[i] : !call.natural_outputs) return false;
    }
    return true;
  };
  const std::lock_guard lock(mutex_);
  for (const std::shared_ptr<const PlannedCall>& call : calls_) {
    if (call && matches(*call)) return call;
  }
  return nullptr;
}

void RecentPlans::remember(std::shared_ptr<const PlannedCall> call) {
  const std::lock_guard lock(mutex_);
  calls_[oldest_++ % calls_.size()].swap(call);
}

void BoundOp::resolve(Specs inputs, Specs outputs, PlannedCall& call) const {
  arrange_inputs(
      *this, inputs.size(), [&](std::size_t i) { call.inputs.push_back(inputs[i]); },
      [&](const Tensor& tensor) { call.inputs.push_back(tensor.spec()); });
  resolve_arranged(*this, outputs, call);
}

void BoundOp::plan(PlannedCall& call, DeclinedList* declined) const {
  for (const TensorSpec& output : call.outputs) checked_spec(output);
  SmallVector<EpilogueStep, 8> steps;
  auto next_operand = static_cast<int>(call.own_inputs);
  for (const Op& step : epilogue) steps.push_back({&step, takes_operand(step) ? next_operand++ : -1});
  call.constants = constants;
  call.plan = device_of(engine).plan({op, call.inputs, call.outputs, steps, accumulate, constants.get()}, declined);
}

void BoundOp::apply(const Stream* stream, TensorList inputs, TensorList outputs, const Tensor& scratch,
                    std::vector<Tensor>* results) const {
  if (std::ranges::any_of(inputs, is_on_tape) || std::ranges::any_of(outputs, is_on_tape)) {
    std::optional<StreamScope> scope;
    if (stream || recent) scope.emplace(stream ? *stream : Stream::default_for(engine));
    return apply_in_parts(*this, true, inputs, outputs, results);
  }
  if (current_recorder() || std::ranges::any_of(inputs, is_traced) || std::ranges::any_of(outputs, is_traced) ||
      is_traced(scratch)) {
    return apply_in_parts(*this, false, inputs, outputs, results);
  }
  TensorRefs arranged;
  SmallVector<std::size_t, 8> new_outputs;
  const std::shared_ptr<const PlannedCall> call = naming_errors(op, [&] {
    arrange_inputs(
        *this, inputs.size(), [&](std::size_t i) { arranged.push_back(&inputs[i]); },
        [&](const Tensor& tensor) { arranged.push_back(&tensor); });
    check_engines(engine, record_of(op), arranged, arranged.size() - operand_count(epilogue), outputs, scratch);
    std::shared_ptr<const PlannedCall> planned = find_or_plan(*this, arranged, outputs);
    check_memory(record_of(op), arranged, planned->own_inputs, outputs, scratch);
    if (scratch.defined()) check_scratch(scratch, *planned->plan);

    if (results) results->reserve(planned->outputs.size());
    for (std::size_t i = 0; i < planned->outputs.size(); ++i) {
      const bool given = i < outputs.size() && outputs[i].defined();
      require(given || (results && !accumulate), "no tensor was given for {}{}", record_of(op).output_at(i).name,
              accumulate ? ", to accumulate into" : "");
      if (results) results->push_back(given ? outputs[i] : Tensor::from_spec(planned->outputs[i], engine));
      if (!given) new_outputs.push_back(i);
    }
    return planned;
  });

  const Launch launch{op,          *call->plan, arranged, call->own_inputs, results ? TensorList(*results) : outputs,
                      new_outputs, scratch};
  Queue* queue = stream ? queue_of(*stream) : nullptr;
  if (!stream && device_of(engine).accelerator()) queue = &current_queue(engine);
  if (queue) {
    queue->push(launch, {call, call->plan.get()});
  } else {
    execute(device_of(engine), launch);
  }
  if (!tape_mode().checks_nans) return;
  check_for_nans(op, launch.outputs);
  for (std::size_t i = 0; i < call->own_inputs; ++i) {
    if (record_of(op).input_at(i, call->own_inputs).mutated) check_for_nans(op, {arranged[i], 1});
  }
}

}  // namespace detail

std::vector<Tensor> call(const Op& op, TensorList inputs, TensorList outputs) {
  const Stream* stream = detail::scoped_stream();
  const auto first = std::ranges::find_if(inputs, &Tensor::defined);
  const Engine& engine = stream                  ? stream->engine()
                         : first != inputs.end() ? detail::state_of(*first).storage->engine()
                                                 : detail::default_engine();
  std::vector<Tensor> results;
  detail::BoundOp{engine, op, nullptr}.apply(stream, inputs, outputs, {}, &results);
  return results;
}

}  // namespace ranvier

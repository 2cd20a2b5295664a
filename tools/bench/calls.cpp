#include "bench/calls.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "base/element.hpp"
#include "base/shape.hpp"
#include "check/instance.hpp"
#include "core/placement.hpp"
#include "core/reference.hpp"

namespace ranvier::tools {
namespace {

using detail::Index;

/// A number from 0 to below 1 for each position. It has no state, since a timing may need a hundred million of them.
float uniform_at(Index position, std::uint64_t seed) {
  std::uint64_t bits = (static_cast<std::uint64_t>(position) + (seed << 40)) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 32)) * 0xd6e8feb86659fd93;
  return static_cast<float>(static_cast<std::int32_t>(bits >> 40)) * 0x1p-24F;
}

/// Random values if there is a seed, else NaN.
Tensor filled_tensor(const check::Operand& operand, std::optional<std::uint64_t> seed, const Engine& engine) {
  const TensorSpec& spec = operand.spec;
  const detail::Range offsets = detail::offset_range(spec);
  if (offsets.size() == 0) return Tensor::from_spec(spec, engine);
  if (detail::is_gpu(engine)) {
    const Tensor all =
        filled_tensor(operand, seed, detail::host_for(engine)).as_strided(offsets.size(), 1, offsets.begin);
    return all.to(engine).as_strided(spec.shape, spec.strides, -offsets.begin);
  }
  const Tensor memory = Tensor::empty(offsets.size(), spec.dtype, Layout::contiguous, engine);
  Tensor tensor = memory.as_strided(spec.shape, spec.strides, -offsets.begin);
  if (!seed) {
    std::memset(memory.data(), 0xff, static_cast<std::size_t>(offsets.size() * detail::bytes_of(spec.dtype)));
    return tensor;
  }
  const bool floating = detail::is_floating(spec.dtype);
  const double low = floating ? operand.low : std::ceil(operand.low);
  const double width = (floating ? operand.high : std::floor(operand.high) + 1) - low;
  const auto value_at = [&](Index i) {
    const double value = low + width * uniform_at(i, *seed);
    return floating ? value : std::floor(value);
  };
  void* data = memory.data();
  if (operand.sorted) {
    detail::Array values(spec);
    for (Index i = 0; i < values.size(); ++i) values[i] = value_at(i);
    std::ranges::sort(values.values);
    detail::store_array(values, tensor.data(), spec);
  } else if (spec.dtype == DType::f32) {
    for (Index i = 0; i < offsets.size(); ++i) static_cast<float*>(data)[i] = static_cast<float>(value_at(i));
  } else if (spec.dtype == DType::i8 || spec.dtype == DType::u8) {
    const int lowest = spec.dtype == DType::i8 ? -128 : 0;
    const auto first = static_cast<int>(std::clamp<double>(low, lowest, lowest + 255));
    const auto count = static_cast<float>(std::clamp<double>(low + width, first + 1, lowest + 256) - first);
    for (Index i = 0; i < offsets.size(); ++i)
      static_cast<std::uint8_t*>(data)[i] =
          static_cast<std::uint8_t>(first + static_cast<int>(count * uniform_at(i, *seed)));
  } else {
    for (Index i = 0; i < offsets.size(); ++i) detail::store_element(data, spec.dtype, i, value_at(i));
  }
  return tensor;
}

}  // namespace

Calls::Calls(const Workload& workload, const Engine& engine) : engine_(engine), stream_(Stream::default_for(engine)) {
  for (const Step& step : workload.steps()) {
    const Call call = make_call(workload, step);
    if (step.phase == Phase::before) {
      run({&call, 1});
      continue;
    }
    (step.phase == Phase::timed ? timed_ : after_).push_back(call);
    for (const Binding& output : step.outputs) results_.insert(output.name);
  }
}

void Calls::rotate_weights(const Workload& workload, std::size_t copies) {
  copies_.push_back(timed_);
  while (copies_.size() < copies) {
    // A primitive copies its constants itself.
    for (auto& [name, tensor] : tensors_) {
      if (is_of_weights(name) && !workload.tensor(name).constant) tensor = call(Op("copy"), {tensor})[0];
    }
    std::vector<Call>& calls = copies_.emplace_back();
    for (const Step& step : workload.steps()) {
      if (step.phase != Phase::timed) continue;
      calls.push_back(make_call(workload, step));
      calls.back().scratch = timed_[calls.size() - 1].scratch;
    }
  }
  // Whatever packs its weights does so now.
  for (const std::vector<Call>& calls : copies_) run(calls);
}

Call Calls::make_call(const Workload& workload, const Step& step) {
  const auto tensors_of = [&](const Bindings& bindings, bool are_read) {
    std::vector<Tensor> bound;
    for (const Binding& binding : bindings) {
      Tensor& tensor = bound.emplace_back();
      if (!workload.has(binding.name)) continue;
      if (!tensors_.contains(binding.name)) {
        const std::optional seed = (step.call.seed << 8) + tensors_.size();
        tensors_.emplace(binding.name,
                         filled_tensor(workload.tensor(binding.name), are_read ? seed : std::nullopt, engine_));
      }
      tensor = tensors_.at(binding.name);
      if (binding.view.defined()) tensor = tensor.as_strided(binding.view.shape, binding.view.strides, binding.offset);
    }
    return bound;
  };
  std::vector<Tensor> operands = tensors_of(step.inputs, true);
  operands.resize(check::input_specs(step.call).size());
  Call call{operands, tensors_of(step.epilogue_operands, true), tensors_of(step.outputs, step.call.accumulate),
            check::make_primitive(step.call, operands, engine_)};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i].defined() || !step.call.inputs[i].constant) call.inputs.push_back(operands[i]);
  }
  for (const Tensor& operand : call.epilogue_operands) {
    if (operand.defined()) call.inputs.push_back(operand);
  }
  call.explanation = call.primitive.explain(check::specs_of(call.inputs), check::specs_of(call.outputs));
  if (call.explanation.scratch_bytes > 0) {
    call.scratch = filled_tensor({{DType::u8, call.explanation.scratch_bytes, 1}}, std::nullopt, engine_);
  }
  return call;
}

}  // namespace ranvier::tools

#include "check/data.hpp"

#include <algorithm>
#include <cmath>

#include "base/element.hpp"
#include "core/reference.hpp"

namespace ranvier::check {

using namespace detail;

namespace {

/// Whether the elements fill a block of memory, each at an address of its own.
bool is_gapless(const TensorSpec& spec) {
  std::vector<std::pair<Index, Index>> axes;
  for (int axis = 0; axis < spec.rank(); ++axis) {
    if (spec.shape[axis] != 1) axes.emplace_back(spec.strides[axis], spec.shape[axis]);
  }
  std::ranges::sort(axes);
  Index filled = 1;
  for (const auto& [stride, size] : axes) {
    if (stride != filled) return false;
    filled *= size;
  }
  return true;
}

Array random_array(const Operand& operand, Random& random) {
  if (!operand.spec.defined()) return {};
  const TensorSpec spec = checked_spec(operand.spec);
  Array array(spec);
  if (array.size() == 0) return array;
  const bool floating = is_floating(spec.dtype);
  for (double& value : array.values) {
    value = floating ? random.real(operand.low, operand.high)
                     : std::floor(random.real(std::ceil(operand.low), std::floor(operand.high) + 1));
  }
  if (operand.sorted) std::ranges::sort(array.values);
  if (spec.dtype == DType::f32 && is_gapless(spec)) {
    for (double& value : array.values) value = static_cast<float>(value);
    return array;
  }
  // A trip through memory rounds to the type, and makes equal the elements that share an address.
  const Range offsets = offset_range(spec);
  std::vector<std::byte> memory(static_cast<std::size_t>(offsets.size() * bytes_of(spec.dtype)));
  std::byte* first = memory.data() - offsets.begin * bytes_of(spec.dtype);
  store_array(array, first, spec);
  return load_array(first, spec);
}

}  // namespace

Data::Data(const Case& problem) {
  Random random(problem.seed);
  for (const TensorSpec& spec : output_specs(problem)) {
    outputs.push_back(problem.accumulate ? random_array({spec}, random) : Array());
  }
  const std::vector<const Operand*> aliases = operands_that_are_output(problem);
  if (!aliases.empty()) outputs[0] = random_array(*aliases[0], random);

  const auto values_of = [&](const Operand& operand) {
    return operand.is_output ? outputs[0] : random_array(operand, random);
  };
  for (const Operand& input : problem.inputs) inputs.push_back(values_of(input));
  inputs.resize(input_specs(problem).size());
  for (const EpilogueOp& step : problem.epilogue) epilogue_operands.push_back(values_of(step.operand));
}

}  // namespace ranvier::check

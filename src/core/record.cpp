#include "core/record.hpp"

#include <algorithm>

namespace ranvier::detail {

std::string describe(Specs specs) {
  std::string text;
  for (const TensorSpec& spec : specs) {
    if (spec.defined()) text += (text.empty() ? "" : ", ") + to_string(spec);
  }
  return text;
}

Array::Array(const TensorSpec& spec)
    : dtype(spec.dtype),
      shape(spec.shape),
      strides(strides_for(spec.shape)),
      values(spec.defined() ? static_cast<std::size_t>(element_count(spec.shape)) : 0) {}

double Array::broadcast_at(const Dims& index) const {
  Index offset = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) offset += index[axis + index.size() - shape.size()] * strides[axis];
  }
  return (*this)[offset];
}

std::size_t OpRecord::list_count() const {
  return static_cast<std::size_t>(std::ranges::count(schema.inputs, true, &OperandSchema::list));
}

const OperandSchema& OpRecord::input_at(std::size_t position, std::size_t count) const {
  constexpr std::size_t most_trailing_inputs = 2;
  // Every call asks this of every input, and lists come last, so most are found without a search.
  if (position + most_trailing_inputs < schema.inputs.size() && !schema.inputs[position].list) {
    return schema.inputs[position];
  }
  const auto first_list = std::ranges::find(schema.inputs, true, &OperandSchema::list);
  const auto leading = static_cast<std::size_t>(first_list - schema.inputs.begin());
  if (position < leading) return schema.inputs[position];
  const std::size_t lists = list_count();
  const std::size_t length = (count - leading) / lists;
  const std::size_t place = position - leading;
  return schema.inputs[leading + (place < length * lists ? place / length : lists + place - length * lists)];
}

Cost OpRecord::cost(const Op& op, Specs inputs, Specs outputs) const {
  Cost total;
  const auto touch = [&](const TensorSpec& spec, double times) {
    const auto count = static_cast<double>(element_count(spec.shape));
    total.flops = std::max(total.flops, count);
    total.bytes += times * count * static_cast<double>(bytes_of(spec.dtype));
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const OperandSchema& operand = input_at(i, inputs.size());
    if (!operand.shape_only) touch(inputs[i], operand.mutated ? 2 : 1);
  }
  for (const TensorSpec& output : outputs) touch(output, 1);
  if (flops) total.flops = flops(op, inputs, outputs);
  return total;
}

}  // namespace ranvier::detail

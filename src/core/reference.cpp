#include "core/reference.hpp"

#include <utility>

#include "base/element.hpp"
#include "core/validate.hpp"

namespace ranvier::detail {
namespace {

class ReferencePlan final : public Plan {
 public:
  explicit ReferencePlan(const Problem& problem)
      : op_(problem.op), inputs_(problem.inputs), outputs_(problem.outputs) {}

  void run(const Arguments& arguments) const override {
    const auto operand = [&](std::size_t i) { return record_of(op_).input_at(i, inputs_.size()); };
    std::vector<Array> inputs(inputs_.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = operand(i).shape_only ? Array(inputs_[i]) : load_array(arguments.inputs[i], inputs_[i]);
    }
    const std::vector<Array> outputs = run_reference(op_, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) store_array(outputs[i], arguments.outputs[i], outputs_[i]);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (operand(i).mutated) store_array(inputs[i], arguments.inputs[i], inputs_[i]);
    }
  }
  std::string kernel() const override { return "reference"; }

 private:
  Op op_;
  SpecList inputs_;
  SpecList outputs_;
};

/// Calls `visit(place, offset)` for each element, with its place in row-major order.
template <class Visit>
void for_each_offset(const TensorSpec& spec, const Visit& visit) {
  if (spec.rank() == 0) return visit(0, 0);
  Dims rows = spec.shape;
  const int last = spec.rank() - 1;
  const Index columns = std::exchange(rows[last], 1);
  if (columns == 0) return;
  const Index stride = spec.strides[last];
  Index place = 0;
  for_each_index(rows, [&](const Dims& row) {
    const Index first = offset_of(row, spec.strides);
    for (Index i = 0; i < columns; ++i) visit(place++, first + i * stride);
  });
}

}  // namespace

Array load_array(const void* data, const TensorSpec& spec) {
  Array array(spec);
  if (!spec.defined()) return array;
  for_each_offset(spec, [&](Index place, Index offset) { array[place] = load_element(data, spec.dtype, offset); });
  return array;
}

Array to_array(const Tensor& tensor) {
  return tensor.defined() ? load_array(tensor.data<const void>(), tensor.spec()) : Array();
}

void store_array(const Array& array, void* data, const TensorSpec& spec) {
  if (!spec.defined()) return;
  for_each_offset(spec, [&](Index place, Index offset) { store_element(data, spec.dtype, offset, array[place]); });
}

std::vector<Array> run_reference(const Op& op, std::vector<Array>& inputs) {
  SpecList specs;
  for (const Array& input : inputs) specs.push_back({input.dtype, input.shape, input.strides});
  complete_inputs(record_of(op), specs);
  inputs.resize(specs.size());
  std::vector<Array> outputs;
  for (const TensorSpec& spec : infer_outputs(op, specs)) outputs.emplace_back(spec);
  record_of(op).reference(op, inputs, outputs);
  return outputs;
}

std::unique_ptr<Plan> plan_reference(const Problem& problem) { return std::make_unique<ReferencePlan>(problem); }

}  // namespace ranvier::detail

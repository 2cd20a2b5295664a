#include "check/instance.hpp"

#include <cstring>

#include "core/access.hpp"
#include "core/reference.hpp"

namespace ranvier::check {

using namespace detail;

namespace {

/// Stores the values, or poison if they are absent.
void fill(const Tensor& tensor, const Array& values) {
  if (values.defined()) {
    store_array(values, tensor.data(), tensor.spec());
  } else if (tensor.defined()) {
    poison(tensor);
  }
}

Tensor make_tensor(const TensorSpec& spec, const Array& values, const Engine& engine, Placement placement) {
  Tensor tensor = poisoned_tensor(spec, placement, engine);
  if (values.defined()) fill(tensor, values);
  return tensor;
}

std::vector<Tensor> make_outputs(const Case& problem, const Data& data, const Engine& engine, Placement placement) {
  std::vector<Tensor> outputs;
  for (const TensorSpec& spec : output_specs(problem)) {
    outputs.push_back(make_tensor(spec, data.outputs[outputs.size()], engine, placement));
  }
  return outputs;
}

std::vector<Tensor> make_operands(const Case& problem, const Data& data, TensorList outputs, const Engine& engine,
                                  Placement placement) {
  std::vector<Tensor> operands(data.inputs.size());
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    const Operand& input = problem.inputs[i];
    if (input.is_output) {
      operands[i] = outputs[0];
    } else if (record_of(problem.op).input_at(i, operands.size()).shape_only) {
      operands[i] = poisoned_tensor(input.spec, placement, engine);
    } else {
      operands[i] = make_tensor(input.spec, data.inputs[i], engine, placement);
    }
  }
  return operands;
}

bool is_constant(const Case& problem, std::size_t position) {
  return position < problem.inputs.size() && problem.inputs[position].constant;
}

}  // namespace

Primitive make_primitive(const Case& problem, TensorList operands, const Engine& engine) {
  PrimitiveOptions options{.accumulate = problem.accumulate};
  for (std::size_t i = 1; i < operands.size(); ++i) {
    if (!is_constant(problem, i)) continue;
    options.constants.resize(i);
    options.constants.back() = operands[i];
  }
  for (const EpilogueOp& step : problem.epilogue) options.epilogue.push_back(step.op);
  return {engine, problem.op, std::move(options)};
}

std::vector<TensorSpec> specs_of(TensorList tensors) {
  std::vector<TensorSpec> specs;
  for (const Tensor& tensor : tensors) specs.push_back(tensor.spec());
  return specs;
}

Instance::Instance(const Case& problem, const Engine& engine)
    : Instance(problem, Data(problem), engine, Placement::engine) {}

Instance::Instance(const Case& problem, const Data& data, const Engine& engine, Placement placement)
    : outputs(make_outputs(problem, data, host_for(engine), placement)),
      operands(make_operands(problem, data, outputs, host_for(engine), placement)),
      primitive(make_primitive(problem, operands, engine)),
      stream(Stream::default_for(engine)),
      mirror(engine, placement) {
  const Engine host = host_for(engine);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!is_constant(problem, i) || !operands[i].defined()) inputs.push_back(operands[i]);
  }
  for (std::size_t i = 0; i < problem.epilogue.size(); ++i) {
    const Operand& operand = problem.epilogue[i].operand;
    epilogue_operands.push_back(
        operand.is_output ? outputs[0] : make_tensor(operand.spec, data.epilogue_operands[i], host, placement));
    if (operand.spec.defined()) inputs.push_back(epilogue_operands.back());
  }
  explanation = primitive.explain(specs_of(inputs), specs_of(outputs));
  if (explanation.scratch_bytes > 0) {
    scratch = poisoned_tensor({DType::u8, explanation.scratch_bytes}, placement, host);
    std::memset(scratch.data(), 0xFF, explanation.scratch_bytes);  // NaN, in any type and at any alignment.
  }
  for (const Tensor& input : inputs) engine_inputs.push_back(mirror.twin_of(input));
  for (const Tensor& output : outputs) engine_outputs.push_back(mirror.twin_of(output));
  engine_scratch = mirror.twin_of(scratch);
}

void Instance::run_and_fetch() const {
  mirror.upload();
  run();
  stream.wait();
  mirror.download();
}

void Instance::reset(const Data& data) const {
  for (std::size_t i = 0; i < outputs.size(); ++i) fill(outputs[i], data.outputs[i]);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (record_of(primitive.op()).input_at(i, operands.size()).mutated) fill(operands[i], data.inputs[i]);
  }
}

}  // namespace ranvier::check

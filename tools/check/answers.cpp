#include "check/answers.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/element.hpp"
#include "core/access.hpp"
#include "core/reference.hpp"

namespace ranvier::check {

using namespace detail;

namespace {

// Errors as shares of an element's magnitude, which is the size of the terms that it is computed from.

constexpr double epsilon = std::numeric_limits<float>::epsilon();
/// The promise for element-wise ops: 4 ulp, or 1e-7 near the zeros of an activation.
constexpr double elementwise_error = 4 * epsilon;
constexpr double activation_floor = 1e-7;
/// Five deviations of a running sum of 1,000 terms of one sign. One term missing from 200,000 is still more than this.
constexpr double sum_error = 32 * epsilon;
/// F(4,3), whose transforms magnify roundings, and spread them over a tile of 6×6.
constexpr double winograd_error = 1e-5;
constexpr Index winograd_reach = 5;

/// The results of one op, with the inputs that it changes.
struct Results {
  std::vector<Array> inputs;
  std::vector<Array> outputs;
};

Results evaluate(const Op& op, std::vector<Array> inputs) {
  std::vector<Array> outputs = run_reference(op, inputs);
  return {std::move(inputs), std::move(outputs)};
}

/// Magnitudes in the form of results; their signs mean nothing.
Results magnitudes_of(const Op& op, std::vector<Array> inputs, const Results& exact) {
  const OpRecord& record = record_of(op);
  if (record.magnitude) {
    inputs.resize(exact.inputs.size());
    Results sizes{std::move(inputs), exact.outputs};
    for (Array& output : sizes.outputs) std::ranges::fill(output.values, 0.0);
    record.magnitude(op, sizes.inputs, sizes.outputs);
    return sizes;
  }
  if (!record.traits.multilinear) return exact;
  for (Array& input : inputs) {
    for (double& value : input.values) value = std::abs(value);
  }
  return evaluate(op, std::move(inputs));
}

/// The error of one element that is computed to within `share` of `magnitude` and then stored.
double rounding_error(DType dtype, double exact, double magnitude, double share) {
  if (!is_floating(dtype)) return 0;
  // Contractions flush denormals, and f16 runs out of exponent early.
  const double underflow = dtype == DType::f16 ? 0x1p-25 : std::numeric_limits<float>::min();
  return share * std::max(std::abs(magnitude), std::abs(exact)) + storage_rounding(dtype) * std::abs(exact) + underflow;
}

std::vector<double> rounding_errors(const Array& exact, const Array& magnitude, double share, double floor = 0) {
  std::vector<double> errors(exact.values.size());
  for (std::size_t i = 0; i < errors.size(); ++i) {
    errors[i] = std::max(rounding_error(exact.dtype, exact.values[i], magnitude.values[i], share), floor);
  }
  return errors;
}

std::vector<double> errors_of(const OpRecord& record, const Array& exact, const Array& magnitude) {
  if (record.traits.fusion != Fusion::elementwise) return rounding_errors(exact, magnitude, sum_error);
  const bool activation = is_floating(exact.dtype) && !record.traits.multilinear && !record.magnitude;
  return rounding_errors(exact, magnitude, elementwise_error, activation ? activation_floor : 0);
}

/// Each magnitude replaced by the largest within a Winograd tile of it, along the spatial axes.
Array spread(Array magnitude) {
  for (int axis = 2; axis < magnitude.shape.size(); ++axis) {
    const Array before = magnitude;
    const Index stride = before.strides[axis];
    for (Index i = 0; i < before.size(); ++i) {
      const Index place = i / stride % before.shape[axis];
      const Index last = std::min(winograd_reach, before.shape[axis] - 1 - place);
      for (Index step = -std::min(winograd_reach, place); step <= last; ++step) {
        magnitude[i] = std::max(magnitude[i], before[i + step * stride]);
      }
    }
  }
  return magnitude;
}

Answer answer_for(const OpRecord& record, std::string_view name, const Array& exact, const Array& magnitude) {
  Answer answer{std::string(name), exact, errors_of(record, exact, magnitude), {}, static_cast<bool>(record.magnitude)};
  if (record.schema.name.starts_with("conv")) {
    answer.allowed_for_winograd = rounding_errors(exact, spread(magnitude), winograd_error);
  }
  return answer;
}

/// An op of the epilogue passes on the error that it is given, by its slope, and adds its own.
void apply_epilogue(const Op& op, const Array& operand, Answer& answer) {
  std::vector<Array> inputs{answer.exact};
  if (operand.defined()) inputs.push_back(operand);
  const Results exact = evaluate(op, inputs);
  const Array& result = exact.outputs[0];
  const std::vector<double> own = errors_of(record_of(op), result, magnitudes_of(op, inputs, exact).outputs[0]);

  for (std::vector<double>* allowed : {&answer.allowed, &answer.allowed_for_winograd}) {
    if (allowed->empty()) continue;
    std::vector<double> passed_on(own.size());
    for (const double sign : {-1.0, 1.0}) {
      for (std::size_t i = 0; i < own.size(); ++i) inputs[0].values[i] = answer.exact.values[i] + sign * (*allowed)[i];
      const Array moved = std::move(evaluate(op, inputs).outputs[0]);
      for (std::size_t i = 0; i < own.size(); ++i) {
        passed_on[i] = std::max(passed_on[i], std::abs(moved.values[i] - result.values[i]));
      }
    }
    for (std::size_t i = 0; i < own.size(); ++i) (*allowed)[i] = passed_on[i] + own[i];
  }
  answer.exact = result;
}

/// A kernel may start its sums from the old value, which is then one of their terms.
void accumulate_onto(const Array& old, Answer& answer) {
  for (std::size_t i = 0; i < old.values.size(); ++i) {
    answer.exact.values[i] += old.values[i];
    const double error = rounding_error(old.dtype, answer.exact.values[i], old.values[i], sum_error);
    answer.allowed[i] += error;
    if (!answer.allowed_for_winograd.empty()) answer.allowed_for_winograd[i] += error;
  }
}

void store_as(DType dtype, Answer& answer) {
  answer.exact.dtype = dtype;
  for (std::vector<double>* allowed : {&answer.allowed, &answer.allowed_for_winograd}) {
    for (std::size_t i = 0; i < allowed->size(); ++i) {
      (*allowed)[i] += rounding_error(dtype, std::abs(answer.exact.values[i]) + (*allowed)[i], 0, 0);
    }
  }
}

void round_if_integer(Array& array) {
  if (is_floating(array.dtype)) return;
  for (double& value : array.values) {
    std::int64_t element = 0;
    store_element(&element, array.dtype, 0, value);
    value = load_element(&element, array.dtype, 0);
  }
}

}  // namespace

double storage_rounding(DType dtype) {
  if (dtype == DType::bf16) return 0x1p-8;
  return dtype == DType::f16 ? 0x1p-11 : 0;
}

Answers::Answers(const Case& problem, const Data& data) : inputs(data.inputs.size()) {
  const OpRecord& record = record_of(problem.op);
  const Results exact = evaluate(problem.op, data.inputs);
  const Results magnitudes = magnitudes_of(problem.op, data.inputs, exact);

  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const OperandSchema& schema = record.input_at(i, inputs.size());
    if (!schema.mutated) continue;
    inputs[i] = answer_for(record, schema.name, exact.inputs[i], magnitudes.inputs[i]);
    round_if_integer(inputs[i].exact);
  }
  for (std::size_t i = 0; i < exact.outputs.size(); ++i) {
    const std::string_view name = record.output_at(i).name;
    // What a kernel fuses is done in f32, and only the last result is rounded to a narrow float.
    Array result = exact.outputs[i];
    const DType stored = result.dtype;
    const bool rounded_last = record.traits.fusion == Fusion::takes_epilogue && storage_rounding(stored) > 0;
    const auto as_computed = [&](Array array) {
      if (rounded_last && array.dtype == stored) array.dtype = DType::f32;
      return array;
    };
    outputs.push_back(answer_for(record, name, as_computed(std::move(result)), magnitudes.outputs[i]));
    for (std::size_t step = 0; i == 0 && step < problem.epilogue.size(); ++step) {
      apply_epilogue(problem.epilogue[step].op, as_computed(data.epilogue_operands[step]), outputs[0]);
    }
    if (problem.accumulate) accumulate_onto(as_computed(data.outputs[i]), outputs[i]);
    if (rounded_last) store_as(stored, outputs[i]);
    round_if_integer(outputs[i].exact);
  }
}

}  // namespace ranvier::check

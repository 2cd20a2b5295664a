// Each op's gradient rule, through the tape, on the op's own sample problems.
#include <cmath>
#include <set>

#include "base/element.hpp"
#include "check/instance.hpp"
#include "core/reference.hpp"
#include "core/support.hpp"

namespace ranvier::test {
namespace {

using namespace detail;
using Tensors = std::vector<Tensor>;

constexpr double most_flops = 1e6;
constexpr int random_problems = 12;

/// The gradients of the floats that the op does not write, for a grad_output that depends on the output.
Tensors gradients_of(const Op& op, TensorList operands) {
  const OpRecord& record = record_of(op);
  Tensors inputs;
  Tensors leaves;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const bool written = record.input_at(i, operands.size()).mutated && operands[i].defined();
    inputs.push_back(written ? copy(operands[i]) : operands[i].detach());
    if (!written && is_floating(inputs[i].dtype())) leaves.push_back(inputs[i].set_requires_grad());
  }
  const Tensor output = call(op, inputs)[0];
  if (!output.requires_grad()) return {};
  Tensors found = gradients({output}, leaves, {cos(output.detach())});
  std::erase_if(found, [](const Tensor& gradient) { return !gradient.defined(); });
  return found;
}

void expect_same(const Tensors& found, const Tensors& expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    ASSERT_EQ(found[i].shape(), expected[i].shape());
    const std::vector<double> a = found[i].to_vector<double>();
    const std::vector<double> b = expected[i].to_vector<double>();
    for (std::size_t j = 0; j < a.size(); ++j) {
      if (a[j] == b[j] || (std::isnan(a[j]) && std::isnan(b[j]))) continue;
      ASSERT_NEAR(a[j], b[j], 1e-9 * (1 + std::abs(b[j]))) << "gradient " << i;
    }
  }
}

// A rule that took an open size for a number would give a wrong result and no error.
TEST(EveryOp, ItsTracedGradientWithOpenSizesIsTheEagerOneOrIsRefused) {
  const Engine engine = Engine::cpu({.threads = 1, .strict = false, .log = [](LogLevel, std::string_view) {}});
  const StreamScope scope(Stream::default_for(engine));
  std::set<std::string> refused;
  for (const OpRecord& record : op_records()) {
    if (!record.gradient) continue;
    Random random(record.id);
    std::vector<Sample> samples = record.samples();
    for (int i = 0; record.random_sample && i < random_problems; ++i) samples.push_back(record.random_sample(random));
    for (const Sample& sample : samples) {
      check::Case problem = check::case_of(sample);
      for (check::Operand& input : problem.inputs) {
        if (is_floating(input.spec.dtype)) input.spec.dtype = DType::f64;
      }
      for (const OptionSchema& option : record.schema.options) {
        if (option.name == "output_dtype" || option.name == "quantize_input")
          problem.op.set(option.name, option.default_value);
      }
      SCOPED_TRACE(to_string(problem));
      if (record.cost(problem.op, check::input_specs(problem), check::output_specs(problem)).flops > most_flops)
        continue;
      const check::Data data(problem);
      const check::Instance instance(problem, data, engine, check::Placement::engine);

      // Sizes of 1 stay known, since they may be broadcast, and equal sizes share a name.
      std::vector<Port> ports;
      Tensors given;
      for (const Tensor& operand : instance.operands) {
        if (!operand.defined()) continue;
        Port& port = ports.emplace_back(Port{.dtype = operand.dtype(), .shape = operand.shape()});
        for (std::int64_t& size : port.shape) {
          port.size_names.push_back(std::to_string(size));
          if (size != 1) size = open_dim;
        }
        given.push_back(operand);
      }
      const auto function = [&](TensorList in) {
        Tensors operands = instance.operands;
        for (const auto* next = in.data(); Tensor & operand : operands) {
          if (operand.defined()) operand = *next++;
        }
        return gradients_of(problem.op, operands);
      };
      const Tensors expected = function(given);
      try {
        expect_same(Graph::trace(ports, function).compile(engine)(given), expected);
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), ErrorCode::unsupported) << error.what();
        refused.emplace(record.schema.name);
      }
    }
  }
  EXPECT_EQ(refused, (std::set<std::string>{"cross_entropy", "slice_scatter", "weight_only_linear"}));
}

}  // namespace
}  // namespace ranvier::test

#include "graph/model.hpp"

#include <cmath>
#include <random>

namespace ranvier::test {

Tensor random(const Dims& shape) {
  static std::mt19937 bits(1);
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  std::vector<float> values(static_cast<std::size_t>(count));
  for (float& value : values) value = static_cast<float>(bits() >> 8) * 0x1p-23F - 1;
  return Tensor::from_values(values, shape);
}

Tensor number(double value) { return Tensor::full({}, value); }

testing::AssertionResult near(const Tensor& found, const Tensor& expected, double relative_error) {
  if (found.dtype() != expected.dtype() || found.shape() != expected.shape()) {
    return testing::AssertionFailure() << to_string(found.spec()) << " is not " << to_string(expected.spec());
  }
  const std::vector<double> a = found.to_vector<double>();
  const std::vector<double> b = expected.to_vector<double>();
  double errors = 0;
  double squares = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    errors += (a[i] - b[i]) * (a[i] - b[i]);
    squares += b[i] * b[i];
  }
  if (std::sqrt(errors) <= relative_error * std::sqrt(squares)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the relative error is " << std::sqrt(errors / squares);
}

std::string steps_of(const Program& program, TensorList inputs) {
  std::string text;
  const auto note = [&](const StepProfile& step) {
    if (!text.empty()) text += ' ';
    for (int depth = 0; const char letter : step.op) {
      depth += letter == '(' ? 1 : 0;
      if (depth == 0 && letter != ' ') text += letter == ',' ? '+' : letter;
      depth -= letter == ')' ? 1 : 0;
    }
  };
  program(inputs, {}, {.profile = note});
  return text;
}

std::string check(const std::vector<Port>& ports, const Function& function, const std::vector<Tensors>& input_sets,
                  double relative_error) {
  static const Engine engine = Engine::cpu({.strict = true});
  const Graph graph = Graph::trace(ports, function);
  std::vector<std::vector<std::string>> choices{{}, {"all"}};
  for (const std::string_view pass : pass_names()) choices.push_back({std::string(pass)});
  for (const Tensors& inputs : input_sets) {
    const Tensors expected = function(inputs);
    for (const std::vector<std::string>& disabled : choices) {
      const Program program = graph.compile(engine, {disabled});
      const Tensors found = program(inputs);
      EXPECT_EQ(found.size(), expected.size());
      for (std::size_t i = 0; i < std::min(found.size(), expected.size()); ++i) {
        EXPECT_TRUE(near(found[i], expected[i], relative_error))
            << "output " << i << ", disabled " << testing::PrintToString(disabled) << '\n'
            << to_string(program);
        EXPECT_TRUE(found[i].has_layout(Layout::contiguous));
      }
    }
  }
  return steps_of(graph.compile(engine), input_sets[0]);
}

std::string check(const Dims& port, const std::function<Tensor(const Tensor&)>& function,
                  const std::vector<Dims>& shapes, double relative_error) {
  std::vector<Tensors> input_sets;
  input_sets.reserve(shapes.size());
  for (const Dims& shape : shapes) input_sets.push_back({random(shape)});
  return check({{.shape = port}}, [&](TensorList in) { return Tensors{function(in[0])}; }, input_sets, relative_error);
}

}  // namespace ranvier::test

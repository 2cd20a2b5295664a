#include "ops/optimizer_samples.hpp"

#include <string_view>

#include "ops/optimizer.hpp"

namespace ranvier::detail {
namespace {

bool is_sparse_step(const Op& op) { return op.schema().outputs.empty(); }

/// Moves each option from its default if `varies()` says so.
template <class Choose>
Op varied_optimizer(Op op, const Choose& varies) {
  for (const OptionSchema& option : op.schema().options) {
    if (!varies()) continue;
    if (option.type == OptionType::choice) {
      op.set(option.name, std::string(varies() ? "bf16" : "f16"));
      continue;
    }
    op.set(option.name, option.type == OptionType::boolean ? OptionValue(true) : OptionValue(0.3));
  }
  if (optimizer_of(op).nesterov) op.set("momentum", 0.9).set("dampening", 0.0);
  return op;
}

/// A sparse step has two shapes: its parameter's, and the number of its indices.
Sample step_sample(const Op& op, const std::vector<Dims>& shapes, DType integers = DType::i64, bool skips = false) {
  const Optimizer optimizer = optimizer_of(op);
  Sample sample{op, {}};
  for (const OperandSchema& operand : op.schema().inputs) {
    const std::string_view name = operand.name;
    if (name == "learning_rate") {
      sample.inputs.push_back({{}, DType::f32, 0.01, 0.5});
    } else if (name == "step") {
      const bool absent = operand.optional && optimizer.learning_rate_decay == 0;
      const bool each_its_own = shapes.size() > 1 && !is_sparse_step(op) && optimizer.maximize;
      const Dims shape = each_its_own ? Dims{std::ssize(shapes)} : Dims{};
      sample.inputs.push_back(absent ? absent_input
                                     : SampleInput{shape, shapes.size() == 3 ? DType::f32 : integers, 1, 9});
    } else if (name == "random_state") {
      // Where an f32 is rounded up or down by chance, its last bit can decide, so no bound would hold.
      if (is_sparse_step(op) || skips) sample.inputs.push_back(absent_input);
    } else if (name == "skip") {
      if (skips) sample.inputs.push_back({{}, DType::boolean, 1, 1});
    } else if (name == "rounded_parameter") {
      sample.inputs.push_back(integers == DType::i32 ? SampleInput{shapes[0], DType::bf16} : absent_input);
    } else if (name == "indices") {
      sample.inputs.push_back({shapes[1], integers, 0, static_cast<double>(shapes[0][0] - 1)});
    } else if (name == "rows") {
      sample.inputs.push_back({{shapes[1][0], shapes[0][1]}});
    } else {
      // Velocities are allowed without momentum too.
      const bool needed = name == "velocities" ? optimizer.momentum > 0 || optimizer.maximize
                                               : !operand.optional || optimizer.amsgrad || optimizer.centered;
      const bool squares = name.find("square") != std::string_view::npos;
      for (const Dims& shape : std::span(shapes).first(operand.list ? shapes.size() : 1)) {
        sample.inputs.push_back(needed ? SampleInput{shape, DType::f32, squares ? 0.3 : -0.5, squares ? 1 : 0.5}
                                       : absent_input);
      }
    }
  }
  return sample;
}

}  // namespace

std::vector<Sample> optimizer_samples(const Op& defaults) {
  const Op varied = varied_optimizer(defaults, [] { return true; });
  if (is_sparse_step(defaults)) {
    return {step_sample(defaults, {{5, 3}, Dims{0}}), step_sample(defaults, {{3, 21}, Dims{200}}),  // Long sums.
            step_sample(varied, {{600, 5}, Dims{100}}, DType::i32),  // Several passes of the sort.
            step_sample(varied, {{4, 1100}, Dims{6}})};              // Several blocks of columns.
  }
  return {step_sample(defaults, {Dims{}}), step_sample(defaults, {Dims{67}, {0, 3}, {3, 5}}),
          step_sample(varied, {{20, 1, 5, 5}, Dims{20}, {4, 19}}),
          step_sample(varied, {Dims{67}, {3, 5}}, DType::i64, true)};
}

Sample random_optimizer_sample(const Op& defaults, Random& random) {
  const Op op = varied_optimizer(defaults, [&] { return random.chance(); });
  const DType integers = random.pick({DType::i32, DType::i64});
  if (is_sparse_step(op)) {
    return step_sample(op, {{random.integer(1, 30), random.integer(1, 40)}, Dims{random.integer(1, 40)}}, integers);
  }
  std::vector<Dims> shapes(static_cast<std::size_t>(random.integer(1, 3)));
  for (Dims& shape : shapes) {
    for (Index axis = random.integer(0, 3); axis > 0; --axis) shape.push_back(random.integer(1, 9));
  }
  return step_sample(op, shapes, integers);
}

}  // namespace ranvier::detail

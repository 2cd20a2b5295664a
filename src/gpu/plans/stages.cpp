#include "gpu/plans/stages.hpp"

#include <algorithm>
#include <utility>

#include "base/element.hpp"
#include "base/format.hpp"
#include "gpu/plans/stream.hpp"
#include "gpu/plans/transpose.hpp"

namespace ranvier::detail::gpu {
namespace {

// A kernel's parameters, in numbers of 8 bytes.

/// A buffer, its offset, two for its type, and its strides.
constexpr Index numbers_per_tensor = 4 + max_rank;
/// Its formula, the type of its result, and its options.
constexpr Index numbers_per_stage = 7;
/// What OpenCL promises, less the output, the walk's shape and count, and the queue's status.
constexpr Index numbers_for_stages = 128 - numbers_per_tensor - max_rank - 2;

/// Below this, the launch of a transposing copy costs more than scattered reads.
constexpr Index least_transposed_input = 1 << 15;

/// A formula's expression for floats or for integers, as a case of a switch.
Index case_number(const Formula& formula, bool of_integers) {
  return 2 * (&formula - formulas().data()) + (of_integers ? 1 : 0);
}

/// The text of a function that applies one of these formulas. If there is one, its case is known when it is compiled.
std::string stage_function(std::size_t number, std::span<const Formula> choices) {
  std::string reals;
  std::string integers;
  const auto add_case = [](std::string& cases, Index label, std::string_view expression) {
    if (!expression.empty()) cases += formatted("      case {}: result = {}; break;\n", label, expression);
  };
  for (const Formula& formula : choices) {
    add_case(reals, case_number(formula, false), formula.real);
    add_case(integers, case_number(formula, true), formula.integer);
  }
  return formatted(R"(
FUNCTION Element stage_{}(Element first, Element second, Element third, long which, long type,
                         float p, float q, float r, float s, long n) {{
  if (which % 2 == 0) {{
    const float a = real_of(first), b = second.type == NONE ? p : real_of(second), c = real_of(third);
    float result = 0.0f;
    switch (which) {{
{}    }}
    return from_real((int)type, result);
  }} else {{
    const long a = integer_of(first), b = integer_of(second), c = integer_of(third);
    long result = 0;
    switch (which) {{
{}    }}
    return from_integer((int)type, result);
  }}
}}
)",
                   number, reals, integers);
}

DType result_type(const Stage& stage, DType output) {
  return is_floating(output) && !stage.rounds ? DType::f32 : output;
}

/// Writes a kernel and its arguments side by side. Its operands have been aligned for the walk.
class ChainWriter {
 public:
  /// With `serves_all`, the text is the same for every chain of one stage.
  ChainWriter(const Streaming& streaming, const Operand& output, bool serves_all)
      : streaming_(streaming),
        serves_all_(serves_all),
        arguments_{streaming.out(output), output.shape(), output.count()} {}

  void add(const Stage& stage, DType result) {
    const std::size_t number = stages_++;
    const auto is_float = [](const Operand& input) { return is_floating(input.dtype()); };
    const bool of_integers =
        !stage.formula->integer.empty() && !is_floating(carried_) && std::ranges::none_of(stage.inputs, is_float);
    static const std::string* const every_formula = new std::string(stage_function(0, formulas()));
    functions_ += serves_all_ ? *every_formula : stage_function(number, {stage.formula, 1});

    steps_ += formatted("      value = stage_{}(", number);
    steps_ += number == 0 ? add_input(stage.inputs[0]) : "value";
    for (const Operand& input : std::span(stage.inputs).subspan(1)) steps_.append(", ") += add_input(input);
    const Index which = case_number(*stage.formula, of_integers);
    add_number("long", serves_all_ ? Argument(which) : fixed(which));
    add_number("long", streaming_.mode(static_cast<Index>(result)));
    for (const double real : {stage.numbers.p, stage.numbers.q, stage.numbers.r, stage.numbers.s}) {
      add_number("float", real);
    }
    add_number("long", stage.numbers.n);
    steps_ += ");\n";
    carried_ = result;
  }

  void launch(Recipe& recipe, Index runs) const {
    const std::string text = formatted(R"({}
FUNCTION void chain(Tensor y, Sizes shape, long count{}) {{
  FOR_EACH(item, (count + RUN - 1) / RUN) {{
    const Cursor cursor = cursor_at(item, shape, count);
{}    Run results = zero_run();
    FOR_RUN(k) {{
      Element value;
{}      put_in(&results, k, value);
    }}
    store_run(y, cursor, results);
  }}
}}
)",
                                       functions_, parameters_, loads_, steps_);
    recipe.launch(streaming_.kernel("formulas.cl", "chain", text), Grid::covering(runs), arguments_);
  }

 private:
  /// Returns the parameter's name.
  std::string add_parameter(std::string_view type, const Argument& argument) {
    std::string name = formatted("given_{}", arguments_.size());
    parameters_ += formatted(", {} {}", type, name);
    arguments_.push_back(argument);
    return name;
  }

  void add_number(std::string_view type, const Argument& argument) {
    steps_.append(", ") += add_parameter(type, argument);
  }

  /// Returns the expression for its element.
  std::string add_input(const Operand& input) {
    if (!input.defined() && !serves_all_) return "make_element(NONE, 0)";
    const std::string name = add_parameter("Tensor", streaming_.in(input));
    loads_ += formatted("    const Run {0}_run = load_run({0}, cursor);\n", name);
    return formatted("element_in({0}_run, {0}.type, k)", name);
  }

  Streaming streaming_;
  bool serves_all_;
  std::vector<Argument> arguments_;
  std::size_t stages_ = 0;
  DType carried_ = DType::none;
  std::string functions_;
  std::string parameters_;
  std::string loads_;
  std::string steps_;
};

/// The input, or a copy of it in the output's layout, if reading it in the output's order would waste most of each
/// line.
Operand read_in_order(Recipe& recipe, const Operand& input, const Operand& output) {
  const Operand whole = input.broadcast_to(output.shape());
  if (whole.count() < least_transposed_input || !is_transposition(whole, output)) return whole;
  const Operand copy = recipe.temporary_like(output, input.dtype());
  add_transposition(recipe, whole, copy);
  return copy;
}

/// `final_type` is that of the whole chain's output.
void launch_stages(Recipe& recipe, std::vector<Stage> stages, Operand output, DType final_type) {
  std::vector<Operand*> operands{&output};
  Index widest = bytes_of(output.dtype());
  for (Stage& stage : stages) {
    for (Operand& input : stage.inputs) {
      if (!input.defined()) continue;
      input = read_in_order(recipe, input, output);
      operands.push_back(&input);
      widest = std::max(widest, bytes_of(input.dtype()));
    }
  }
  const Streaming streaming(recipe, widest);
  streaming.align(operands);
  ChainWriter writer(streaming, output, recipe.target().facts.is_cpu && stages.size() == 1);
  for (const Stage& stage : stages) {
    writer.add(stage, &stage == &stages.back() ? output.dtype() : result_type(stage, final_type));
  }
  writer.launch(recipe, streaming.runs(output));
}

}  // namespace

void add_stages(Recipe& recipe, std::span<const Stage> stages, const Operand& output) {
  if (output.count() == 0) return;
  std::vector<Stage> part;
  Index numbers = 0;
  // Only the last launch writes the output, which an input of a late stage may be.
  Operand so_far;
  for (Stage stage : stages) {
    Index needed = numbers_per_stage + numbers_per_tensor * std::ranges::count_if(stage.inputs, &Operand::defined);
    if (numbers + needed > numbers_for_stages) {
      if (!so_far.defined()) so_far = recipe.temporary_like(output, result_type(part.back(), output.dtype()));
      launch_stages(recipe, std::exchange(part, {}), so_far, output.dtype());
      stage.inputs[0] = so_far;
      needed += numbers_per_tensor;
      numbers = 0;
    }
    numbers += needed;
    part.push_back(stage);
  }
  launch_stages(recipe, std::move(part), output, output.dtype());
}

}  // namespace ranvier::detail::gpu

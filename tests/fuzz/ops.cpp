// The harness for shape rules and planners. Its bytes pick one of an op's valid samples, and then edit it.
#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "check/instance.hpp"
#include "core/bound_op.hpp"
#include "fuzz/harness.hpp"

namespace ranvier::fuzz {
namespace {

using check::Case;
using detail::Index;

/// The input, a byte at a time. Past its end it gives zeros.
class Choices {
 public:
  explicit Choices(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  std::uint8_t byte() {
    if (rest_.empty()) return 0;
    return static_cast<std::uint8_t>(std::exchange(rest_, rest_.substr(1))[0]);
  }
  Index integer() {
    const std::uint8_t kind = byte();
    return edgy_integer(kind, byte());
  }
  double real() { return edgy_real(byte()); }
  template <class Items>
  auto& one_of(Items& items) {
    return items.begin()[byte() % items.size()];
  }
  const detail::OpRecord& record() {
    const std::size_t low = byte();
    return detail::op_records()[(low + 256 * byte()) % detail::op_records().size()];
  }
  DType dtype() { return static_cast<DType>(byte() % (static_cast<int>(DType::boolean) + 1)); }
  Dims dims(int count) {
    Dims values;
    while (values.size() < count) values.push_back(integer());
    return values;
  }

 private:
  std::string_view rest_;
};

/// A list mostly keeps its length, and has one item changed.
template <class Number>
std::vector<Number> edited_list(const OptionValue& old, Number item, Choices& choices) {
  const auto* list = std::get_if<std::vector<Number>>(&old);
  if (!list || list->empty() || choices.byte() % 4 == 0) return std::vector<Number>(choices.byte() % 10, item);
  std::vector<Number> changed = *list;
  choices.one_of(changed) = item;
  return changed;
}

void edit_option(Op& op, Choices& choices) {
  if (op.schema().options.empty()) return;
  const OptionSchema& option = choices.one_of(op.schema().options);
  const OptionValue old = op.get(option.name);
  OptionValue value;
  switch (option.type) {
    case OptionType::boolean: value = choices.byte() % 2 == 1; break;
    case OptionType::integer: value = choices.integer(); break;
    case OptionType::real: value = choices.real(); break;
    case OptionType::choice: value = std::string(choices.one_of(option.choices)); break;
    case OptionType::integers: value = edited_list(old, choices.integer(), choices); break;
    case OptionType::reals: value = edited_list(old, choices.real(), choices); break;
  }
  op.set(option.name, option.optional && choices.byte() == 255 ? OptionValue() : value);
}

/// In every input, so that those which agreed still do.
void replace_size(Case& problem, Index from, Index to) {
  for (check::Operand& input : problem.inputs) std::ranges::replace(input.spec.shape, from, to);
}

void replace_dtype(Case& problem, DType from, DType to) {
  for (check::Operand& input : problem.inputs) input.spec.dtype = input.spec.dtype == from ? to : input.spec.dtype;
}

void edit_axis(Case& problem, TensorSpec& spec, Choices& choices) {
  if (spec.shape.empty()) return;
  const int axis = choices.byte() % spec.rank();
  switch (choices.byte() % 4) {
    case 0: spec.shape[axis] = choices.integer(); break;
    case 1:
      if (spec.strides.size() != spec.rank()) spec.strides = detail::checked_spec({spec.dtype, spec.shape}).strides;
      spec.strides[axis] = choices.integer();
      break;
    default: replace_size(problem, spec.shape[axis], choices.integer());
  }
}

void edit_input(Case& problem, Choices& choices) {
  if (problem.inputs.empty()) return;
  check::Operand& input = choices.one_of(problem.inputs);
  TensorSpec& spec = input.spec;
  switch (choices.byte() % 16) {
    case 0: spec.dtype = choices.dtype(); break;
    case 1: replace_dtype(problem, spec.dtype, choices.dtype()); break;
    case 2: spec.shape = choices.dims(choices.byte() % (max_rank + 1)); break;
    case 3: spec.strides = choices.dims(choices.byte() % (max_rank + 1)); break;
    case 4: spec.strides = Dims::filled(spec.rank(), 0); break;
    case 5: spec.strides = strides_for(spec.shape, Layout::channels_last); break;
    case 6: spec.shape.push_back(choices.integer()); break;
    case 7: input = choices.one_of(problem.inputs); break;
    case 8: input.constant = &input != problem.inputs.data(); break;
    case 9:
      input.low = static_cast<double>(choices.integer());
      input.high = input.low + choices.byte();
      input.sorted = false;
      break;
    default: edit_axis(problem, spec, choices);
  }
}

void add_epilogue(Case& problem, Choices& choices) {
  const Op step(choices.record().schema.name);
  const bool has_operand = detail::takes_operand(step);
  problem.epilogue.push_back({step, {has_operand ? TensorSpec{DType::f32, choices.dims(1)} : TensorSpec()}});
}

Case case_from(Choices choices) {
  const detail::OpRecord& record = choices.record();
  detail::Random random(choices.byte());
  Case problem = check::case_of(record.random_sample(random));
  constexpr int most_edits = 12;
  for (int edits = 0; edits < most_edits && !choices.empty(); ++edits) {
    const int kind = choices.byte() % 16;
    if (kind < 4) edit_option(problem.op, choices);
    if (kind >= 4 && kind < 12) edit_input(problem, choices);
    if (kind == 12) problem.inputs.resize(choices.byte() % 16);
    if (kind == 13) add_epilogue(problem, choices);
    if (kind == 14) problem.accumulate = true;
    if (kind == 15) problem.output_strides = {choices.dims(choices.byte() % (max_rank + 1))};
  }
  return problem;
}

bool is_small(const TensorSpec& spec) {
  constexpr Index most_elements = 1 << 12;
  if (!spec.defined()) return true;
  const TensorSpec checked = detail::checked_spec(spec);
  return detail::element_count(checked.shape) <= most_elements && detail::offset_range(checked).size() <= most_elements;
}

}  // namespace

void call_op(std::string_view input) {
  const Case problem = case_from(Choices(input));
  static const bool verbose = std::getenv("RANVIER_VERBOSE") != nullptr;
  if (verbose) is_taken([&] { std::cerr << check::to_string(problem) << '\n'; });

  std::vector<TensorSpec> inputs;
  for (const check::Operand& operand : problem.inputs) inputs.push_back(operand.spec);
  for (const check::EpilogueOp& step : problem.epilogue) {
    if (step.operand.spec.defined()) inputs.push_back(step.operand.spec);
  }
  const Primitive primitive = check::make_primitive(problem, {}, Engine());
  std::vector<TensorSpec> outputs = primitive.output_specs(inputs);
  if (!outputs.empty() && !problem.output_strides.empty()) outputs[0].strides = problem.output_strides[0];
  const Explanation explanation = primitive.explain(inputs, outputs);
  to_string(explanation);
  if (static_cast<Index>(explanation.scratch_bytes) < 0) std::abort();

  constexpr std::size_t most_scratch_bytes = 4 << 20;
  constexpr std::size_t most_outputs = 256;
  if (!std::ranges::all_of(inputs, is_small) || !std::ranges::all_of(outputs, is_small)) return;
  if (explanation.scratch_bytes > most_scratch_bytes || outputs.size() > most_outputs) return;
  check::Instance(problem, check::Data(problem), Engine(), check::Placement::before_guard).run();
}

}  // namespace ranvier::fuzz

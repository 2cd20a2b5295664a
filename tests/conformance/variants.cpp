#include "conformance/variants.hpp"

#include <algorithm>
#include <optional>
#include <ranvier/error.hpp>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <utility>

#include "base/element.hpp"
#include "core/access.hpp"

namespace ranvier::conformance {

using namespace detail;
using check::Case;
using check::Operand;

namespace {

/// From tame to wild.
enum class Strides { channels_last, either_named_layout, gaps, reversed, permuted, anything };

/// The axes from outermost to innermost. For a matrix, the counterpart of channels-last is its transpose.
Dims axis_order(int rank, Strides kind, Random& random) {
  Dims order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  if (kind == Strides::permuted || kind == Strides::anything) {
    for (int i = rank - 1; i > 0; --i) std::swap(order[i], order[static_cast<int>(random.integer(0, i))]);
  } else if (rank >= 2 && (kind == Strides::channels_last || random.chance())) {
    std::int64_t* channels = order.begin() + (rank == 2 ? 0 : 1);
    std::rotate(channels, channels + 1, order.end());
  }
  return order;
}

Dims random_strides(const Dims& shape, Strides kind, Random& random) {
  const bool wild = kind == Strides::anything;
  const Dims order = axis_order(shape.size(), kind, random);
  Dims strides = shape;
  Index stride = wild && random.chance(0.3) ? 2 : 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    strides[axis] = (kind == Strides::reversed || wild) && random.chance() ? -stride : stride;
    if (shape[axis] == 1) {
      if (kind != Strides::channels_last) strides[axis] = random.integer(0, 20);  // It means nothing.
      continue;
    }
    stride *= std::max<Index>(shape[axis], 1);
    if ((kind == Strides::gaps || wild) && random.chance(0.6)) stride += random.integer(1, 5);
  }
  return strides;
}

bool is_mutated(const Case& problem, std::size_t position) {
  return record_of(problem.op).input_at(position, check::input_specs(problem).size()).mutated;
}

/// The same case with new strides throughout, apart from those of 0, on which the data depends.
Case laid_out(Case problem, Strides kind, Random& random) {
  const bool choose_outputs = kind != Strides::channels_last;
  const std::vector<TensorSpec> outputs = check::output_specs(problem);
  std::vector<Dims> output_strides;
  for (const TensorSpec& output : outputs) output_strides.push_back(random_strides(output.shape, kind, random));

  const auto lay_out = [&](Operand& operand) {
    TensorSpec& spec = operand.spec;
    Dims strides = operand.is_output ? output_strides[0] : random_strides(spec.shape, kind, random);
    for (int axis = 0; axis < spec.strides.size(); ++axis) {
      if (spec.strides[axis] == 0 && spec.shape[axis] > 1) strides[axis] = 0;
    }
    spec.strides = strides;
  };
  for (Operand& input : problem.inputs) lay_out(input);
  for (check::EpilogueOp& step : problem.epilogue) lay_out(step.operand);
  if (choose_outputs) problem.output_strides = output_strides;
  return problem;
}

Case with_constants(Case problem, double probability, Random& random) {
  const std::size_t count = check::input_specs(problem).size();
  for (std::size_t i = 1; i < problem.inputs.size(); ++i) {
    Operand& input = problem.inputs[i];
    const OpRecord& record = record_of(problem.op);
    const OperandSchema& schema = record.input_at(i, count);
    const bool has_place = record.list_count() == 0 ||
                           &schema < &*std::ranges::find(record.schema.inputs, true, &OperandSchema::list) ||
                           (record.list_count() == 1 && record.schema.inputs.size() > 1);
    const bool possible = input.spec.defined() && !input.is_output && !schema.mutated && has_place;
    input.constant = possible && random.chance(probability);
  }
  return problem;
}

/// In the fastest layout, and in one other.
Family two_layouts(const Case& problem, Random& random) {
  const Strides other = random.pick({Strides::either_named_layout, Strides::gaps, Strides::anything});
  return {with_constants(laid_out(problem, Strides::channels_last, random), 0.5, random),
          with_constants(laid_out(problem, other, random), 0.5, random)};
}

Family every_layout(const Case& problem, Random& random) {
  const Case channels_last = laid_out(problem, Strides::channels_last, random);
  Family family{problem, channels_last};
  const Case bound = with_constants(random.chance() ? problem : channels_last, 1, random);
  if (std::ranges::any_of(bound.inputs, &Operand::constant)) family.push_back(bound);
  for (const Strides kind :
       {Strides::either_named_layout, Strides::gaps, Strides::reversed, Strides::permuted, Strides::anything}) {
    family.push_back(with_constants(laid_out(problem, kind, random), 0.3, random));
  }
  return family;
}

Case with_zero_strides(Case problem, Random& random) {
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    TensorSpec& spec = problem.inputs[i].spec;
    if (spec.rank() == 0 || is_mutated(problem, i) || random.chance(0.3)) continue;
    spec.strides = strides_for(spec.shape);
    spec.strides[static_cast<int>(random.integer(0, spec.rank() - 1))] = 0;
  }
  return problem;
}

/// The whole shape, one value per channel or per column, a single value, or any other shape that broadcasts.
Dims broadcastable_to(const Dims& shape, Random& random) {
  const Index kind = random.integer(0, 4);
  if (kind == 0) return shape;
  if (kind == 1) return {};
  if (kind == 2 && !shape.empty()) return shape.back();
  Dims smaller = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (kind == 3 ? axis != 1 : random.chance()) smaller[axis] = 1;
  }
  return smaller;
}

check::EpilogueOp random_epilogue_op(const TensorSpec& output, Random& random) {
  if (random.chance(0.3)) return {Relu{}};
  if (random.chance(0.2)) return {random.pick<Op>({Clip{-0.5, 1}, Clip{.max = 0.25}, HardSwish{}, HardSwish{1, 0.25}})};
  if (random.chance(0.25)) return {Scale{random.real(-2, 2), random.real(-1, 1), random.chance()}};
  const Op op = random.pick<Op>({Add{}, Add{}, Multiply{}, ReluBackward{}});
  const bool is_output = random.chance(0.25);
  const Dims shape = is_output ? output.shape : broadcastable_to(output.shape, random);
  return {op, {.spec = {output.dtype, shape}, .is_output = is_output}};
}

Case fused(Case problem, const TensorSpec& output, Random& random) {
  problem.accumulate = random.chance(0.4);
  for (Index count = random.integer(problem.accumulate ? 0 : 1, 3); count > 0; --count) {
    problem.epilogue.push_back(random_epilogue_op(output, random));
  }
  return problem;
}

bool is_valid(const Case& problem) {
  try {
    check::output_specs(problem);
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// The case with this type for every f32 input that the op lets have it. A statistic or a learning rate stays f32.
std::optional<Case> narrowed(const Case& problem, DType dtype) {
  std::vector<std::size_t> floats;
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    if (problem.inputs[i].spec.dtype == DType::f32) floats.push_back(i);
  }
  constexpr std::size_t most_kept = 4;
  for (std::size_t count = 0; count < floats.size() && count <= most_kept; ++count) {
    std::vector<char> kept(floats.size());
    std::fill_n(kept.rbegin(), count, 1);
    do {
      Case trial = problem;
      for (std::size_t i = 0; i < floats.size(); ++i) trial.inputs[floats[i]].spec.dtype = kept[i] ? DType::f32 : dtype;
      if (is_valid(trial)) return trial;
    } while (std::ranges::next_permutation(kept).found);
  }
  return {};
}

/// The case with other types of float wherever a few tries find that the op takes them.
Case mixed(Case problem, Random& random) {
  const auto any_float = [&] { return random.pick({DType::f32, DType::f32, DType::bf16, DType::f16}); };
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    Case trial = problem;
    DType& dtype = trial.inputs[i].spec.dtype;
    if (!is_floating(dtype) || dtype == DType::f64) continue;
    dtype = any_float();
    if (is_valid(trial)) problem = trial;
  }
  return problem;
}

/// Adds the families in which the output is an input, or has an epilogue.
void add_fusions(const Case& problem, std::vector<Family>& families, Random& random) {
  const Traits& traits = record_of(problem.op).traits;
  const std::vector<TensorSpec> outputs = check::output_specs(problem);
  if (outputs.empty()) return;
  for (std::size_t i = 0; i < problem.inputs.size() && i < 32; ++i) {
    const TensorSpec& input = problem.inputs[i].spec;
    if ((traits.in_place_inputs >> i & 1) == 0) continue;
    if (input.dtype != outputs[0].dtype || input.shape != outputs[0].shape) continue;
    Case in_place = problem;
    in_place.inputs[i].is_output = true;
    families.push_back(two_layouts(in_place, random));
    if (input.dtype == DType::f32 && random.chance(0.3)) {
      families.push_back(two_layouts(fused(in_place, outputs[0], random), random));
    }
  }
  const bool fuses = traits.fusion == Fusion::takes_epilogue;
  if (std::ranges::all_of(outputs, [](const TensorSpec& output) { return output.dtype == DType::f32; })) {
    const int fusions = fuses ? 2 : static_cast<int>(random.chance(0.3));
    for (int i = 0; i < fusions; ++i) families.push_back(two_layouts(fused(problem, outputs[0], random), random));
  } else if (fuses && is_floating(outputs[0].dtype)) {
    // Only an epilogue that is fused leaves a narrow result rounded once.
    families.push_back(two_layouts(fused(problem, outputs[0], random), random));
  }
}

}  // namespace

std::vector<Family> families_of(const Sample& sample, Random& random) {
  Case problem = check::case_of(sample);
  problem.seed = static_cast<std::uint64_t>(random.integer(1, 9999));
  std::vector<Family> families{every_layout(problem, random), two_layouts(with_zero_strides(problem, random), random)};
  add_fusions(problem, families, random);

  if (const std::optional<Case> narrow = narrowed(problem, random.pick({DType::bf16, DType::f16}))) {
    const Case typed = random.chance(0.35) ? mixed(*narrow, random) : *narrow;
    families.push_back(two_layouts(random.chance(0.15) ? with_zero_strides(typed, random) : typed, random));
    if (random.chance()) add_fusions(typed, families, random);
  }
  return families;
}

}  // namespace ranvier::conformance

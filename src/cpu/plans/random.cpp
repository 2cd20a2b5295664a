// The random ops. An element's word follows from its place in contiguous order, so words are generated in that order.
// Long rows that lie along memory use them at once. Otherwise a tile of them is one more strided operand.
#include "cpu/kernels/random.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "cpu/kernels/arrays.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/random_tiles.hpp"
#include "cpu/plans/store_mode.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A shorter row does not pay for the tiles that its two ends may need.
constexpr Index least_run_columns = 512;

class RandomPlan final : public Plan {
 public:
  RandomPlan(const Problem& problem, const Machine& machine, const RandomKernel& kernel,
             const RandomTransform& transform, std::span<const TensorSpec* const> operands)
      : machine_(machine),
        kernel_(kernel),
        transform_(transform),
        state_stride_(problem.inputs.back().strides[0]),
        blocking_(operands),
        dtype_(problem.outputs[0].dtype),
        mode_(store_mode_for(problem.outputs[0], machine)) {}

  void run(const Arguments& arguments) const override {
    const RandomState state = random_state_at(arguments.inputs.back(), state_stride_);
    machine_.pool.parallel_for(blocking_.tasks(), [&](Index task, int /*worker*/) {
      blocking_.for_each_block(task, [&](const Blocking::Block& block) { run_block(arguments, state, block); });
      if (mode_ == StoreMode::streamed) array_kernels(machine_.isa).finish_streaming();
    });
  }
  std::string kernel() const override { return "philox"; }

 private:
  bool reads() const { return kernel_.from_words.operands > 2; }

  /// The operands are the output and the input, for which the output stands in if there is none.
  void run_block(const Arguments& arguments, RandomState state, const Blocking::Block& block) const {
    const AnyMatrix output = blocking_.locate(block, 1, AnyFloats(arguments.outputs[0], dtype_));
    const AnyMatrix input = reads() ? blocking_.locate(block, 2, AnyFloats(arguments.inputs[0], dtype_)) : output;
    const AnyRows all{{output, input}, block.rows, block.columns};
    RandomBits words{state, 0, DType::f32, block.offsets[0], blocking_.locate({}, 0, output.data).row_stride};
    if (output.column_stride != 1 || input.column_stride != 1 || all.columns < least_run_columns) {
      return run_random_rows(kernel_.from_words, &transform_, all, words, machine_.isa);
    }
    for (Index r = 0; r < all.rows; ++r, words.place += words.row_stride)
      run_row(all.part({r, r + 1}, {0, all.columns}), words);
  }

  /// A run starts with a block of words, and can be streamed only if a cache line does too.
  void run_row(const AnyRows& row, const RandomBits& words) const {
    const auto run_tiles = [&](Range along) {
      RandomBits own = words;
      own.place += along.begin;
      run_random_rows(kernel_.from_words, &transform_, row.part({0, 1}, along), own, machine_.isa);
    };
    if (words.place / 4 >> 32 != (words.place + row.columns) / 4 >> 32) return run_tiles({0, row.columns});
    const AnyFloats output = row.operands[0].data;
    const AnyFloats input = row.operands[1].data;
    const Index to_line = elements_to_line(output);
    StoreMode mode = reads() && input == output ? StoreMode::plain : mode_;
    if (mode == StoreMode::streamed && (words.place + to_line) % 4 != 0) mode = StoreMode::prefetched;
    const Index begin = mode == StoreMode::streamed ? to_line : -words.place & 3;
    const Index end = row.columns - (row.columns - begin) % random_run_multiple;
    if (begin > 0) run_tiles({0, begin});
    kernel_.run({words.state, static_cast<std::uint64_t>((words.place + begin) / 4), end - begin, input + begin,
                 output + begin, mode},
                transform_);
    if (end < row.columns) run_tiles({end, row.columns});
  }

  const Machine& machine_;
  const RandomKernel& kernel_;
  RandomTransform transform_;
  Index state_stride_;
  Blocking blocking_;
  DType dtype_;
  StoreMode mode_;
};

Planned plan_random(const Problem& problem, const Machine& machine, const RandomKernel& kernel,
                    const RandomTransform& transform) {
  const TensorSpec& output = problem.outputs[0];
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const TensorSpec places = spec_in(Layout::contiguous, DType::f32, output.shape);
  const std::array operands{&places, &output, problem.inputs.data()};
  return std::make_unique<RandomPlan>(problem, machine, kernel, transform,
                                      std::span(operands).first(static_cast<std::size_t>(kernel.from_words.operands)));
}

class AdvancePlan final : public Plan {
 public:
  explicit AdvancePlan(const Problem& problem)
      : state_stride_(problem.inputs[0].strides[0]), output_stride_(problem.outputs[0].strides[0]) {}

  void run(const Arguments& arguments) const override {
    auto* const state = arguments.input<std::uint64_t>(0);
    auto* const output = arguments.output<std::uint64_t>();
    output[0] = state[0];
    output[output_stride_] = state[state_stride_]++;
  }
  std::string kernel() const override { return "counter"; }

 private:
  Index state_stride_;
  Index output_stride_;
};

}  // namespace

Planned plan_advance_random_state(const Problem& problem, const Machine& /*machine*/) {
  return std::make_unique<AdvancePlan>(problem);
}

Planned plan_dropout(const Problem& problem, const Machine& machine) {
  const Dropout& options =
      is<Dropout>(problem.op) ? problem.options<Dropout>() : problem.options<DropoutBackward>().forward;
  return plan_random(problem, machine, random_kernels(machine.isa).dropout,
                     {.factor = static_cast<float>(dropout_factor(options)),
                      .threshold = static_cast<std::int32_t>(std::ceil(options.probability * (1 << fraction_bits)))});
}

Planned plan_normal(const Problem& problem, const Machine& machine) {
  const auto& options = problem.options<Normal>();
  return plan_random(problem, machine, random_kernels(machine.isa).normal,
                     {.offset = static_cast<float>(options.mean), .factor = static_cast<float>(options.deviation)});
}

Planned plan_uniform(const Problem& problem, const Machine& machine) {
  const auto& options = problem.options<Uniform>();
  const auto low = static_cast<float>(options.low);
  return plan_random(problem, machine, random_kernels(machine.isa).uniform,
                     {.offset = low,
                      .factor = static_cast<float>(options.high - options.low),
                      .top = static_cast<float>(greatest_uniform_value(options))});
}

}  // namespace ranvier::detail::cpu

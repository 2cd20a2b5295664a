// The random ops. An element's word follows from its place in contiguous order, so words are generated in that order,
// a tile at a time, and meet the tensors as one more strided operand.
#include "cpu/kernels/random.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "cpu/plans/blocking.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/run_rows.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Words that follow each other: with the floats that are fetched meanwhile, they stay in L1.
constexpr Index run_words = 2048;
/// Rows that do not follow each other are generated one by one. A tile of them can be transposed in whole vectors.
constexpr Index word_tile_rows = 16;
constexpr Index word_tile_columns = 256;
constexpr Index word_tile_pitch = word_tile_columns + line_floats;

class RandomPlan final : public Plan {
 public:
  RandomPlan(const Problem& problem, const Machine& machine, const RowKernel& kernel, const RandomTransform& transform,
             std::span<const TensorSpec* const> operands)
      : machine_(machine),
        kernel_(kernel),
        transform_(transform),
        state_stride_(problem.inputs.back().strides[0]),
        blocking_(operands) {}

  void run(const Arguments& arguments) const override {
    const auto* const given = static_cast<const std::uint64_t*>(arguments.inputs.back());
    const RandomState state{given[0], given[state_stride_]};
    machine_.pool.parallel_for(blocking_.tasks(), [&](Index task, int /*worker*/) {
      blocking_.for_each_block(task, [&](const Blocking::Block& block) { run_block(arguments, state, block); });
    });
  }
  std::string kernel() const override { return "philox"; }

 private:
  void run_block(const Arguments& arguments, RandomState state, const Blocking::Block& block) const {
    alignas(cache_line_bytes) float tile[line_floats + word_tile_rows * word_tile_pitch + generated_slack];
    float* const words = tile + line_floats;
    const Index place_stride = blocking_.locate({}, 0, words).row_stride;
    const Strided<float> output = blocking_.locate(block, 1, arguments.output());
    const Strided<float> input = kernel_.operands > 2 ? blocking_.locate(block, 2, arguments.input(0)) : output;
    const bool along_memory = output.column_stride == 1 || block.rows == 1;
    const bool joined = place_stride == block.columns && block.columns <= word_tile_columns;
    const Index width = std::min(block.columns, along_memory ? run_words : word_tile_columns);
    const Index height = joined ? std::max(run_words / width / word_tile_rows, Index{1}) * word_tile_rows
                         : width > word_tile_columns ? 1
                                                     : word_tile_rows;

    for (Index r = 0; r < block.rows; r += height) {
      for (Index c = 0; c < block.columns; c += width) {
        const auto at = [&](Strided<float> operand, Index row) {
          operand.data += row * operand.row_stride + c * operand.column_stride;
          return operand;
        };
        const auto generate = [&](Index row, Index count, float* to) {
          const Index place = block.offsets[0] + row * place_stride + c;
          const auto ahead = [&](Strided<float> operand) {
            return operand.column_stride == 1 ? at(operand, row).data : to;
          };
          // The words before this place in its block land in the gap before `to`.
          random_kernels(machine_.isa)
              .generate(state, static_cast<std::uint64_t>(place / 4), count + place % 4, to - place % 4, ahead(input),
                        ahead(output));
        };
        Rows rows{{at(output, r), Strided<float>{words, joined ? width : word_tile_pitch, 1}, at(input, r)},
                  std::min(height, block.rows - r),
                  std::min(width, block.columns - c)};
        for (Index i = 0; i < (joined ? 1 : rows.rows); ++i) {
          generate(r + i, joined ? rows.rows * width : rows.columns, words + i * word_tile_pitch);
        }
        if (!along_memory && output.row_stride == 1) {
          // Then the words are transposed, instead of the input and the output.
          for (Strided<float>& operand : rows.operands) std::swap(operand.row_stride, operand.column_stride);
          std::swap(rows.rows, rows.columns);
        }
        run_rows(kernel_, &transform_, rows, transpose_kernels(machine_.isa));
      }
    }
  }

  const Machine& machine_;
  const RowKernel& kernel_;
  RandomTransform transform_;
  Index state_stride_;
  Blocking blocking_;
};

Planned plan_random(const Problem& problem, const Machine& machine, const RowKernel& kernel,
                    const RandomTransform& transform) {
  const TensorSpec& output = problem.outputs[0];
  if (output.dtype != DType::f32) return "it is for f32";
  const TensorSpec places = spec_in(Layout::contiguous, DType::f32, output.shape);
  const std::array operands{&places, &output, problem.inputs.data()};
  return std::make_unique<RandomPlan>(problem, machine, kernel, transform,
                                      std::span(operands).first(static_cast<std::size_t>(kernel.operands)));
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
                      .top = std::nextafter(static_cast<float>(options.high), low)});
}

}  // namespace ranvier::detail::cpu

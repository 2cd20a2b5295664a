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
#include <utility>

#include "cpu/kernels/arrays.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/run_rows.hpp"
#include "cpu/plans/store_mode.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Words that follow each other: with the floats that are fetched meanwhile, they stay in L1.
constexpr Index run_words = 2048;
/// Rows that do not follow each other are generated one by one. A tile of them can be transposed in whole vectors.
constexpr Index word_tile_rows = 16;
constexpr Index word_tile_columns = 256;
constexpr Index word_tile_pitch = word_tile_columns + line_floats;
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
        mode_(store_mode_for(2 * blocking_.elements(), machine)) {}

  void run(const Arguments& arguments) const override {
    const auto* const given = static_cast<const std::uint64_t*>(arguments.inputs.back());
    const RandomState state{given[0], given[state_stride_]};
    machine_.pool.parallel_for(blocking_.tasks(), [&](Index task, int /*worker*/) {
      blocking_.for_each_block(task, [&](const Blocking::Block& block) { run_block(arguments, state, block); });
      if (mode_ == StoreMode::streamed) array_kernels(machine_.isa).finish_streaming();
    });
  }
  std::string kernel() const override { return "philox"; }

 private:
  /// A rectangle of elements. Without an input, the output stands in for it.
  struct Elements {
    Index place;
    Index place_stride;
    Strided<float> output;
    Strided<float> input;
    Index rows;
    Index columns;

    Elements part_of_row(Index row, Range along) const {
      const auto moved = [&](Strided<float> operand) {
        operand.data += row * operand.row_stride + along.begin * operand.column_stride;
        return operand;
      };
      return {place + row * place_stride + along.begin, place_stride, moved(output), moved(input), 1, along.size()};
    }
  };

  bool reads() const { return kernel_.from_words.operands > 2; }

  void run_block(const Arguments& arguments, RandomState state, const Blocking::Block& block) const {
    const Strided<float> output = blocking_.locate(block, 1, arguments.output());
    const Strided<float> input = reads() ? blocking_.locate(block, 2, arguments.input(0)) : output;
    const Index place_stride = blocking_.locate({}, 0, output.data).row_stride;
    const Elements all{block.offsets[0], place_stride, output, input, block.rows, block.columns};
    if (output.column_stride != 1 || input.column_stride != 1 || all.columns < least_run_columns) {
      return run_tiles(state, all);
    }
    for (Index r = 0; r < all.rows; ++r) run_row(state, all.part_of_row(r, {0, all.columns}));
  }

  /// A run starts with a block of words, and can be streamed only if a cache line does too.
  void run_row(RandomState state, const Elements& row) const {
    if (row.place / 4 >> 32 != (row.place + row.columns) / 4 >> 32) return run_tiles(state, row);
    const auto to_line =
        static_cast<Index>(-reinterpret_cast<std::uintptr_t>(row.output.data) % cache_line_bytes / sizeof(float));
    StoreMode mode = reads() && row.input.data == row.output.data ? StoreMode::plain : mode_;
    if (mode == StoreMode::streamed && (row.place + to_line) % 4 != 0) mode = StoreMode::prefetched;
    const Index begin = mode == StoreMode::streamed ? to_line : -row.place & 3;
    const Index end = row.columns - (row.columns - begin) % random_run_multiple;
    if (begin > 0) run_tiles(state, row.part_of_row(0, {0, begin}));
    kernel_.run({state, static_cast<std::uint64_t>((row.place + begin) / 4), end - begin, row.input.data + begin,
                 row.output.data + begin, mode},
                transform_);
    if (end < row.columns) run_tiles(state, row.part_of_row(0, {end, row.columns}));
  }

  void run_tiles(RandomState state, const Elements& block) const {
    alignas(cache_line_bytes) float tile[line_floats + word_tile_rows * word_tile_pitch + generated_slack];
    float* const words = tile + line_floats;
    const Strided<float> output = block.output;
    const Strided<float> input = block.input;
    const bool along_memory = output.column_stride == 1 || block.rows == 1;
    const bool joined = block.place_stride == block.columns && block.columns <= word_tile_columns;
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
          const Index place = block.place + row * block.place_stride + c;
          const auto ahead = [&](Strided<float> operand) {
            return operand.column_stride == 1 ? at(operand, row).data : to;
          };
          // The words before this place in its block land in the gap before `to`.
          random_kernels(machine_.isa)
              .generate(state, static_cast<std::uint64_t>(place / 4), count + place % 4, to - place % 4, ahead(input),
                        ahead(output));
        };
        AnyRows rows{{at(output, r), Strided<float>{words, joined ? width : word_tile_pitch, 1}, at(input, r)},
                     std::min(height, block.rows - r),
                     std::min(width, block.columns - c)};
        for (Index i = 0; i < (joined ? 1 : rows.rows); ++i) {
          generate(r + i, joined ? rows.rows * width : rows.columns, words + i * word_tile_pitch);
        }
        if (!along_memory && output.row_stride == 1) {
          // Then the words are transposed, instead of the input and the output.
          for (AnyMatrix& operand : rows.operands) std::swap(operand.row_stride, operand.column_stride);
          std::swap(rows.rows, rows.columns);
        }
        run_rows(kernel_.from_words, &transform_, rows, transpose_kernels(machine_.isa));
      }
    }
  }

  const Machine& machine_;
  const RandomKernel& kernel_;
  RandomTransform transform_;
  Index state_stride_;
  Blocking blocking_;
  StoreMode mode_;
};

Planned plan_random(const Problem& problem, const Machine& machine, const RandomKernel& kernel,
                    const RandomTransform& transform) {
  const TensorSpec& output = problem.outputs[0];
  if (output.dtype != DType::f32) return "it is for f32";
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
                      .top = std::nextafter(static_cast<float>(options.high), low)});
}

}  // namespace ranvier::detail::cpu

// Rotary embedding, on runs of heads or of tokens, whichever lie closer. Operands whose features do not follow each
// other are staged.
#include "cpu/kernels/rotary.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <ranvier/ops/attention.hpp>
#include <string>
#include <utility>

#include "cpu/kernels/arrays.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/store_mode.hpp"
#include "ops/rotary.hpp"

namespace ranvier::detail::cpu {
namespace {

constexpr Index most_run_rows = 64;
constexpr int head_axis = 1;
constexpr int token_axis = 2;

class RotaryPlan final : public Plan {
 public:
  RotaryPlan(const Problem& problem, const Machine& machine, const RotaryEmbedding& options, float direction)
      : machine_(machine),
        kernel_(options.interleaved ? rotary_kernels(machine.isa).interleaved : rotary_kernels(machine.isa).halves),
        direction_(direction),
        types_{problem.inputs[0].dtype, problem.inputs[1].dtype, problem.inputs[2].dtype},
        shape_(problem.inputs[0].shape),
        input_(problem.inputs[0].strides),
        output_(problem.outputs[0].strides),
        tables_{broadcast_strides(problem.inputs[1], {1, 1, 1}), broadcast_strides(problem.inputs[2], {1, 1, 1})},
        table_rows_(problem.inputs[1].shape[0]),
        pairs_(problem.inputs[1].shape.back()),
        positions_(problem.inputs[3]),
        position_strides_(broadcast_strides(positions_, {1, 1})) {
    const bool heads_closer = std::abs(output_[head_axis]) < std::abs(output_[token_axis]);
    inner_ = shape_[token_axis] == 1 || (shape_[head_axis] > 1 && heads_closer) ? head_axis : token_axis;
    outer_ = head_axis + token_axis - inner_;
    runs_ = ceil_div(shape_[inner_], most_run_rows);
    tasks_ = std::min(streaming_tasks(element_count(shape_)), run_count());
    const int workers = tasks_ > 1 ? machine.threads() : 1;
    const Index rows = std::min(shape_[inner_], most_run_rows);
    if (input_[3] != 1 || output_[3] != 1) features_ = scratch_.add(rows * shape_[3], workers);
    stages_tables_ = pairs_ > 1 && (tables_[0][2] != 1 || tables_[1][2] != 1);
    if (stages_tables_) angles_ = scratch_.add(2 * rows * pairs_, workers);
    const auto in_lines = [&](Index elements) { return elements * bytes_of(types_[0]) % cache_line_bytes == 0; };
    streams_ = pairs_ > 0 && output_[3] == 1 && in_lines(output_[inner_]) && in_lines(shape_[3]) &&
               in_lines(options.interleaved ? 2 * pairs_ : pairs_) && is_worth_streaming(problem.outputs[0], machine);
  }

  void run(const Arguments& arguments) const override {
    if (positions_.defined()) check_positions(arguments);
    machine_.pool.parallel_for(tasks_, [&](Index task, int worker) {
      const Range runs = even_part(run_count(), tasks_, task);
      for (Index i = runs.begin; i < runs.end; ++i) rotate(arguments, i, tasks_ > 1 ? worker : 0);
      if (streams_) array_kernels(machine_.isa).finish_streaming();
    });
  }
  std::string kernel() const override { return "rotary"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  Index run_count() const { return shape_[0] * shape_[outer_] * runs_; }

  Index position_at(const Arguments& arguments, Index offset) const {
    return positions_.dtype == DType::i32 ? arguments.input<std::int32_t>(3)[offset]
                                          : arguments.input<std::int64_t>(3)[offset];
  }

  void check_positions(const Arguments& arguments) const {
    const Index samples = position_strides_[0] == 0 ? 1 : shape_[0];
    const Index tokens = position_strides_[1] == 0 ? 1 : shape_[token_axis];
    for (Index sample = 0; sample < samples; ++sample) {
      for (Index token = 0; token < tokens; ++token) {
        const Index position = position_at(arguments, sample * position_strides_[0] + token * position_strides_[1]);
        if (position >= 0 && position < table_rows_) continue;
        const std::array index{sample, token};
        fail_rotary_position(Dims(std::span(index).last(static_cast<std::size_t>(positions_.rank()))), position,
                             table_rows_);
      }
    }
  }

  void rotate(const Arguments& arguments, Index run, int worker) const {
    const Index line = run / runs_;
    const Range rows = block_of(shape_[inner_], most_run_rows, run % runs_);
    const Index sample = line / shape_[outer_];
    const Index other = line % shape_[outer_];
    const auto rows_in = [&](const void* data, const Dims& strides) {
      const Index offset = sample * strides[0] + other * strides[outer_] + rows.begin * strides[inner_];
      return AnyMatrix(AnyFloats(data, types_[0]) + offset, strides[inner_], strides[3]);
    };
    const auto table = [&](std::size_t i) {
      return AnyMatrix(AnyFloats(arguments.inputs[1 + i], types_[1 + i]) + sample * tables_[i][0], tables_[i][1],
                       tables_[i][2]);
    };
    std::array<Index, most_run_rows> positions;
    for (Index r = 0; r < rows.size(); ++r) {
      const Index token = inner_ == token_axis ? rows.begin + r : other;
      positions[static_cast<std::size_t>(r)] =
          positions_.defined() ? position_at(arguments, sample * position_strides_[0] + token * position_strides_[1])
                               : token;
    }
    const AnyMatrix output = rows_in(arguments.outputs[0], output_);
    Rotation rotation{.input = rows_in(arguments.inputs[0], input_),
                      .output = output,
                      .cosines = table(0),
                      .sines = table(1),
                      .positions = positions.data(),
                      .rows = rows.size(),
                      .pairs = pairs_,
                      .rest = shape_[3] - 2 * pairs_,
                      .direction = direction_};
    rotation.streams = streams_ && rotation.input.data != output.data && elements_to_line(output.data) == 0;

    const TransposeKernels& copies = transpose_kernels(machine_.isa);
    if (stages_tables_) {
      float* to = angles_.in(arguments, worker);
      for (AnyMatrix* angles : {&rotation.cosines, &rotation.sines}) {
        const AnyMatrix from = std::exchange(*angles, AnyMatrix(to, pairs_, 1));
        for (Index r = 0; r < rows.size(); ++r, to += pairs_) {
          copies.copy_matrix(from.from(rotation.positions[r], 0), {to, pairs_, 1}, 1, pairs_);
        }
      }
      std::iota(positions.begin(), positions.end(), 0);
    }
    const AnyMatrix staged({features_.in(arguments, worker), types_[0]}, shape_[3], 1);
    if (input_[3] != 1) {
      copies.copy_matrix(rotation.input, staged, rows.size(), shape_[3]);
      rotation.input = staged;
    }
    if (output_[3] != 1) rotation.output = staged;
    if (rotation.input.data == rotation.output.data) rotation.rest = 0;
    kernel_(rotation);
    if (output_[3] != 1) copies.copy_matrix(staged, output, rows.size(), shape_[3]);
  }

  const Machine& machine_;
  void (*kernel_)(const Rotation&);
  float direction_;
  /// Of the input and the two tables.
  std::array<DType, 3> types_;
  Dims shape_;
  // Strides. Those of the tables are for a sample, a token or a position, and a pair.
  Dims input_;
  Dims output_;
  std::array<Dims, 2> tables_;
  Index table_rows_;
  Index pairs_;
  TensorSpec positions_;
  Dims position_strides_;
  int inner_;
  int outer_;
  Index runs_;
  Index tasks_;
  bool stages_tables_;
  bool streams_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> features_;
  ScratchLayout::Piece<float> angles_;
};

}  // namespace

Planned plan_rotary_embedding(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  if (is<RotaryEmbedding>(problem.op)) {
    return std::make_unique<RotaryPlan>(problem, machine, problem.options<RotaryEmbedding>(), 1.0F);
  }
  return std::make_unique<RotaryPlan>(problem, machine, problem.options<RotaryEmbeddingBackward>().forward, -1.0F);
}

}  // namespace ranvier::detail::cpu

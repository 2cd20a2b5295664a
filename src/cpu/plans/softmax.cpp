// Softmax and its logarithm along any axis, forward and backward.
#include "cpu/kernels/softmax.hpp"

#include <ranvier/ops/softmax.hpp>

#include "cpu/kernels/softmax_rows.hpp"
#include "cpu/plans/norm_tiling.hpp"

namespace ranvier::detail::cpu {
namespace {

class SoftmaxPlan : public Plan {
 public:
  SoftmaxPlan(const Problem& problem, Index axis, bool logarithmic, const Machine& machine)
      : kernels_(softmax_kernels(machine.isa)),
        row_kernels_(softmax_row_kernels(machine.isa)),
        logarithmic_(logarithmic),
        gradient_(problem.inputs.size() == 2),
        tiling_(tiling_of(problem, axis, machine)),
        row_floats_(round_up(tiling_.most_block_channels(), line_floats)),
        tables_(scratch_.add(in_pieces() ? 2 * row_floats_ * tiling_.pieces_per_block() : 0, tiling_.table_count())),
        spare_(scratch_.add(
            in_long_rows() && keeps_exponentials() && tiling_.store_mode(output_operand, false) == StoreMode::streamed
                ? softmax_spare_floats(tiling_.length())
                : 0,
            tiling_.slots())) {}

  void run(const Arguments& arguments) const override {
    float* output = arguments.output();
    if (!in_pieces()) {
      const auto all_steps = [&](const NormPiece& piece) {
        const SoftmaxPiece operands = operands_of(piece, true, arguments);
        if (in_long_rows()) {
          run_long_rows(operands, spare_.in(arguments, piece.slot));
        } else {
          kernels_.whole(operands);
        }
        tiling_.write_back(output_operand, operands.output, output, piece);
      };
      return tiling_.for_each_piece(all_steps, Denormals::flush);
    }
    tiling_.run(
        [&](const NormPiece& piece) {
          const SoftmaxPiece operands = operands_of(piece, true, arguments);
          kernels_.measure(operands, sums_of(piece.block, piece.number, 0, arguments));
          if (keeps_exponentials()) tiling_.write_back(output_operand, operands.output, output, piece);
        },
        [&](const NormBlock& block, Range channels) {
          kernels_.settle(logarithmic_, gradient_, sums_of(block, 0, channels.begin, arguments),
                          tiling_.pieces_per_block(), 2 * row_floats_, channels.size());
        },
        [&](const NormPiece& piece) {
          const SoftmaxPiece operands = operands_of(piece, !keeps_exponentials(), arguments);
          if (keeps_exponentials()) tiling_.read(output_operand, output, piece, arguments);
          kernels_.finish(operands, sums_of(piece.block, piece.number, 0, arguments));
          tiling_.write_back(output_operand, operands.output, output, piece);
        },
        Denormals::flush);
  }
  std::string kernel() const override { return tiling_.across() ? "softmax_across" : "softmax_along"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  static constexpr std::size_t output_operand = 2;

  NormTiling tiling_of(const Problem& problem, Index axis, const Machine& machine) {
    const TensorSpec absent;
    const TensorSpec& input = problem.inputs.back();
    return {{&input, gradient_ ? &problem.inputs[0] : &absent, &problem.outputs[0]},
            1U << checked_axis(axis, input.rank()),
            {},
            scratch_,
            machine};
  }
  bool in_pieces() const { return tiling_.pieces_per_block() > 1; }
  bool keeps_exponentials() const { return !gradient_ && !logarithmic_; }
  bool in_long_rows() const {
    return !gradient_ && !in_pieces() && !tiling_.across() && tiling_.length() >= least_long_softmax_row;
  }

  void run_long_rows(const SoftmaxPiece& piece, float* spare) const {
    (logarithmic_ ? row_kernels_.logarithmic
                  : row_kernels_.scaled)({.count = piece.shape.channels,
                                          .length = piece.shape.pixels,
                                          .input = {piece.input.data, piece.input.row_stride},
                                          .output = {piece.output.data, piece.output.row_stride},
                                          .mode = piece.mode,
                                          .spare = spare});
  }

  SoftmaxSums sums_of(const NormBlock& block, Index piece, Index channel, const Arguments& arguments) const {
    float* rows = tables_.in(arguments, block.table) + piece * 2 * row_floats_ + channel;
    return {rows, rows + row_floats_};
  }

  SoftmaxPiece operands_of(const NormPiece& piece, bool with_input, const Arguments& arguments) const {
    const float* input = arguments.input(gradient_ ? 1 : 0);
    const float* grad_output = gradient_ ? arguments.input(0) : nullptr;
    float* output = arguments.output();
    return {.shape = piece.shape,
            .logarithmic = logarithmic_,
            .input = tiling_.read(0, with_input ? input : nullptr, piece, arguments),
            .grad_output = tiling_.read(1, grad_output, piece, arguments),
            .output = tiling_.target(output_operand, output, piece, arguments),
            .mode = tiling_.store_mode(output_operand, output == input || output == grad_output)};
  }

  const SoftmaxKernels& kernels_;
  const SoftmaxRowKernels& row_kernels_;
  bool logarithmic_;
  bool gradient_;
  ScratchLayout scratch_;
  NormTiling tiling_;
  Index row_floats_;
  /// Two rows for each piece of a block.
  ScratchLayout::Piece<float> tables_;
  ScratchLayout::Piece<float> spare_;
};

Planned plan_any_softmax(const Problem& problem, Index axis, bool logarithmic, const Machine& machine) {
  if (!all_f32(problem)) return "it has kernels for f32 only";
  return std::make_unique<SoftmaxPlan>(problem, axis, logarithmic, machine);
}

}  // namespace

Planned plan_softmax(const Problem& problem, const Machine& machine) {
  return plan_any_softmax(problem, problem.options<Softmax>().axis, false, machine);
}
Planned plan_softmax_backward(const Problem& problem, const Machine& machine) {
  return plan_any_softmax(problem, problem.options<SoftmaxBackward>().forward.axis, false, machine);
}
Planned plan_log_softmax(const Problem& problem, const Machine& machine) {
  return plan_any_softmax(problem, problem.options<LogSoftmax>().axis, true, machine);
}
Planned plan_log_softmax_backward(const Problem& problem, const Machine& machine) {
  return plan_any_softmax(problem, problem.options<LogSoftmaxBackward>().forward.axis, true, machine);
}

}  // namespace ranvier::detail::cpu

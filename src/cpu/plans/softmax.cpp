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
        narrow_(is_narrow_float(problem.outputs[0].dtype)),
        tiling_(tiling_of(problem, axis, machine)),
        steps_(gradient_ ? kernels_.gradient[tiling_.kernel_dtype()] : kernels_.forward),
        row_floats_(round_up(tiling_.most_block_channels(), line_floats)),
        tables_(scratch_.add(in_pieces() ? 2 * row_floats_ * tiling_.pieces_per_block() : 0, tiling_.table_count())),
        spare_(scratch_.add(spare_floats(), tiling_.slots())) {}

  void run(const Arguments& arguments) const override {
    void* output = arguments.outputs[0];
    if (!in_pieces()) {
      const auto all_steps = [&](const NormPiece& piece) {
        const SoftmaxPiece operands = operands_of(piece, true, arguments);
        if (in_long_rows(tiling_)) {
          run_long_rows(operands, spare_.in(arguments, piece.slot));
        } else {
          steps_.whole(operands);
        }
        tiling_.write_back(output_operand, operands.output, output, piece);
      };
      return tiling_.for_each_piece(all_steps, Denormals::flush);
    }
    // A narrow output cannot keep exponentials from one step to the next, so they are taken again.
    const bool kept = scales_exponentials() && !narrow_;
    tiling_.run(
        [&](const NormPiece& piece) {
          const SoftmaxPiece operands = operands_of(piece, true, arguments);
          steps_.measure(operands, sums_of(piece.block, piece.number, 0, arguments));
          if (kept) tiling_.write_back(output_operand, operands.output, output, piece);
        },
        [&](const NormBlock& block, Range channels) {
          kernels_.settle(logarithmic_, gradient_, sums_of(block, 0, channels.begin, arguments),
                          tiling_.pieces_per_block(), 2 * row_floats_, channels.size());
        },
        [&](const NormPiece& piece) {
          const SoftmaxPiece operands = operands_of(piece, !kept, arguments);
          if (kept) {
            tiling_.read(output_operand, output, piece, arguments);
          } else if (scales_exponentials()) {
            float* unused = spare_.in(arguments, piece.slot);
            steps_.measure(operands, {unused, unused + row_floats_});
          }
          steps_.finish(operands, sums_of(piece.block, piece.number, 0, arguments));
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
    const auto tiled = [&](bool typed, ScratchLayout& scratch) {
      return NormTiling({&input, gradient_ ? &problem.inputs[0] : &absent, &problem.outputs[0]},
                        1U << checked_axis(axis, input.rank()), {.typed = typed}, scratch, machine);
    };
    if (gradient_ || !narrow_) return tiled(kernels_.gradient[input.dtype].whole != nullptr, scratch_);
    ScratchLayout trial;
    return tiled(row_kernels_[input.dtype].scaled && in_long_rows(tiled(true, trial)), scratch_);
  }
  bool in_pieces() const { return tiling_.pieces_per_block() > 1; }
  bool scales_exponentials() const { return !gradient_ && !logarithmic_; }
  bool in_long_rows(const NormTiling& tiling) const {
    return !gradient_ && tiling.pieces_per_block() <= 1 && !tiling.across() &&
           tiling.length() >= least_long_softmax_row;
  }
  Index spare_floats() const {
    if (!scales_exponentials()) return 0;
    if (!in_long_rows(tiling_)) return narrow_ && in_pieces() ? 2 * row_floats_ : 0;
    return softmax_spare_floats(tiling_.length(), is_narrow_float(tiling_.kernel_dtype()),
                                tiling_.store_mode(output_operand, false));
  }

  void run_long_rows(const SoftmaxPiece& piece, float* spare) const {
    const SoftmaxRowKernels& kernels = row_kernels_[tiling_.kernel_dtype()];
    (logarithmic_ ? kernels.logarithmic : kernels.scaled)({.count = piece.shape.channels,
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
  const ByType<SoftmaxRowKernels>& row_kernels_;
  bool logarithmic_;
  bool gradient_;
  bool narrow_;
  ScratchLayout scratch_;
  NormTiling tiling_;
  const SoftmaxSteps& steps_;
  Index row_floats_;
  /// Two rows for each piece of a block.
  ScratchLayout::Piece<float> tables_;
  ScratchLayout::Piece<float> spare_;
};

Planned plan_any_softmax(const Problem& problem, Index axis, bool logarithmic, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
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

// CTC, forward and backward. A task takes whole samples.
#include "ops/ctc.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "base/element.hpp"
#include "cpu/kernels/ctc.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/staging.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A label at a frame takes about as long as streaming this many floats.
constexpr Index ctc_pair_cost = 16;

class CtcPlan final : public Plan {
 public:
  CtcPlan(const CtcLoss& options, const Problem& problem, bool backward, const Machine& machine)
      : machine_(machine),
        options_(options),
        first_(backward ? 1 : 0),
        inputs_(problem.inputs),
        output_(problem.outputs[0]),
        shape_(inputs_[first_].shape) {
    const Index most_labels = inputs_[first_ + 1].shape[1];
    const Index row = ctc_row_size(most_labels);
    const Index cells = checked_multiply(shape_[0] + 1, row);
    tasks_ = TileTasks(shape_[1], checked_multiply(cells, ctc_pair_cost), machine);
    labels_ = scratch_.add<Index>(most_labels, tasks_.slots());
    work_ = scratch_.add<double>(ctc_work_rows * row, tasks_.slots());
    losses_ = scratch_.add<double>(shape_[1]);
    if (!backward) return;
    shares_ = scratch_.add<double>(2 * cells, tasks_.slots());
    if (is_narrow_float(output_.dtype)) class_sums_ = scratch_.add(shape_[2], tasks_.slots());
    const TensorSpec* gradient = &output_;
    gradient_blocks_.emplace(std::span(&gradient, 1));
  }

  void run(const Arguments& arguments) const override {
    const auto integers = [&](std::size_t i) { return IntegerView{arguments.inputs[first_ + i], inputs_[first_ + i]}; };
    const Transcripts transcripts{integers(1), integers(2), integers(3)};
    transcripts.check(shape_, options_.blank);
    if (gradient_blocks_) clear_gradient(arguments.output());
    const auto run_task = [&](Index task, int worker) {
      const Range samples = tasks_.tiles_of(task);
      for (Index n = samples.begin; n < samples.end; ++n)
        run_sample(arguments, transcripts, n, tasks_.slot_of(task, worker));
    };
    machine_.pool.parallel_for(tasks_.count(), run_task, Denormals::flush);
    if (gradient_blocks_) return;
    // As a task, this too is rounded to nearest whatever the caller's mode.
    machine_.pool.parallel_for(
        1, [&](Index /*task*/, int /*worker*/) { write_loss(losses_.in(arguments), arguments.output()); });
  }

  std::string kernel() const override { return "ctc"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  void clear_gradient(void* gradient) const {
    machine_.pool.parallel_for(gradient_blocks_->tasks(), [&](Index task, int /*worker*/) {
      gradient_blocks_->for_each_block(task, [&](const Blocking::Block& block) {
        const auto first = gradient_blocks_->locate(block, 0, static_cast<std::byte*>(gradient));
        fill({AnyFloats(gradient, output_.dtype) + block.offsets[0], first.row_stride, first.column_stride}, block.rows,
             block.columns, 0);
      });
    });
  }

  void fill(const AnyMatrix& to, Index rows, Index columns, double value) const {
    alignas(float) std::byte element[sizeof(float)];
    store_element(element, output_.dtype, 0, value);
    transpose_kernels(machine_.isa).copy_matrix({{element, output_.dtype}, 0, 0}, to, rows, columns);
  }

  void run_sample(const Arguments& arguments, const Transcripts& transcripts, Index n, int slot) const {
    const CtcKernels& kernels = ctc_kernels(machine_.isa);
    const Dims& strides = inputs_[first_].strides;
    Index* labels = labels_.in(arguments, slot);
    const CtcSample sample{
        .input = {AnyFloats(arguments.inputs[first_], output_.dtype) + n * strides[1], strides[0], strides[2]},
        .frames = transcripts.input_lengths.at(n),
        .labels = labels,
        .length = transcripts.target_lengths.at(n),
        .blank = options_.blank,
        .work = work_.in(arguments, slot),
        .shares = gradient_blocks_ ? shares_.in(arguments, slot) : nullptr,
        .class_sums = class_sums_.in(arguments, slot)};
    for (Index i = 0; i < sample.length; ++i) labels[i] = transcripts.targets.at(n, i);
    const double loss = kernels.loss(sample);
    const bool dropped = options_.zero_infinity && std::isinf(loss);
    const double divisor = transcripts.sample_divisor(options_.reduction, n);
    losses_.in(arguments)[n] = dropped ? 0 : loss / divisor;
    if (!gradient_blocks_ || dropped) return;

    const AnyMatrix gradient{AnyFloats(arguments.outputs[0], output_.dtype) + n * output_.strides[1],
                             output_.strides[0], output_.strides[2]};
    if (!std::isfinite(loss)) return fill(gradient, sample.frames, shape_[2], std::numeric_limits<float>::quiet_NaN());
    const void* grad_output = arguments.input(0);
    const double given =
        grad_output ? load_element(grad_output, output_.dtype, inputs_[0].rank() == 0 ? 0 : n * inputs_[0].strides[0])
                    : 1;
    kernels.add_occupancy(sample, -given / divisor / reduction_divisor(options_.reduction, shape_[1]), gradient);
  }

  void write_loss(const double* losses, void* output) const {
    const Index batch = shape_[1];
    if (options_.reduction == Reduction::none) {
      for (Index n = 0; n < batch; ++n) store_element(output, output_.dtype, n * output_.strides[0], losses[n]);
    } else {
      store_element(output, output_.dtype, 0,
                    std::accumulate(losses, losses + batch, 0.0) / reduction_divisor(options_.reduction, batch));
    }
  }

  const Machine& machine_;
  CtcLoss options_;
  /// Where the log-probabilities are among the inputs.
  std::size_t first_;
  SpecList inputs_;
  TensorSpec output_;
  Dims shape_;
  TileTasks tasks_;
  /// Only a backward plan has these.
  std::optional<Blocking> gradient_blocks_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<Index> labels_;
  ScratchLayout::Piece<double> work_;
  ScratchLayout::Piece<double> losses_;
  ScratchLayout::Piece<double> shares_;
  ScratchLayout::Piece<float> class_sums_;
};

}  // namespace

Planned plan_ctc_loss(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const bool backward = is<CtcLossBackward>(problem.op);
  const CtcLoss& options = backward ? problem.options<CtcLossBackward>().forward : problem.options<CtcLoss>();
  return std::make_unique<CtcPlan>(options, problem, backward, machine);
}

}  // namespace ranvier::detail::cpu

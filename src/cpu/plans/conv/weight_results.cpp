#include "cpu/plans/conv/weight_results.hpp"

#include "cpu/plans/fusion.hpp"
#include "cpu/plans/grid.hpp"
#include "cpu/plans/staging.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The sums lie as [row][tap][column], where the columns are the input channels unless those are too few.
struct SumsLayout {
  explicit SumsLayout(const Dims& shape)
      : column_axis(shape[1] >= std::min(shape[0], line_floats) ? 1 : 0), spec{DType::f32, shape, shape} {
    spec.strides[column_axis] = 1;
    Index stride = shape[column_axis];
    for (int axis = spec.rank() - 1; axis >= 2; stride *= shape[axis--]) spec.strides[axis] = stride;
    spec.strides[row_axis()] = stride;
  }
  int row_axis() const { return 1 - column_axis; }

  int column_axis;
  TensorSpec spec;
};

class FinishedWeights final : public Plan {
 public:
  FinishedWeights(const Problem& problem, const Machine& machine, const SumsLayout& layout, std::unique_ptr<Plan> sums)
      : machine_(machine),
        layout_(layout),
        output_(problem.outputs[0]),
        sums_(std::move(sums)),
        epilogue_(problem, machine, FusedEpilogue::Registers::nothing),
        own_scratch_(scratch_.add<std::byte>(sums_->scratch_bytes())),
        values_(scratch_.add(element_count(output_.shape))),
        tasks_(output_.shape[layout.row_axis()], layout.spec.strides[layout.row_axis()], machine, line_floats) {}

  void run(const Arguments& arguments) const override {
    void* const values = values_.in(arguments);
    sums_->run({arguments.inputs, {&values, 1}, own_scratch_.in(arguments)});
    run_tasks(machine_, tasks_.count(), tasks_.count() > 1,
              [&](Index task, int /*worker*/) { finish(arguments, tasks_.tiles_of(task)); });
  }
  std::string kernel() const override { return sums_->kernel(); }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  void finish(const Arguments& arguments, Range rows) const {
    const int row_axis = layout_.row_axis();
    const int column_axis = layout_.column_axis;
    const Dims& strides = layout_.spec.strides;
    float* const values = values_.in(arguments) + rows.begin * strides[row_axis];
    Dims taps = output_.shape;
    taps[0] = taps[1] = 1;
    for (Index tap = 0; tap < element_count(taps); ++tap) {
      ResultBlock block{values + tap * output_.shape[column_axis],
                        rows.size(),
                        output_.shape[column_axis],
                        strides[row_axis],
                        unravel(tap, taps),
                        row_axis,
                        column_axis};
      block.origin[row_axis] = rows.begin;
      epilogue_.rest().run(arguments, block);
    }
    StagedBox box;
    box.add_axis(rows.size(), output_.strides[row_axis], strides[row_axis]);
    for (int axis = 2; axis < output_.rank(); ++axis)
      box.add_axis(output_.shape[axis], output_.strides[axis], strides[axis]);
    box.add_axis(output_.shape[column_axis], output_.strides[column_axis], 1);
    box.copy_out(values, AnyFloats(arguments.outputs[0], output_.dtype) + rows.begin * output_.strides[row_axis],
                 transpose_kernels(machine_.isa));
  }

  const Machine& machine_;
  SumsLayout layout_;
  TensorSpec output_;
  std::unique_ptr<Plan> sums_;
  FusedEpilogue epilogue_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<std::byte> own_scratch_;
  ScratchLayout::Piece<float> values_;
  TileTasks tasks_;
};

}  // namespace

Planned plan_weight_gradient(const Problem& problem, const Machine& machine,
                             Planned (*plan_sums)(const Problem& problem, const Machine& machine)) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  if (problem.epilogue.empty() && !problem.accumulate) return plan_sums(problem, machine);
  if (!is_narrow_float(problem.outputs[0].dtype)) return "a pass over the weights is too cheap to be worth fusing";
  const SumsLayout layout(problem.outputs[0].shape);
  Planned sums = plan_sums({problem.op, problem.own_inputs(), {&layout.spec, 1}}, machine);
  if (!sums.plan) return sums;
  return std::make_unique<FinishedWeights>(problem, machine, layout, std::move(sums.plan));
}

}  // namespace ranvier::detail::cpu

// Matmul with a few rows or a few columns, which is bound by reading the other operand.
#include "cpu/kernels/thin.hpp"
#include "cpu/plans/contraction.hpp"
#include "cpu/plans/grid.hpp"
#include "cpu/plans/matmul_layout.hpp"
#include "cpu/plans/packed_weights.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Beyond this many rows, packing for the contraction kernel is repaid.
constexpr Index most_few = 3;
/// The results of a task, which stay in L1.
constexpr Index most_results = 4096;

/// The problem with its thin operand first. Both are seen as rows along the sum.
struct Sides {
  explicit Sides(const MatmulLayout& layout)
      : few_rows(layout.m <= layout.n),
        few_count(std::min(layout.m, layout.n)),
        many_count(std::max(layout.m, layout.n)),
        few(few_rows ? layout.a : transposed(layout.b)),
        many(few_rows ? transposed(layout.b) : layout.a) {}

  static MatmulLayout::Operand transposed(MatmulLayout::Operand operand) {
    std::swap(operand.row_stride, operand.column_stride);
    return operand;
  }

  bool few_rows;
  Index few_count;
  Index many_count;
  MatmulLayout::Operand few;
  MatmulLayout::Operand many;
};

class MatmulThin final : public Plan {
 public:
  MatmulThin(const Problem& problem, const Machine& machine, const MatmulLayout& layout, const Sides& sides)
      : machine_(machine),
        layout_(layout),
        sides_(sides),
        epilogue_(problem, machine, FusedEpilogue::Registers::nothing, problem.inputs[2].defined() ? 2 : -1) {
    const Index batches = element_count(layout.batch);
    const Index lines = ceil_div(sides.many_count, line_floats);
    shared_ = worth_sharing(fetch_cycles / 2 * static_cast<double>(batches * sides.many_count) *
                            static_cast<double>(layout.k));
    parts_ = ceil_div(lines * sides.few_count, most_results / line_floats);
    if (shared_ && batches < 8 * Index{machine.threads()})
      parts_ = std::min(round_up(parts_, machine.threads()), lines);
    pitch_ = ceil_div(lines, parts_) * line_floats;
    const int workers = shared_ ? machine.threads() : 1;
    results_ = add_worker_buffers(scratch_, 2 * sides.few_count * pitch_, workers);
    if (copies_few()) few_copy_ = add_worker_buffers(scratch_, sides.few_count * layout.k, workers);
  }

  void run(const Arguments& arguments) const override {
    run_tasks(machine_, element_count(layout_.batch) * parts_, shared_,
              [&](Index task, int worker) { run_task(arguments, task, worker); });
  }
  std::string kernel() const override { return along_sum() ? "dot products" : "scaled rows"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  bool copies_few() const { return sides_.few.column_stride != 1 || is_narrow_float(sides_.few.dtype); }
  bool along_sum() const { return sides_.many.column_stride == 1; }

  void run_task(const Arguments& arguments, Index task, int worker) const {
    const TransposeKernels& copies = transpose_kernels(machine_.isa);
    const Dims batch = unravel(task / parts_, layout_.batch);
    const Range lines = even_part(ceil_div(sides_.many_count, line_floats), parts_, task % parts_);
    const Range many{lines.begin * line_floats, std::min(lines.end * line_floats, sides_.many_count)};
    AnyMatrix few = sides_.few.at(arguments.inputs[sides_.few_rows ? 0 : 1], batch, 0, 0);
    if (copies_few()) {
      copies.copy_matrix(few, {few_copy_.in(arguments, worker), layout_.k, 1}, sides_.few_count, layout_.k);
      few = {few_copy_.in(arguments, worker), layout_.k, 1};
    }
    Strided<float> results{results_.in(arguments, worker), pitch_, 1};
    const ThinKernels& kernels = thin_kernels(machine_.isa);
    (along_sum() ? kernels.along_sum : kernels.across_sum)(
        {few.data.as(), sides_.few_count, few.row_stride,
         sides_.many.at(arguments.inputs[sides_.few_rows ? 1 : 0], batch, many.begin, 0).data, many.size(),
         along_sum() ? sides_.many.row_stride : sides_.many.column_stride, layout_.k, results.data, pitch_});

    const Range rows = sides_.few_rows ? Range{0, layout_.m} : many;
    const Range columns = sides_.few_rows ? many : Range{0, layout_.n};
    if (!sides_.few_rows) {
      std::swap(results.row_stride, results.column_stride);
      if (!epilogue_.rest().empty()) {
        const Strided<float> by_rows{results.data + sides_.few_count * pitch_, layout_.n, 1};
        copies.copy_matrix({results.data, 1, pitch_}, by_rows, rows.size(), layout_.n);
        results = by_rows;
      }
    }
    layout_.run_epilogue(epilogue_.rest(), arguments, results, batch, rows, columns);
    copies.copy_matrix({results.data, results.row_stride, results.column_stride},
                       layout_.c.at(arguments.outputs[0], batch, rows.begin, columns.begin), rows.size(),
                       columns.size());
  }

  const Machine& machine_;
  MatmulLayout layout_;
  Sides sides_;
  FusedEpilogue epilogue_;
  bool shared_;
  Index parts_;
  Index pitch_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> results_;
  ScratchLayout::Piece<float> few_copy_;
};

}  // namespace

Planned plan_matmul_thin(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const MatmulLayout layout(problem);
  const Sides sides(layout);
  if (sides.few_count > most_few || layout.k < line_floats)
    return "it needs at most three rows or columns, and a sum of some length";
  if (sides.many.row_stride != 1 && sides.many.column_stride != 1) return "the larger operand has no contiguous axis";
  if (sides.few_rows && PackedWeights::constant(problem) && (layout.m > 1 || layout.k * layout.n < machine.l2_bytes)) {
    return "packed weights are faster, except for one row and far more of them than L2 holds";
  }
  if (sides.few_rows && PackedWeights::constant(problem) && problem.constants->expects_many_sizes())
    return "the weights would be held both in place and packed";
  return std::make_unique<MatmulThin>(problem, machine, layout, sides);
}

}  // namespace ranvier::detail::cpu

// Matmul with a long sum and too few results to share among cores. The sum is cut into slices instead, so that each
// part of either operand is read by one core alone.
#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/sliced_sums.hpp"
#include "cpu/plans/grid.hpp"
#include "cpu/plans/matmul_layout.hpp"
#include "cpu/plans/packed_weights.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Rows up to 1 KiB apart spread over enough sets of L1 to be read as fast as a packed panel.
constexpr Index most_step_in_place = 256;
/// The terms in one pass of the kernel: few enough to be dealt evenly into slices.
constexpr Index part_depth = 256;
constexpr Index widened_pitch = spread_pitch(part_depth);
/// The results stay in L2 beside a part of each operand, and larger ones give tasks enough by themselves.
constexpr Index most_side = 256;
static_assert(most_side <= most_task_rows);
/// From this many terms for each row or column on, a slice's own results cost little beside its share of the sum.
constexpr Index least_terms_per_side = 64;

class MatmulSlices final : public Plan {
 public:
  MatmulSlices(const Machine& machine, const MatmulLayout& layout)
      : machine_(machine),
        layout_(layout),
        origin_(Dims::filled(layout.batch.size(), 0)),
        contraction_(machine, layout.n),
        pitch_(contraction_.padded_columns()),
        b_in_place_(layout.b.dtype == DType::f32 && layout.b.column_stride == 1 && layout.b.row_stride > 0 &&
                    layout.b.row_stride <= most_step_in_place &&
                    (layout.n == pitch_ || layout.n == layout.b.row_stride)) {
    const double step_cycles = static_cast<double>(pitch_) * contraction_.cycles_per_element(layout.m) +
                               static_cast<double>(layout.m + layout.n) * fetch_cycles;
    sums_ = SlicedSums(machine, scratch_,
                       {.blocks = 1,
                        .block_floats = layout.m * pitch_,
                        .boxes = ceil_div(layout.k, part_depth),
                        .block_cycles = static_cast<double>(layout.k) * step_cycles,
                        .clears = false});
    if (!b_in_place_ || layout.n != pitch_)
      panel_ = add_worker_buffers(scratch_, part_depth * contraction_.panel_width(), sums_.workers());
    if (is_narrow_float(layout.a.dtype))
      a_part_ = add_worker_buffers(scratch_, layout.m * widened_pitch, sums_.workers());
  }

  void run(const Arguments& arguments) const override {
    sums_.run(
        arguments, [&](Index /*block*/, Range parts, float* sums, int worker) { sum(arguments, parts, sums, worker); },
        [&](Index /*block*/, const float* sums, int /*worker*/) {
          transpose_kernels(machine_.isa)
              .copy_matrix({sums, pitch_, 1}, layout_.c.at(arguments.outputs[0], origin_, 0, 0), layout_.m, layout_.n);
        });
  }
  std::string kernel() const override { return "slices"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  void sum(const Arguments& arguments, Range parts, float* sums, int worker) const {
    RowTable a_rows;
    RowTable c_rows;
    fill_rows(a_rows, layout_.m, is_narrow_float(layout_.a.dtype) ? widened_pitch : layout_.a.row_stride);
    fill_rows(c_rows, layout_.m, pitch_);
    for (Index part = parts.begin; part < parts.end; ++part) {
      const Range steps = block_of(layout_.k, part_depth, part);
      AnyMatrix a = layout_.a.at(arguments.inputs[0], origin_, 0, steps.begin);
      const AnyMatrix b = layout_.b.at(arguments.inputs[1], origin_, steps.begin, 0);
      if (a.data.narrow()) {
        stage_rows(machine_.isa, a, a_part_.in(arguments, worker), widened_pitch, layout_.m, steps.size());
        a.data = a_part_.in(arguments, worker);
      }
      Product product{.a = a.data.as(),
                      .a_rows = a_rows.data(),
                      .rows = layout_.m,
                      .depth = steps.size(),
                      .b = b.data.as(),
                      .panels = {0, contraction_.panel_count()},
                      .c = sums,
                      .c_rows = c_rows.data(),
                      .finish = {.addend = part > parts.begin ? sums : nullptr}};
      if (b.column_stride == 1 && b.row_stride == layout_.n)
        product.upcoming = upcoming_floats(b.from(steps.size(), 0).data, steps.size() * b.row_stride);
      // The kernel reads whole vectors, so a ragged row must run on into the next ones.
      if (b_in_place_ && (layout_.k - steps.end + 1) * layout_.n >= pitch_) {
        product.b_step = b.row_stride;
        contraction_.multiply(product);
        continue;
      }
      contraction_.multiply_packing(product, panel_.in(arguments, worker), [&](Index panel, float* to) {
        contraction_.pack(b.from(0, panel * contraction_.panel_width()), steps.size(), panel, to);
      });
    }
  }

  const Machine& machine_;
  MatmulLayout layout_;
  /// The index of the only matrix.
  Dims origin_;
  Contraction contraction_;
  Index pitch_;
  bool b_in_place_;
  ScratchLayout scratch_;
  SlicedSums sums_;
  ScratchLayout::Piece<float> panel_;
  ScratchLayout::Piece<float> a_part_;
};

}  // namespace

Planned plan_matmul_slices(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  if (!problem.epilogue.empty() || problem.accumulate || problem.inputs[2].defined()) return "it fuses nothing";
  if (PackedWeights::constant(problem)) return "a constant operand is better packed";
  const MatmulLayout layout(problem);
  if (element_count(layout.batch) != 1) return "it is for a single matrix";
  const Index side = std::max(layout.m, layout.n);
  if (side > most_side || layout.k < least_terms_per_side * std::max<Index>(side, line_floats))
    return "the sum is short beside the results";
  if (layout.a.column_stride != 1) return "the rows of the left operand are not contiguous";
  return std::make_unique<MatmulSlices>(machine, layout);
}

}  // namespace ranvier::detail::cpu

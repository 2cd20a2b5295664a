// weight_only_linear on the contraction kernel.
//
// A task takes some rows and some panels. For each block of the sum, it copies its rows of the input as f32, and
// expands each panel once. If the rows fit in L2, the panels come one at a time. Otherwise a few stay there, and meet
// the rows band by band. Each panel's sums lie together, so that the next ones can be prefetched.
#include "cpu/kernels/quantize_groups.hpp"
#include "cpu/plans/contraction.hpp"
#include "cpu/plans/grid.hpp"
#include "cpu/plans/weight_only/layer.hpp"

namespace ranvier::detail::cpu {
namespace {

/// To read, turn and expand a vector of weights.
constexpr double expansion_cycles = 8;
/// Enough to repay copying the input, to within a few percent.
constexpr Index most_block_columns = 2048;

class WeightOnlyPanels final : public Plan {
 public:
  WeightOnlyPanels(const Problem& problem, const Machine& machine)
      : machine_(machine),
        layer_(problem, machine),
        weights_(problem, machine, WeightOnlyLayer::format_of(problem), 1),
        contraction_(machine, weights_.rows()),
        rounds_input_(problem.options<WeightOnlyLinear>().quantize_input),
        rows_(WeightOnlyLayer::rows_in(problem)) {
    if (problem.inputs[0].strides.back() == 0) contraction_.expect_equal_terms();
    const WeightFormat& format = weights_.format();
    const Index block_weights = weights_per_word(format.bits) * contraction_.lanes();
    // Whole blocks of weights, and no more than the kernel takes in one pass.
    depth_ = std::max<Index>(contraction_.block_depth(format.depth), 1);
    if (depth_ < format.depth && depth_ > block_weights) depth_ -= depth_ % std::max<Index>(block_weights, 8);

    const Index l2_floats = machine.l2_bytes / Index{sizeof(float)};
    const Index width = contraction_.panel_width();
    const auto cut_rows = [&](Index most) {
      return RowCut{ceil_div(rows_, most), ceil_div(rows_, ceil_div(rows_, most))};
    };
    const auto task_cycles = [&](Index rows, Index panels) {
      const double per_weight =
          contraction_.cycles_per_element(rows) + expansion_cycles / static_cast<double>(contraction_.lanes());
      return static_cast<double>(format.depth + 4) *
             (static_cast<double>(panels * width) * per_weight + static_cast<double>(rows) * fetch_cycles);
    };
    const Index most_panels = std::max<Index>(most_block_columns / width, 1);
    grid_ = choose_grid({1, rows_, most_task_rows, contraction_.panel_count(), most_panels, cut_rows, task_cycles},
                        machine.threads());
    cut_ = cut_rows(grid_.most_rows);
    const Index quarter_of_l2 = ceil_div(l2_floats / 4, depth_);
    const bool rows_fit = cut_.largest <= 2 * quarter_of_l2;
    band_rows_ = rows_fit ? cut_.largest : round_up(quarter_of_l2, contraction_.tile_rows());
    panels_together_ = rows_fit ? 1 : ceil_div(quarter_of_l2, width);

    const int workers = grid_.shared ? machine.threads() : 1;
    const Index columns = ceil_div(contraction_.panel_count(), grid_.column_parts) * width;
    input_pitch_ = spread_pitch(depth_);
    input_ = scratch_.add(cut_.largest * input_pitch_, workers);
    if (rounds_input_) row_ = scratch_.add(format.depth + format.groups(), workers);
    panel_ = scratch_.add(panels_together_ * depth_ * width, workers);
    sums_ = scratch_.add(cut_.largest * columns, workers);
    weights_.reserve(scratch_, columns, workers);
  }

  void run(const Arguments& arguments) const override {
    prepare();
    run_tasks(machine_, grid_.tasks, grid_.shared, [&](Index task, int worker) { run_task(arguments, task, worker); });
  }
  void prepare() const override { weights_.prepare(); }
  std::string kernel() const override { return "tiles, expanded panels"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// What the input stands for once it is quantised, which takes the whole of each group that `ks` touches.
  void read_rounded(const Arguments& arguments, Range rows, Range ks, int worker) const {
    const WeightFormat& format = weights_.format();
    const Index span = format.span();
    const Range whole{ks.begin / span * span, std::min(round_up(ks.end, span), format.depth)};
    float* const values = row_.in(arguments, worker);
    float* to = input_.in(arguments, worker);
    for (Index row = rows.begin; row < rows.end; ++row, to += input_pitch_) {
      layer_.read(arguments, {row, row + 1}, whole, values, whole.size());
      quantize_groups_kernels(machine_.isa)
          .round({.depth = whole.size(), .span = span, .groups = ceil_div(whole.size(), span), .scales_back = true},
                 values, values + format.depth, nullptr);
      std::copy_n(values + (ks.begin - whole.begin), ks.size(), to);
    }
  }

  void run_task(const Arguments& arguments, Index task, int worker) const {
    const Range rows = even_part(rows_, cut_.blocks, task % cut_.blocks);
    const Range panels = even_part(contraction_.panel_count(), grid_.column_parts, task / cut_.blocks);
    const Range columns = contraction_.columns_of(panels);
    const WeightOnlyKernels& kernels = weight_only_kernels(machine_.isa);
    const PackedRows weights = weights_.get(arguments, columns, worker);
    float* const input = input_.in(arguments, worker);
    float* const expanded = panel_.in(arguments, worker);
    const Index width = contraction_.panel_width();
    const auto sums_at = [&](Index panel, Index row) {
      return sums_.in(arguments, worker) + ((panel - panels.begin) * rows.size() + row) * width;
    };
    RowTable input_rows;
    RowTable sum_rows;
    fill_rows(input_rows, rows.size(), input_pitch_);
    fill_rows(sum_rows, rows.size(), width);

    // An empty sum has one block, which writes zeros.
    for (Index block = 0; block == 0 || block * depth_ < weights.depth; ++block) {
      const Range ks = block_of(weights.depth, depth_, block);
      if (rounds_input_) {
        read_rounded(arguments, rows, ks, worker);
      } else {
        layer_.read(arguments, rows, ks, input, input_pitch_);
      }
      for (Index first = panels.begin; first < panels.end; first += panels_together_) {
        const Range together{first, std::min(first + panels_together_, panels.end)};
        for (Index row = 0; row < rows.size(); row += band_rows_) {
          const Range band{row, std::min(row + band_rows_, rows.size())};
          for (Index panel = together.begin; panel < together.end; ++panel) {
            const Range own = contraction_.columns_of({panel, panel + 1});
            float* const b = expanded + (panel - first) * depth_ * width;
            if (row == 0) {
              kernels.expand(rows_of(weights, {own.begin - columns.begin, own.end - columns.begin}), ks, b,
                             contraction_.width_of(panel));
            }
            float* const sums = sums_at(panel, row);
            const float* const next = panel + 1 < together.end ? sums_at(panel + 1, row)
                                      : band.end < rows.size()
                                          ? sums_at(first, band.end)
                                          : sums_at(panel + 1 < panels.end ? panel + 1 : panels.begin, 0);
            contraction_.multiply({.a = input + row * input_pitch_,
                                   .a_rows = input_rows.data(),
                                   .rows = band.size(),
                                   .depth = ks.size(),
                                   .b = b,
                                   .panels = {panel, panel + 1},
                                   .upcoming = {next, band_rows_ * width},
                                   .c = sums,
                                   .c_rows = sum_rows.data(),
                                   .finish = {.addend = block == 0 ? nullptr : sums}});
            if (ks.end == weights.depth)
              layer_.write(arguments, sums, width, {rows.begin + band.begin, rows.begin + band.end}, own);
          }
        }
      }
    }
  }

  const Machine& machine_;
  WeightOnlyLayer layer_;
  WeightSource weights_;
  Contraction contraction_;
  bool rounds_input_;
  Index rows_;
  Index depth_;
  Grid grid_;
  RowCut cut_;
  Index band_rows_;
  Index panels_together_;
  Index input_pitch_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> input_;
  ScratchLayout::Piece<float> row_;
  ScratchLayout::Piece<float> panel_;
  ScratchLayout::Piece<float> sums_;
};

}  // namespace

Planned plan_weight_only_panels(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<WeightOnlyPanels>(problem, machine);
}

}  // namespace ranvier::detail::cpu

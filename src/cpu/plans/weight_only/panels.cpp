// weight_only_linear on the contraction kernel.
//
// A task takes some rows and some panels. For each block of the sum, its rows of the input stay in L2 as f32 while each
// panel in turn is expanded and used. Each panel's sums lie together, so that the next ones can be prefetched.
#include "cpu/kernels/quantize_groups.hpp"
#include "cpu/plans/contraction.hpp"
#include "cpu/plans/grid.hpp"
#include "cpu/plans/weight_only/layer.hpp"

namespace ranvier::detail::cpu {
namespace {

/// To read, turn and expand a vector of weights.
constexpr double expansion_cycles = 8;
/// Enough to repay expanding a panel and copying the input, each to within a few percent.
constexpr Index most_block_rows = 256;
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
    const Index most_rows = std::clamp<Index>(l2_floats / 2 / depth_, 1, most_block_rows);
    const Index most_panels = std::max<Index>(most_block_columns / width, 1);
    grid_ = choose_grid({1, rows_, most_rows, contraction_.panel_count(), most_panels, cut_rows, task_cycles},
                        machine.threads());
    cut_ = cut_rows(grid_.most_rows);

    const int workers = grid_.shared ? machine.threads() : 1;
    const Index columns = ceil_div(contraction_.panel_count(), grid_.column_parts) * width;
    input_pitch_ = spread_pitch(depth_);
    input_ = scratch_.add(cut_.largest * input_pitch_, workers);
    if (rounds_input_) row_ = scratch_.add(format.depth + format.groups(), workers);
    panel_ = scratch_.add(depth_ * width, workers);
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
    const Index panel_sums = rows.size() * width;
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
      float* sums = sums_.in(arguments, worker);
      for (Index panel = panels.begin; panel < panels.end; ++panel, sums += panel_sums) {
        const Range own = contraction_.columns_of({panel, panel + 1});
        kernels.expand(rows_of(weights, {own.begin - columns.begin, own.end - columns.begin}), ks, expanded,
                       contraction_.width_of(panel));
        contraction_.multiply(
            {.a = input,
             .a_rows = input_rows.data(),
             .rows = rows.size(),
             .depth = ks.size(),
             .b = expanded,
             .panels = {panel, panel + 1},
             .upcoming = {panel + 1 < panels.end ? sums + panel_sums : sums_.in(arguments, worker), panel_sums},
             .c = sums,
             .c_rows = sum_rows.data(),
             .finish = {.addend = block == 0 ? nullptr : sums}});
        if (ks.end == weights.depth) layer_.write(arguments, sums, width, rows, own);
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

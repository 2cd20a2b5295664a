// Matmul on the contraction kernel.
//
// A task takes some rows and some panels of one matrix. For each block of the sum, its block of A stays in L2 while the
// panels pass by. Constant panels were packed once and are prefetched; changing ones are packed just before their use,
// unless B is narrow enough to be read in place.
#include "cpu/plans/contraction.hpp"
#include "cpu/plans/grid.hpp"
#include "cpu/plans/matmul_layout.hpp"
#include "cpu/plans/packed_weights.hpp"

namespace ranvier::detail::cpu {
namespace {

FusedEpilogue::Registers registers_for(const MatmulLayout& layout) {
  return layout.c.column_stride == 1 ? FusedEpilogue::Registers::addend_and_relu : FusedEpilogue::Registers::relu;
}

/// Rows up to 1 KiB apart spread over enough sets of L1 to be read as fast as a packed panel. The kernel reads whole
/// vectors, so a ragged row must run on into the next.
bool can_read_b_in_place(const MatmulLayout& layout, const Machine& machine) {
  const auto& b = layout.b;
  return b.column_stride == 1 && b.row_stride > 0 && b.row_stride <= 256 &&
         (layout.n % tile_kernels(machine.isa).lanes == 0 || b.row_stride == layout.n);
}

/// Paired tiles need a packed B, which takes about this many rows to repay.
constexpr Index rows_worth_pairing = 48;

class MatmulTiles final : public Plan {
 public:
  MatmulTiles(const Problem& problem, const Machine& machine, const MatmulLayout& layout)
      : machine_(machine),
        layout_(layout),
        constant_(PackedWeights::constant(problem) && problem.inputs[1].rank() <= 2),
        contraction_(machine, layout.n, constant_ || layout.m >= rows_worth_pairing ? layout.k : 0),
        epilogue_(problem, machine, registers_for(layout), layout.other_bias()),
        b_in_place_(!constant_ && !contraction_.paired() && can_read_b_in_place(layout, machine)),
        b_end_(offset_range(problem.inputs[1]).end),
        stages_c_(layout.c.column_stride != 1) {
    if (layout.a.column_stride == 0 && layout.b.row_stride == 0) contraction_.expect_equal_terms();
    depth_ = contraction_.block_depth(layout.k);
    const Index l2_floats = machine.l2_bytes / Index{sizeof(float)};
    const Index width = contraction_.panel_width();
    const auto cut_rows = [&](Index most) {
      const Index blocks = ceil_div(layout.m, most);
      return RowCut{blocks, ceil_div(layout.m, blocks)};
    };
    const auto task_cycles = [&](Index rows, Index panels) {
      const double per_b =
          contraction_.cycles_per_element(rows) + (constant_ || b_in_place_ ? fetch_cycles / 2 : fetch_cycles);
      return static_cast<double>(layout.k + 4) *
             (static_cast<double>(panels * width) * per_b + static_cast<double>(rows) * fetch_cycles);
    };
    // A block of A takes a third of L2, which leaves room for two panels and for C to pass through.
    const Index most_rows =
        std::clamp<Index>(l2_floats / 3 / std::max<Index>(depth_, 1), 1, stages_c_ ? 192 : most_task_rows);
    const Index most_panels = stages_c_ || !epilogue_.rest().empty()
                                  ? std::max<Index>(l2_floats / 4 / std::min(most_rows, layout.m) / width, 1)
                                  : contraction_.panel_count();
    grid_ = choose_grid({element_count(layout.batch), layout.m, most_rows, contraction_.panel_count(), most_panels,
                         cut_rows, task_cycles},
                        machine.threads());
    rows_ = cut_rows(grid_.most_rows);
    const Index panels = ceil_div(contraction_.panel_count(), grid_.column_parts);

    // Rows a multiple of 4 KiB apart crowd into a few sets of each cache, so a block that is used often is copied.
    copies_a_ = layout.a.column_stride != 1 || (layout.a.row_stride % 1024 == 0 && rows_.largest > 8 && panels >= 48);
    streams_a_ = !copies_a_ && layout.m > layout.n && element_count(layout.batch) * layout.m * layout.k > l2_floats / 2;
    const int workers = grid_.shared ? machine.threads() : 1;
    a_pitch_ = copies_a_ ? spread_pitch(depth_) : layout.a.row_stride;
    c_pitch_ = stages_c_ ? spread_pitch(panels * width) : layout.c.row_stride;
    if (copies_a_) a_block_ = scratch_.add(rows_.largest * a_pitch_, workers);
    if (stages_c_) c_block_ = scratch_.add(rows_.largest * c_pitch_, workers);
    if (constant_) {
      weights_ =
          PackedWeights(problem, scratch_, "panels", {}, checked_multiply(layout.k, contraction_.padded_columns()));
    } else {
      b_panel_ = scratch_.add(depth_ * width, workers);
    }
  }

  void run(const Arguments& arguments) const override {
    const float* packed =
        constant_ ? weights_.get(arguments, [&](AnyFloats b, float* to) { pack(b.as(), to); }) : nullptr;
    run_tasks(machine_, grid_.tasks, grid_.shared,
              [&](Index task, int worker) { run_task(arguments, packed, task, worker); });
  }
  void prepare() const override {
    weights_.prepare([&](AnyFloats b, float* to) { pack(b.as(), to); });
  }
  std::string kernel() const override { return constant_ ? "tiles, prepacked" : "tiles"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }
  bool reads_before_writing(std::size_t input) const override { return epilogue_.reads_before_writing(input); }

 private:
  void pack(const float* b, float* to) const {
    machine_.pool.parallel_for(contraction_.panel_count(), [&](Index panel, int /*worker*/) {
      const Index column = panel * contraction_.panel_width();
      contraction_.pack(layout_.b.at(b, {}, 0, column), layout_.k, panel, to + column * layout_.k);
    });
  }

  void run_task(const Arguments& arguments, const float* packed, Index task, int worker) const {
    const Index row_task = task / grid_.column_parts;
    const Range panels = even_part(contraction_.panel_count(), grid_.column_parts, task % grid_.column_parts);
    const Range rows = even_part(layout_.m, rows_.blocks, row_task % rows_.blocks);
    const Range columns = contraction_.columns_of(panels);
    const Dims batch = unravel(row_task / rows_.blocks, layout_.batch);
    const TransposeKernels& copies = transpose_kernels(machine_.isa);

    RowTable a_rows;
    RowTable c_rows;
    fill_rows(a_rows, rows.size(), a_pitch_);
    fill_rows(c_rows, rows.size(), c_pitch_);
    const Index c_offset = layout_.c.offset(batch, rows.begin, columns.begin);
    float* const c = stages_c_ ? c_block_.in(arguments, worker) : arguments.output() + c_offset;
    const Finish whole = epilogue_.finish(arguments, layout_.bias_at(arguments, batch, columns.begin), c_offset);

    Index k = 0;
    do {  // An empty sum still has a finish.
      const Index depth = std::min(depth_, layout_.k - k);
      const bool last = k + depth == layout_.k;
      const Strided<const float> a = layout_.a.at<const float>(arguments.input(0), batch, rows.begin, k);
      if (copies_a_) copies.copy_matrix(a, {a_block_.in(arguments, worker), a_pitch_, 1}, rows.size(), depth);
      Product product{.a = copies_a_ ? a_block_.in(arguments, worker) : a.data,
                      .a_rows = a_rows.data(),
                      .rows = rows.size(),
                      .depth = depth,
                      .b = nullptr,
                      .panels = panels,
                      .c = c,
                      .c_rows = c_rows.data(),
                      .finish = {k == 0 ? whole.bias : nullptr, k == 0 ? whole.addend : c, last && whole.relu}};
      if (streams_a_) product.upcoming = rows_ahead(a.data, rows.size(), a_pitch_, depth);
      if (constant_) {
        product.b = packed + columns.begin * layout_.k;
        product.b_depth = layout_.k;
        product.first_step = k;
        product.b_next =
            last ? packed + columns.end * layout_.k : product.b + (k + depth) * contraction_.width_of(panels.begin);
        contraction_.multiply(product);
      } else if (b_in_place_ && layout_.b.offset(batch, k + depth - 1, 0) + contraction_.padded_columns() <= b_end_) {
        product.b = arguments.input(1) + layout_.b.offset(batch, k, columns.begin);
        product.b_step = layout_.b.row_stride;
        contraction_.multiply(product);
      } else {
        contraction_.multiply_packing(product, b_panel_.in(arguments, worker), [&](Index panel, float* to) {
          contraction_.pack(layout_.b.at<const float>(arguments.input(1), batch, k, panel * contraction_.panel_width()),
                            depth, panel, to);
        });
      }
      k += depth;
    } while (k < layout_.k);

    layout_.run_epilogue(epilogue_.rest(), arguments, {c, c_pitch_, 1}, batch, rows, columns);
    if (stages_c_) {
      copies.copy_matrix({c, c_pitch_, 1}, layout_.c.at(arguments.output(), batch, rows.begin, columns.begin),
                         rows.size(), columns.size());
    }
  }

  const Machine& machine_;
  MatmulLayout layout_;
  bool constant_;
  Contraction contraction_;
  FusedEpilogue epilogue_;
  Index depth_;
  bool b_in_place_;
  Index b_end_;
  bool stages_c_;
  bool copies_a_;
  bool streams_a_;
  Grid grid_;
  RowCut rows_;
  Index a_pitch_;
  Index c_pitch_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> a_block_;
  ScratchLayout::Piece<float> b_panel_;
  ScratchLayout::Piece<float> c_block_;
  PackedWeights weights_;
};

}  // namespace

Planned plan_matmul_tiles(const Problem& problem, const Machine& machine) {
  if (!all_f32(problem)) return "it is for f32";
  const MatmulLayout layout(problem);
  if (const char* why = FusedEpilogue::obstacle(problem, registers_for(layout), layout.other_bias())) return why;
  return std::make_unique<MatmulTiles>(problem, machine, layout);
}

}  // namespace ranvier::detail::cpu

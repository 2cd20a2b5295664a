// Matmul on the contraction kernel.
//
// A task takes some rows and some panels of one matrix. For each block of the sum, its block of A stays in L2 while the
// panels pass by. Constant panels were packed once and are prefetched; changing ones are packed just before their use,
// unless B is narrow enough to be read in place. A block of A has too few rows to repay that packing, so if there are
// many, a task packs all its panels into a slab, which stays in L3 while one band of rows after another meets it.
//
// Narrow floats are widened as a block of A is copied and as a panel is packed, except that large constant panels stay
// narrow. If both operands are bf16 and the CPU has their dot product, neither is widened.
#include "cpu/plans/contraction.hpp"
#include "cpu/plans/grid.hpp"
#include "cpu/plans/matmul_layout.hpp"
#include "cpu/plans/packed_weights.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Rows up to 1 KiB apart spread over enough sets of L1 to be read as fast as a packed panel. The kernel reads whole
/// vectors, so a ragged row must run on into the next. A small, dense B of a narrow type is widened as it lies.
bool can_read_b_in_place(const MatmulLayout& layout, const Machine& machine) {
  const auto& b = layout.b;
  const bool small = layout.n <= line_floats || layout.k * layout.n <= machine.l1_bytes / 2 / Index{sizeof(float)};
  if (is_narrow_float(b.dtype) && (!small || b.row_stride != layout.n)) return false;
  return b.column_stride == 1 && b.row_stride > 0 && b.row_stride <= 256 &&
         (layout.n % tile_kernels(machine.isa).lanes == 0 || b.row_stride == layout.n);
}

/// Paired tiles need a packed B, which takes about this many rows to repay.
constexpr Index rows_worth_pairing = 48;

/// A block of A takes a third of L2, which leaves room for two panels and for C to pass through.
Index rows_in_block(const Machine& machine, Index steps) {
  return machine.l2_bytes / Index{sizeof(float)} / 3 / std::max<Index>(steps, 1);
}

/// A slab pays once a panel would be packed twice. With a short sum or few columns, packing costs little anyway.
bool is_worth_a_slab(const MatmulLayout& layout, const Machine& machine, const Contraction& contraction) {
  constexpr Index many = 256;
  if (layout.k < many || layout.n < many / 2) return false;
  return layout.m >= many || layout.m > rows_in_block(machine, contraction.block_depth(layout.k));
}

/// Fetching a band of A then takes about 2% of the time of its products.
constexpr Index slab_columns = 512;

class MatmulTiles final : public Plan {
 public:
  MatmulTiles(const Problem& problem, const Machine& machine, const MatmulLayout& layout)
      : machine_(machine),
        layout_(layout),
        constant_(PackedWeights::constant(problem) && problem.inputs[1].rank() <= 2),
        contraction_(machine, layout.n, constant_ || layout.m >= rows_worth_pairing ? layout.k : 0),
        epilogue_(problem, machine, FusedEpilogue::Registers::any_addend_and_ramp, layout.other_bias()),
        dots_(machine.dots.bf16 && layout.a.dtype == DType::bf16 && layout.b.dtype == DType::bf16),
        b_in_place_(!constant_ && !dots_ && !contraction_.paired() && can_read_b_in_place(layout, machine)),
        slab_(!constant_ && !b_in_place_ && is_worth_a_slab(layout, machine, contraction_)),
        b_end_(offset_range(problem.inputs[1]).end),
        stages_c_(layout.c.column_stride != 1 || epilogue_.needs_buffer(layout.c.dtype, layout.k > 0)),
        rounds_(!stages_c_ && is_narrow_float(layout.c.dtype)) {
    if (constant_ || slab_) contraction_.expect_prepacked();
    if (layout.a.column_stride == 0 && layout.b.row_stride == 0) contraction_.expect_equal_terms();
    const Index l2_floats = machine.l2_bytes / Index{sizeof(float)};
    const bool narrow =
        constant_ && is_narrow_float(layout.b.dtype) && contraction_.better_narrow(machine, layout.k, layout.m);
    if (dots_) {
      contraction_.use_dot_products();
    } else if (narrow) {
      contraction_.keep_narrow(layout.b.dtype);
    }
    const Index steps = contraction_.block_depth(contraction_.steps(layout.k));
    depth_ = std::min(dots_ ? 2 * steps : steps, layout.k);
    buffers_c_ = stages_c_ || (rounds_ && depth_ < layout.k);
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
    band_rows_ = std::clamp<Index>(rows_in_block(machine, steps), 1, buffers_c_ ? 192 : most_task_rows);
    if (slab_) band_rows_ = std::max<Index>(band_rows_ / contraction_.tile_rows(), 1) * contraction_.tile_rows();
    const Index most_rows = slab_ ? most_task_rows : band_rows_;
    const Index most_panels = slab_ ? ceil_div(slab_columns, width)
                              : buffers_c_ || !epilogue_.rest().empty()
                                  ? std::max<Index>(l2_floats / 4 / std::min(most_rows, layout.m) / width, 1)
                                  : contraction_.panel_count();
    grid_ = choose_grid({element_count(layout.batch), layout.m, most_rows, contraction_.panel_count(), most_panels,
                         cut_rows, task_cycles},
                        machine.threads());
    rows_ = cut_rows(grid_.most_rows);
    band_rows_ = std::min(band_rows_, rows_.largest);
    const Index panels = ceil_div(contraction_.panel_count(), grid_.column_parts);

    // Rows a multiple of 4 KiB apart crowd into a few sets of each cache, so a block that is used often is copied.
    const bool crowds = layout.a.row_stride % 1024 == 0 && rows_.largest > 8 && panels >= 48;
    const bool readable = dots_ ? (layout.k | layout.a.row_stride) % 2 == 0 : layout.a.dtype == DType::f32;
    copies_a_ = layout.a.column_stride != 1 || !readable || crowds;
    streams_a_ = layout.a.column_stride == 1 && layout.m > layout.n &&
                 element_count(layout.batch) * layout.m * layout.k > l2_floats / 2;
    const int workers = grid_.shared ? machine.threads() : 1;
    // Dense rows that do not crowd are widened as one long row.
    const bool dense = !dots_ && layout.a.column_stride == 1 && layout.a.row_stride == depth_ && depth_ % 256 != 0;
    a_pitch_ = copies_a_ && !dense ? spread_pitch(steps) : layout.a.row_stride / (dots_ ? 2 : 1);
    c_pitch_ = buffers_c_ ? spread_pitch(panels * width) : layout.c.row_stride;
    // The last row is written in whole vectors.
    if (copies_a_) a_block_ = add_worker_buffers(scratch_, band_rows_ * a_pitch_ + line_floats, workers);
    const Index c_rows = depth_ < layout.k ? rows_.largest : band_rows_;
    if (buffers_c_) c_block_ = add_worker_buffers(scratch_, c_rows * c_pitch_, workers);
    bias_ = add_worker_buffers(scratch_, layout.bias_floats(panels * width), workers);
    const Index b_columns = b_in_place_ && is_narrow_float(layout.b.dtype) ? contraction_.padded_columns()
                            : slab_                                        ? panels * width
                                                                           : width;
    b_panel_ =
        add_worker_buffers(scratch_, constant_ ? contraction_.widened_floats(steps) : steps * b_columns, workers);
    if (constant_) {
      weights_ = PackedWeights(problem, scratch_,
                               dots_    ? "panels of pairs"
                               : narrow ? "narrow panels"
                                        : "panels",
                               {}, contraction_.packed_floats(layout.k, contraction_.padded_columns()));
    }
  }

  void run(const Arguments& arguments) const override {
    const float* packed = constant_ ? weights_.get(arguments, [&](AnyFloats b, float* to) { pack(b, to); }) : nullptr;
    run_tasks(machine_, grid_.tasks, grid_.shared,
              [&](Index task, int worker) { run_task(arguments, packed, task, worker); });
  }
  void prepare() const override {
    weights_.prepare([&](AnyFloats b, float* to) { pack(b, to); });
  }
  std::string kernel() const override {
    return std::string(dots_ ? "tiles of bf16 dot products" : "tiles") + (constant_ ? ", prepacked"
                                                                          : slab_   ? ", in slabs"
                                                                                    : "");
  }
  Index scratch_bytes() const override { return scratch_.bytes(); }
  bool needs_only_packed(std::size_t input) const override { return weights_.stands_for(input); }
  bool reads_before_writing(std::size_t input) const override { return epilogue_.reads_before_writing(input); }

 private:
  void pack(AnyFloats b, float* to) const {
    machine_.pool.parallel_for(contraction_.panel_count(), [&](Index panel, int /*worker*/) {
      const Index column = panel * contraction_.panel_width();
      contraction_.pack(layout_.b.at(b, {}, 0, column), layout_.k, panel,
                        to + contraction_.packed_floats(layout_.k, column));
    });
    if (!weights_.may_release_source() || !contraction_.has_plain_panels()) return;
    weights_.release_source(
        [isa = machine_.isa, form = contraction_, operand = layout_.b, k = layout_.k, to](void* source) {
          for (Index panel = 0; panel < form.panel_count(); ++panel) {
            const Range columns = form.columns_of({panel, panel + 1});
            transpose_kernels(isa).copy_matrix({to + form.packed_floats(k, columns.begin), form.width_of(panel), 1},
                                               operand.at(source, {}, 0, columns.begin), k, columns.size());
          }
        });
  }

  /// What the blocks of a task have in common. The tables of rows count from the first of a band.
  struct Task {
    const Arguments& arguments;
    const float* packed;
    int worker;
    Dims batch;
    Range rows;
    Range panels;
    const float* bias;
    const Index* a_rows;
    const Index* c_rows;
    const Index* narrow_rows;
  };

  void run_task(const Arguments& arguments, const float* packed, Index number, int worker) const {
    const Index row_task = number / grid_.column_parts;
    const Range panels = even_part(contraction_.panel_count(), grid_.column_parts, number % grid_.column_parts);
    const Range rows = even_part(layout_.m, rows_.blocks, row_task % rows_.blocks);
    const Dims batch = unravel(row_task / rows_.blocks, layout_.batch);
    const float* bias = layout_.bias_at(arguments, batch, contraction_.columns_of(panels), bias_.in(arguments, worker),
                                        transpose_kernels(machine_.isa));
    RowTable a_rows;
    RowTable c_rows;
    RowTable narrow_rows;
    fill_rows(a_rows, band_rows_, a_pitch_);
    fill_rows(c_rows, band_rows_, c_pitch_);
    if (rounds_ && buffers_c_) fill_rows(narrow_rows, band_rows_, layout_.c.row_stride);
    const Task task{arguments, packed, worker,        batch,         rows,
                    panels,    bias,   a_rows.data(), c_rows.data(), (buffers_c_ ? narrow_rows : c_rows).data()};
    Index k = 0;
    do {  // An empty sum still has a finish.
      const Range terms{k, std::min(k + depth_, layout_.k)};
      if (slab_) pack_slab(task, terms);
      for (Index row = rows.begin; row < rows.end; row += band_rows_)
        run_block(task, {row, std::min(row + band_rows_, rows.end)}, terms);
      k = terms.end;
    } while (k < layout_.k);
  }

  /// One band of rows and one block of the sum.
  void run_block(const Task& task, Range rows, Range terms) const {
    const Arguments& arguments = task.arguments;
    const Range columns = contraction_.columns_of(task.panels);
    const TransposeKernels& copies = transpose_kernels(machine_.isa);
    const Index c_offset = layout_.c.offset(task.batch, rows.begin, columns.begin);
    const AnyMatrix output{AnyFloats(arguments.outputs[0], layout_.c.dtype) + c_offset, layout_.c.row_stride,
                           layout_.c.column_stride};
    const Index buffered_row = depth_ < layout_.k ? rows.begin - task.rows.begin : 0;
    float* const c = buffers_c_ ? c_block_.in(arguments, task.worker) + buffered_row * c_pitch_
                     : rounds_  ? nullptr
                                : output.data.as();
    const AnyFloats addend = epilogue_.addend(arguments, c_offset);
    Product product{.a = nullptr,
                    .a_rows = task.a_rows,
                    .rows = rows.size(),
                    .depth = 0,
                    .b = nullptr,
                    .panels = task.panels,
                    .c = c,
                    .c_rows = task.c_rows,
                    .finish = {.addend = c}};
    if (terms.begin == 0) {
      product.finish = {task.bias, !addend || rounds_ ? nullptr : stages_c_ ? c : addend.as()};
      if (addend && stages_c_) {
        copies.copy_matrix({addend, output.row_stride, output.column_stride}, {c, c_pitch_, 1}, rows.size(),
                           columns.size());
      }
    }
    if (terms.end == layout_.k) {
      product.finish.relu = epilogue_.relu();
      product.finish.ramp = epilogue_.ramp();
      if (rounds_) product.narrow = {output.data, task.narrow_rows, addend};
    }
    read_a(layout_.a.at(arguments.inputs[0], task.batch, rows.begin, terms.begin), terms.size(),
           a_block_.in(arguments, task.worker), product);
    if (constant_) {
      multiply_packed(product, task.packed, terms, b_panel_.in(arguments, task.worker));
    } else if (slab_) {
      product.b = product.b_next = b_panel_.in(arguments, task.worker);
      contraction_.multiply(product);
    } else {
      multiply_changing(product, arguments, task.batch, terms, task.worker);
    }
    if (terms.end < layout_.k) return;
    layout_.run_epilogue(epilogue_.rest(), arguments, {c, c_pitch_, 1}, task.batch, rows, columns);
    if (stages_c_) copies.copy_matrix({c, c_pitch_, 1}, output, rows.size(), columns.size());
  }

  /// Rows of B are read a few at a time from end to end, as streams that the hardware's prefetcher follows.
  void pack_slab(const Task& task, Range terms) const {
    constexpr Index streams = 16;
    const Index together = layout_.b.column_stride == 1 ? streams : terms.size();
    const Index width = contraction_.panel_width();
    for (Index k = 0; k < terms.size(); k += together) {
      const AnyMatrix b = layout_.b.at(task.arguments.inputs[1], task.batch, terms.begin + k, 0);
      float* to = b_panel_.in(task.arguments, task.worker);
      for (Index panel = task.panels.begin; panel < task.panels.end; ++panel) {
        contraction_.pack(b.from(0, panel * width), std::min(together, terms.size() - k), panel,
                          to + contraction_.packed_floats(k, contraction_.width_of(panel)));
        to += contraction_.packed_floats(terms.size(), width);
      }
    }
  }

  /// Gives the product a block of A, where it lies or as a copy in `block`.
  void read_a(const AnyMatrix& a, Index terms, float* block, Product& product) const {
    product.a = copies_a_ ? block : a.data.as();
    product.depth = contraction_.steps(terms);
    if (!copies_a_) {
      if (streams_a_) product.upcoming = rows_ahead(product.a, product.rows, a_pitch_, product.depth);
    } else if (dots_) {
      for (Index row = 0; terms % 2 != 0 && row < product.rows; ++row) block[row * a_pitch_ + terms / 2] = 0;
      transpose_kernels(machine_.isa).copy_matrix(a, {{block, DType::bf16}, 2 * a_pitch_, 1}, product.rows, terms);
    } else if (a.data.narrow() && a.column_stride == 1 && product.panels.size() == 1 &&
               product.rows * a_pitch_ > machine_.l1_bytes / 2 / Index{sizeof(float)}) {
      product.narrow_a = {a, block, a_pitch_};
      if (streams_a_)
        product.upcoming = rows_ahead(a.data.as(), product.rows, ceil_div(a.row_stride, 2), ceil_div(terms, 2));
    } else {
      stage_rows(machine_.isa, a, block, a_pitch_, product.rows, terms);
      if (streams_a_ && a.row_stride == terms) {
        product.upcoming = upcoming_floats(a.from(product.rows, 0).data, product.rows * terms);
      }
    }
  }

  void multiply_packed(Product& product, const float* packed, Range terms, float* widened) const {
    const Range columns = contraction_.columns_of(product.panels);
    product.b = packed + contraction_.packed_floats(layout_.k, columns.begin);
    product.b_depth = contraction_.steps(layout_.k);
    product.first_step = contraction_.steps(terms.begin);
    product.b_next = terms.end == layout_.k ? packed + contraction_.packed_floats(layout_.k, columns.end)
                                            : product.b + contraction_.packed_floats(
                                                              terms.end, contraction_.width_of(product.panels.begin));
    product.widened = widened;
    contraction_.multiply(product);
  }

  void multiply_changing(Product& product, const Arguments& arguments, const Dims& batch, Range terms,
                         int worker) const {
    const AnyMatrix b = layout_.b.at(arguments.inputs[1], batch, terms.begin, 0);
    const Index width = contraction_.panel_width();
    if (b_in_place_ && b.data.narrow()) {
      stage_rows(machine_.isa, b, b_panel_.in(arguments, worker), layout_.n, terms.size(), layout_.n);
      product.b = b_panel_.in(arguments, worker) + product.panels.begin * width;
      product.b_step = layout_.n;
      return contraction_.multiply(product);
    }
    if (b_in_place_ && layout_.b.offset(batch, terms.end - 1, 0) + contraction_.padded_columns() <= b_end_) {
      product.b = b.data.as() + product.panels.begin * width;
      product.b_step = b.row_stride;
      return contraction_.multiply(product);
    }
    product.b_step = 0;
    contraction_.multiply_packing(product, b_panel_.in(arguments, worker), [&](Index panel, float* to) {
      contraction_.pack(b.from(0, panel * width), terms.size(), panel, to);
    });
  }

  const Machine& machine_;
  MatmulLayout layout_;
  bool constant_;
  Contraction contraction_;
  FusedEpilogue epilogue_;
  bool dots_;
  /// The terms in one block of the sum.
  Index depth_;
  bool b_in_place_;
  bool slab_;
  Index b_end_;
  /// Whether the results pass through `c_block_` when they are finished, or are rounded on their way to the output.
  bool stages_c_;
  bool rounds_;
  /// Whether `c_block_` is used, if only between blocks of the sum.
  bool buffers_c_;
  bool copies_a_;
  bool streams_a_;
  Grid grid_;
  RowCut rows_;
  /// The rows in a block of A. Only a task with a slab has more.
  Index band_rows_;
  Index a_pitch_;
  Index c_pitch_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> a_block_;
  ScratchLayout::Piece<float> b_panel_;
  ScratchLayout::Piece<float> c_block_;
  ScratchLayout::Piece<float> bias_;
  PackedWeights weights_;
};

}  // namespace

Planned plan_matmul_tiles(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<MatmulTiles>(problem, machine, MatmulLayout(problem));
}

}  // namespace ranvier::detail::cpu

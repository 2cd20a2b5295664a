// The weight gradient of any convolution, as a sum over pixels of outer products. A matmul with a transposed left
// operand is the pointwise case.
//
// One operand gives the rows of the kernel's tiles and the other their vectors, whichever wastes less of the lanes and
// suits the weight's layout. A task takes a block of the gradient through boxes of pixels, and fetches each box while
// it works on the one before.
#include <cmath>

#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/conv/sliced_sums.hpp"
#include "cpu/plans/conv/weight_operand.hpp"
#include "cpu/plans/conv/weight_results.hpp"
#include "cpu/plans/matmul_layout.hpp"
#include "cpu/plans/packed_weights.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

constexpr Index most_stretches = 2048;
/// Cycles to find a box's data, and to stage one float of it.
constexpr double box_cycles = 400;
constexpr double stage_cycles = 0.3;
/// Cycles for each float of a block that goes to the weight: along the vectors, across them, or tap by tap.
constexpr double copy_cycles = 0.15;
constexpr double transpose_cycles = 0.6;
constexpr double scatter_cycles = 1.5;
/// Cycles for a line that two cores write.
constexpr double contested_line_cycles = 150;

/// The output's gradient is read pixel by pixel.
ConvGeometry pixels_of(const ConvGeometry& geometry) {
  ConvGeometry pixels{.groups = geometry.groups, .input_channels = geometry.output_channels};
  for (int axis = 0; axis < pixel_axes; ++axis)
    pixels.axes[axis].input = pixels.axes[axis].output = geometry.axes[axis].output;
  return pixels;
}

bool repeats_pixels(const TensorSpec& image) {
  for (int axis = 0; axis < image.rank(); ++axis) {
    if (axis != 1 && image.shape[axis] > 1 && image.strides[axis] == 0) return true;
  }
  return false;
}

class WeightDirect final : public Plan {
 public:
  WeightDirect(const Machine& machine, const ConvGeometry& geometry, const TensorSpec& grad_output,
               const TensorSpec& input, const TensorSpec& weight, const char* name)
      : machine_(machine),
        name_(name),
        products_(machine),
        dy_(0, grad_output, pixels_of(geometry)),
        x_(1, input, geometry),
        filter_(weight, geometry),
        taps_(geometry.taps()),
        pixels_(geometry.product(&ConvAxis::output)),
        x_gives_vectors_(whole_cycles(true) <= whole_cycles(false)) {
    choose_boxes(repeats_pixels(grad_output) && repeats_pixels(input) ? most_equal_terms : most_outer_pixels);
    choose_blocks();
    // Narrow floats are widened as they are packed, which vectors always can be.
    WeightOperand& rows = x_gives_vectors_ ? dy_ : x_;
    const Index row_parts = x_gives_vectors_ ? dy_parts_ : x_parts_;
    const Index shortest_run = rows.channels_in(rows.units() / row_parts) - (row_parts > 1 ? line_floats : 0);
    if (rows.narrow() && !(packs_rows() && shortest_run >= least_narrow_run)) rows.stage();

    const auto [inputs, outputs] = largest_block();
    const PerAxis kernel = sizes_of(geometry, &ConvAxis::kernel);
    if (x_gives_vectors_) {
      block_ = {dense_strides(kernel, inputs), 1, spread_pitch(taps_ * inputs)};
      block_floats_ = outputs * block_.output;
    } else {
      // Rows lie in the weight's own order, so that they transpose as one matrix.
      const Index pitch = spread_pitch(outputs);
      block_ = taps_inside() && !x_.joins_taps() ? Places{dense_strides(kernel, pitch), taps_ * pitch, 1}
                                                 : Places{dense_strides(kernel, inputs * pitch), pitch, 1};
      block_floats_ = taps_ * inputs * pitch;
    }
    if (slices_ > 1) sums_ = SlicedSums(machine, scratch_, work(block_floats_));
    const int workers = slices_ > 1 ? sums_.workers() : shared_ ? machine.threads() : 1;
    if (slices_ == 1 && (!finishes() || boxes_.count() > 1))
      block_buffer_ = add_worker_buffers(scratch_, block_floats_, workers);
    x_.reserve(scratch_, workers, boxes_.largest(), inputs);
    dy_.reserve(scratch_, workers, boxes_.largest(), outputs);
    panel_ = add_worker_buffers(scratch_, box_pixels() * products_.most_panel_width(), workers);
    packs_rows_ = packs_rows();
    if (packs_rows_) packed_rows_ = add_worker_buffers(scratch_, packed_row_floats({inputs, outputs}), workers);
    tables_ = add_worker_buffers<Index>(scratch_, 3 * taps_, workers);
    prefetches_ =
        element_count(input.shape) + element_count(grad_output.shape) > machine.l2_bytes / Index{sizeof(float)} / 2;
    if (prefetches_) stretches_ = add_worker_buffers<PrefetchCursor::Stretch>(scratch_, most_stretches, workers);
  }

  void run(const Arguments& arguments) const override {
    if (slices_ > 1) {
      return sums_.run(
          arguments,
          [&](Index block, Range boxes, float* sums, int worker) { sum(arguments, block, boxes, sums, false, worker); },
          [&](Index block, const float* sums, int /*worker*/) { write(arguments, block_at(block), sums); });
    }
    run_tasks(machine_, block_count(), shared_, [&](Index block, int worker) {
      float* const sums = block_buffer_.in(arguments, worker);
      if (pixels_ > 0) {
        sum(arguments, block, {0, boxes_.count()}, sums, finishes(), worker);
      } else {
        std::fill_n(sums, block_floats_, 0.0F);
      }
      if (!finishes()) write(arguments, block_at(block), sums);
    });
  }
  std::string kernel() const override { return name_; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  struct Block {
    Index group;
    Range inputs;
    Range outputs;
  };
  struct Channels {
    Index inputs;
    Index outputs;
  };
  /// The strides of some sums.
  struct Places {
    PerAxis taps;
    Index input;
    Index output;
  };

  Index cache_floats() const { return block_cache_floats(machine_); }
  Index box_pixels() const { return volume(boxes_.largest()); }
  Channels all_channels() const { return {x_.channels(), dy_.channels()}; }
  Channels largest_block() const {
    return {x_.channels_in(ceil_div(x_.units(), x_parts_)), dy_.channels_in(ceil_div(dy_.units(), dy_parts_))};
  }
  Places weight_places() const { return {filter_.tap_strides, filter_.input_stride, filter_.output_stride}; }
  bool taps_inside() const {
    return taps_ > 1 && std::abs(filter_.input_stride) > std::abs(filter_.tap_strides[width_axis]);
  }
  /// Whether the kernel can store to the weight itself.
  bool fits_weight(bool x_gives_vectors) const {
    return (x_gives_vectors ? filter_.input_stride : filter_.output_stride) == 1 &&
           (!x_.joins_taps() || filter_.tap_strides[width_axis] == x_.channels() * filter_.input_stride);
  }
  bool finishes() const { return pixels_ > 0 && fits_weight(x_gives_vectors_); }
  Index row_step(Channels block) const {
    return x_gives_vectors_ ? dy_.pixel_step(block.outputs) : x_.pixel_step(block.inputs);
  }
  Runs columns_of(Channels block) const { return x_gives_vectors_ ? x_.runs(block.inputs) : dy_.runs(block.outputs); }
  Index packed_row_floats(Channels block) const {
    if (!products_.packs_rows(row_step(block), columns_of(block))) return 0;
    return OuterProducts::packed_floats(x_gives_vectors_ ? dy_.runs(block.outputs) : x_.runs(block.inputs),
                                        box_pixels());
  }
  bool packs_rows() const {
    const Index floats = packed_row_floats(largest_block());
    return floats > 0 && floats <= cache_floats() / 4;
  }

  double pixel_cycles(bool x_gives_vectors, Channels block) const {
    return x_gives_vectors ? products_.cycles(dy_.runs(block.outputs), x_.runs(block.inputs))
                           : products_.cycles(x_.runs(block.inputs), dy_.runs(block.outputs));
  }
  double write_cycles(bool x_gives_vectors, Channels block) const {
    const double each = fits_weight(x_gives_vectors) ? copy_cycles
                        : x_gives_vectors            ? scatter_cycles
                                                     : transpose_cycles;
    return each * static_cast<double>(taps_ * block.inputs * block.outputs);
  }
  double whole_cycles(bool x_gives_vectors) const {
    return static_cast<double>(pixels_) * pixel_cycles(x_gives_vectors, all_channels()) +
           write_cycles(x_gives_vectors, all_channels());
  }
  /// The floats of each operand that a block reads for one box.
  Channels box_floats(Channels block) const { return {window_pixels_ * block.inputs, box_pixels() * block.outputs}; }
  double block_cycles(Channels block) const {
    const auto [x_floats, dy_floats] = box_floats(block);
    const auto boxes = static_cast<double>(boxes_.count());
    const double arithmetic = static_cast<double>(pixels_) * pixel_cycles(x_gives_vectors_, block);
    const double fetching = fetch_cycles * boxes * static_cast<double>(x_floats + dy_floats);
    const Index staged = (x_.staged() ? x_floats : 0) + (dy_.staged() ? dy_floats : 0);
    // The lesser is partly hidden under the greater.
    return std::max(arithmetic, fetching) + std::min(arithmetic, fetching) / 2 +
           boxes * (box_cycles + stage_cycles * static_cast<double>(staged)) + write_cycles(x_gives_vectors_, block);
  }

  SlicedSums::Work work(Index block_floats) const {
    return {.blocks = block_count(),
            .block_floats = block_floats,
            .boxes = boxes_.count(),
            .block_cycles = block_cycles(largest_block()),
            .slices = slices_,
            .clears = false};
  }

  /// A box is as deep as the kernel likes, as long as it leaves most of the cache to a square block or to the whole
  /// gradient.
  void choose_boxes(Index limit) {
    const Index beside_square = static_cast<Index>(std::sqrt(static_cast<double>(cache_floats()))) / 4;
    const Index beside_whole = cache_floats() / 6 / (x_.channels() + dy_.channels());
    const Index most = std::min({products_.best_pixels(row_step(all_channels()), columns_of(all_channels()),
                                                       (x_gives_vectors_ ? x_ : dy_).narrow()),
                                 std::max(beside_square, beside_whole), limit});
    const PerAxis sizes = sizes_of(x_.geometry(), &ConvAxis::output);
    const Index channels = std::min(x_.channels(), WeightOperand::few_channels);
    boxes_ = BoxGrid(sizes, most_pixels_that_fit(sizes, most, [&](const PerAxis& box) {
                       return Window::pixels(x_.geometry(), box) * channels <= cache_floats() / 4;
                     }));
    window_pixels_ = pixels_ > 0 ? Window::pixels(x_.geometry(), boxes_.largest()) : 0;
  }

  /// A block's sums, its box and the part of the next that has arrived leave a third of the cache free. More tasks come
  /// from slices of a long sum, and from smaller blocks of a short one, whose operands are cheaper to read again than
  /// its results.
  void choose_blocks() {
    const auto fewer_units = [](Index units, Index parts) { return ceil_div(units, ceil_div(units, parts) - 1); };
    Channels block = largest_block();
    for (; x_parts_ < x_.units() || dy_parts_ < dy_.units(); block = largest_block()) {
      const auto [x_floats, dy_floats] = box_floats(block);
      const Index floats =
          taps_ * block.inputs * block.outputs + packed_row_floats(block) + 3 * (x_floats + dy_floats) / 2;
      if (floats <= cache_floats() * 11 / 16) break;
      // Rows cost twice as much to read again as vectors, since they are packed in a pass of their own.
      const bool x_costs_more = x_gives_vectors_ ? x_floats > 2 * dy_floats : 2 * x_floats > dy_floats;
      const bool cuts_x = dy_parts_ == dy_.units() || (x_parts_ < x_.units() && x_costs_more);
      Index& parts = cuts_x ? x_parts_ : dy_parts_;
      const Index units = (cuts_x ? x_ : dy_).units();
      parts = floats > 2 * cache_floats() ? std::min(2 * parts, units) : fewer_units(units, parts);
    }

    const Index groups = x_.geometry().groups;
    slices_ =
        SlicedSums::slices_for(work(taps_ * block.inputs * block.outputs), groups * x_.units() * dy_.units() >= 8);

    const auto cut_x = [&](Index most) {
      const Index parts = ceil_div(x_.units(), most);
      return RowCut{parts, ceil_div(x_.units(), parts)};
    };
    const auto task_cycles = [&](Index x_units, Index dy_units) {
      const Channels part{x_.channels_in(x_units), dy_.channels_in(dy_units)};
      // A unit is half a line of a narrow weight, so blocks that lie side by side fight over a line of each row.
      const bool fights = is_narrow_float(filter_.dtype) && filter_.input_stride == 1 && x_units < x_.units();
      const double fighting = fights ? contested_line_cycles * static_cast<double>(taps_ * part.outputs) : 0;
      return (block_cycles(part) + fighting) / static_cast<double>(slices_);
    };
    const Grid grid = choose_grid({groups * slices_, x_.units(), ceil_div(x_.units(), x_parts_), dy_.units(),
                                   ceil_div(dy_.units(), dy_parts_), cut_x, task_cycles},
                                  machine_.threads());
    x_parts_ = cut_x(grid.most_rows).blocks;
    dy_parts_ = grid.column_parts;
    shared_ = grid.shared;
  }

  Index block_count() const { return x_.geometry().groups * x_parts_ * dy_parts_; }
  Block block_at(Index index) const {
    const Index row = index / x_parts_;
    return {row / dy_parts_, x_.part(x_parts_, index % x_parts_), dy_.part(dy_parts_, row % dy_parts_)};
  }

  /// Leaves a block's sums over some boxes in `buffer`, or else in the weight.
  void sum(const Arguments& arguments, Index number, Range boxes, float* buffer, bool to_weight, int worker) const {
    const Block block = block_at(number);
    Index* const tables = tables_.in(arguments, worker);
    x_.list_runs(tables);
    const auto sums_at = [&](AnyFloats data, const Places& places, Index* offsets) {
      list_pixels(x_.run_taps(), places.taps, offsets);
      return x_gives_vectors_ ? ProductSums{data, one_segment.data(), offsets, places.output}
                              : ProductSums{data, offsets, one_segment.data(), places.input};
    };
    const ProductSums partial = sums_at(buffer, block_, tables + taps_);
    const ProductSums whole =
        to_weight ? sums_at(weights_of(arguments, block), weight_places(), tables + 2 * taps_) : partial;
    const PackingRoom room{packs_rows_ ? packed_rows_.in(arguments, worker) : nullptr, panel_.in(arguments, worker)};
    const TransposeKernels& copies = transpose_kernels(machine_.isa);

    Box next_box = boxes_.box(boxes.begin);
    for (Index index = boxes.begin; index < boxes.end; ++index) {
      const Box box = next_box;
      const Factor x = x_.read(arguments, box, block.group, block.inputs, tables, copies, worker);
      const Factor dy = dy_.read(arguments, box, block.group, block.outputs, one_segment.data(), copies, worker);

      PrefetchList upcoming({stretches_.in(arguments, worker), prefetches_ ? std::size_t{most_stretches} : 0});
      // After the last box comes the first of the next task, which this thread is likely to take.
      const bool more = index + 1 < boxes.end;
      const Index next_number = more ? number : number + 1 < block_count() ? number + 1 : 0;
      const Index next_index = more || next_number == 0 ? index + 1 : boxes.begin;
      if (more || (prefetches_ && next_index < boxes_.count())) {
        next_box = boxes_.box(next_index);
        if (prefetches_) {
          const Block next = more ? block : block_at(next_number);
          x_.prefetch(arguments, next_box, next.group, next.inputs, upcoming);
          dy_.prefetch(arguments, next_box, next.group, next.outputs, upcoming);
        }
      }
      products_.multiply(x_gives_vectors_ ? dy : x, x_gives_vectors_ ? x : dy, sizes_of(box),
                         index > boxes.begin ? partial : ProductSums{}, more ? partial : whole, upcoming, room);
    }
  }

  AnyFloats weights_of(const Arguments& arguments, const Block& block) const {
    return AnyFloats(arguments.outputs[0], filter_.dtype) +
           filter_.offset(block.group, block.outputs.begin, block.inputs.begin);
  }

  void write(const Arguments& arguments, const Block& block, const float* sums) const {
    // Axes merge only if they are added in the weight's own order.
    StagedBox box;
    box.add_axis(block.outputs.size(), filter_.output_stride, block_.output);
    if (taps_inside()) box.add_axis(block.inputs.size(), filter_.input_stride, block_.input);
    for (int axis = 1; axis < pixel_axes; ++axis)
      box.add_axis(x_.geometry().axes[axis].kernel, filter_.tap_strides[axis], block_.taps[axis]);
    if (!taps_inside()) box.add_axis(block.inputs.size(), filter_.input_stride, block_.input);
    box.copy_out(sums, weights_of(arguments, block), transpose_kernels(machine_.isa));
  }

  const Machine& machine_;
  const char* name_;
  OuterProducts products_;
  WeightOperand dy_;
  WeightOperand x_;
  Filter filter_;
  Index taps_;
  Index pixels_;
  bool x_gives_vectors_;
  BoxGrid boxes_;
  Index window_pixels_ = 0;
  Index x_parts_ = 1;
  Index dy_parts_ = 1;
  Index slices_ = 1;
  bool shared_ = false;
  bool prefetches_ = false;
  bool packs_rows_ = false;
  Places block_{};
  Index block_floats_ = 0;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> block_buffer_;
  ScratchLayout::Piece<float> panel_;
  ScratchLayout::Piece<float> packed_rows_;
  ScratchLayout::Piece<Index> tables_;
  ScratchLayout::Piece<PrefetchCursor::Stretch> stretches_;
  SlicedSums sums_;
};

Planned plan_sums(const Problem& problem, const Machine& machine) {
  const Specs inputs = problem.inputs;
  return std::make_unique<WeightDirect>(machine, join_rows(geometry_of(problem), Image(inputs[1]), Image(inputs[0])),
                                        inputs[0], inputs[1], problem.outputs[0], "direct");
}

}  // namespace

Planned plan_conv_weight_direct(const Problem& problem, const Machine& machine) {
  return plan_weight_gradient(problem, machine, plan_sums);
}

Planned plan_matmul_outer(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  if (!problem.epilogue.empty() || problem.accumulate || problem.inputs[2].defined()) return "it fuses nothing";
  if (PackedWeights::constant(problem)) return "a constant operand is better packed";
  const MatmulLayout layout(problem);
  if (element_count(layout.batch) != 1) return "it is for a single matrix";
  if (layout.a.column_stride == 0 || layout.b.row_stride == 0) return "an operand repeats along the sum";
  if (layout.a.row_stride != 1) return "the left operand is not transposed";
  if (layout.b.column_stride != 1) return "the rows of the right operand are not contiguous";

  ConvGeometry geometry{.input_channels = layout.n, .output_channels = layout.m};
  geometry.axes[width_axis] = {layout.k, layout.k};
  return std::make_unique<WeightDirect>(
      machine, geometry,
      TensorSpec{problem.inputs[0].dtype, {1, layout.m, layout.k}, {0, layout.a.row_stride, layout.a.column_stride}},
      TensorSpec{problem.inputs[1].dtype, {1, layout.n, layout.k}, {0, layout.b.column_stride, layout.b.row_stride}},
      TensorSpec{problem.outputs[0].dtype, {layout.m, layout.n, 1}, {layout.c.row_stride, layout.c.column_stride, 0}},
      "outer products");
}

}  // namespace ranvier::detail::cpu

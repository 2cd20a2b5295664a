// Exact 8-bit convolution and matmul. A task takes a box of rows through some strips of columns.
//
// Tiles multiply the stored values, shifted to the signs that they take. The zero points come out afterwards:
//
//   Σ (a − za)(b − zb) = Σ a·b − za · Σ (b − zb) − zb · Σ a
//
// Packing sums the columns of B, so the middle term is where a sum starts. The last is needed only where zb is not 0,
// and then Σ a is one more product, with a vector of ones. Any of these may wrap around, but their total fits.
#include "base/element.hpp"
#include "cpu/plans/packed_weights.hpp"
#include "cpu/plans/quantized/byte_window.hpp"
#include "cpu/plans/quantized/copy_along.hpp"
#include "cpu/plans/quantized/parameters.hpp"
#include "cpu/plans/quantized/product_results.hpp"
#include "cpu/plans/quantized/strip_product.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

using Input = QuantizedInput;
using Columns = std::array<std::int32_t, strip_columns>;

constexpr Index most_box_rows = 1024;

class QuantizedProduct final : public Plan {
 public:
  QuantizedProduct(const Problem& problem, const Machine& machine)
      : machine_(machine),
        kernels_(byte_kernels(machine.isa)),
        shape_(ProductShape::of(problem, kernels_.lanes)),
        parameters_(problem, shape_.result),
        strips_(ceil_div(shape_.columns(), strip_columns)),
        constant_(PackedWeights::constant(problem)),
        grid_(choose_tasks()),
        workers_(grid_.shared ? machine.threads() : 1),
        boxes_(sizes_of(shape_.geometry, &ConvAxis::output), grid_.most_rows),
        rows_(volume(boxes_.largest())),
        window_(shape_, boxes_.largest(),
                StripProduct::converts(machine, problem.inputs[Input::values].dtype, shape_.channels()), machine.isa),
        weights_(shape_, problem.inputs[Input::weights].dtype, window_.tap_steps(), machine, constant_),
        product_(machine, problem.inputs[Input::values].dtype, shape_.channels(), weights_, rows_, window_.most_bytes(),
                 scratch_, workers_),
        results_(problem, machine, shape_, boxes_.largest(), scratch_, workers_),
        packs_late_(!constant_ && boxes_.count() <= 2),
        has_weight_zero_points_(weights_.shift() != 0 || problem.inputs[Input::weight_zero_point].defined()),
        matrix_bytes_(weights_.matrix_bytes()),
        window_buffer_(add_worker_buffers<std::uint8_t>(scratch_, window_.buffer_bytes(), workers_)) {
    if (grid_.column_parts > 1) last_rows_ = add_worker_buffers<LastRows>(scratch_, 1, workers_);
    if (constant_) {
      kept_ = &problem.constants->packed("bytes", weights_.parameters());
      constants_ = problem.constants;
    } else if (packs_late_) {
      packed_ = scratch_.add<std::byte>(weights_.strip_bytes(std::min(shape_.columns(), strip_columns)), workers_);
    } else {
      packed_ = scratch_.add<std::byte>(packed_bytes());
    }
    if (has_weight_zero_points_) {
      ones_ = scratch_.add<std::byte>(weights_.strip_bytes(1), workers_);
      window_sums_ = scratch_.add<std::int32_t>(rows_ * kernels_.lanes, workers_);
    }
    // Boxes differ only along their outermost axis, so the rows of each are the first rows of the largest.
    tables_ = std::make_unique_for_overwrite<Index[]>(static_cast<std::size_t>((shape_.by_row() ? 3 : 2) * rows_));
    list_pixels(boxes_.largest(), window_.output_steps(), tables_.get());
    list_pixels(boxes_.largest(), results_.strides(), tables_.get() + rows_);
    if (shape_.by_row()) list_pixels(boxes_.largest(), shape_.bias.image.strides, tables_.get() + 2 * rows_);
  }

  void run(const Arguments& arguments) const override {
    const std::byte* packed = constant_ ? kept() : packs_late_ ? nullptr : packed_.in(arguments);
    if (!constant_ && !packs_late_) pack(arguments.inputs[Input::weights], packed_.in(arguments));
    for (int worker = 0; grid_.column_parts > 1 && worker < workers_; ++worker)
      new (last_rows_.in(arguments, worker)) LastRows;
    run_quantized_tasks(machine_, grid_.tasks, grid_.shared,
                        [&](Index task, int worker) { run_task(arguments, packed, task, worker); });
  }
  void prepare() const override {
    if (constant_) kept();
  }
  std::string kernel() const override { return machine_.dots.int8 ? "bytes_dot" : "bytes"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }
  bool needs_only_packed(std::size_t input) const override { return constant_ && input == Input::weights; }
  bool reads_before_writing(std::size_t /*input*/) const override { return true; }

 private:
  /// What the strips of one task share.
  struct Task {
    const Requantization& how;
    const Box& box;
    StripProduct::Rows rows;
    const std::int32_t*& window_sums;
  };
  /// What a worker has made of a box. Its next task is likely to have the same one, with other strips.
  struct LastRows {
    Index box = -1;
    StripProduct::Forms forms;
    const std::int32_t* window_sums = nullptr;
  };

  Grid choose_tasks() const {
    const PerAxis outputs = sizes_of(shape_.geometry, &ConvAxis::output);
    const Index copies_of_window = machine_.dots.int8 ? 1 : 2;
    // The window stays in L2 while the strips pass by, but a box is never so small that they cannot be fetched in time.
    const Index most_rows = most_pixels_that_fit(outputs, most_box_rows, [&](const PerAxis& box) {
      return volume(box) <= 64 || ByteWindow::bytes_read(shape_, box) * copies_of_window <= machine_.l2_bytes * 2 / 5;
    });
    const PerAxis largest = BoxGrid(outputs, most_rows).largest();
    constexpr double byte_cycles = fetch_cycles / sizeof(float);
    const bool padded = std::ranges::any_of(shape_.geometry.axes, &ConvAxis::padded);
    const double passes = static_cast<double>(copies_of_window) + (padded ? 1 : 0);
    const double row_cycles = passes * byte_cycles * static_cast<double>(ByteWindow::bytes_read(shape_, largest)) /
                              static_cast<double>(volume(largest));
    const auto terms = static_cast<double>(shape_.geometry.taps() * shape_.channels());
    const double vectors =
        static_cast<double>(ceil_div(shape_.columns(), kernels_.lanes)) / static_cast<double>(strips_);
    const double vector_cycles = terms / step_terms * (machine_.dots.int8 ? 0.5 : 1.25) + 4;
    const double strip_cycles = vectors * kernels_.lanes * terms * byte_cycles * (constant_ ? 0.5 : 3) + 200;
    const auto cut_rows = [&](Index most) { return BoxGrid(outputs, most).cut(); };
    // The tasks that a worker has of one box share the cost of its rows.
    const auto task_cycles = [&](Index rows, Index strips) {
      return static_cast<double>(strips) * (strip_cycles + static_cast<double>(rows) * vectors * vector_cycles) +
             static_cast<double>(rows) * row_cycles *
                 std::min(1.0, static_cast<double>(strips * machine_.threads()) / static_cast<double>(strips_));
    };
    return choose_grid(
        {element_count(shape_.copies), volume(outputs), most_rows, strips_, strips_, cut_rows, task_cycles},
        machine_.threads());
  }

  Range columns_of(Index strip) const { return block_of(shape_.columns(), strip_columns, strip); }
  Index packed_bytes() const { return checked_multiply(element_count(shape_.matrices), matrix_bytes_); }
  const std::byte* kept() const {
    return kept_->get(packed_bytes(), [&](std::byte* to) {
      const Tensor source = constants_->source(Input::weights);
      pack(source.data<const void>(), to);
      if (constants_->releases_sources()) constants_->release(Input::weights, unpacker(to, source.dtype()));
    });
  }
  Constants::Rebuild unpacker(const std::byte* packed, DType dtype) const {
    return [&machine = machine_, shape = shape_, tap_steps = window_.tap_steps(), packed, dtype](void* source) {
      const ByteWeights form(shape, dtype, tap_steps, machine, true);
      for (Index matrix = 0; matrix < element_count(shape.matrices); ++matrix) {
        const Index offset = offset_of(unravel(matrix, shape.matrices), shape.weights.copy_strides);
        for (Index strip = 0; strip * strip_columns < shape.columns(); ++strip) {
          const std::byte* from = packed + matrix * form.matrix_bytes() + form.strip_offset(strip);
          form.unpack(*reinterpret_cast<const PackedStrip*>(from), block_of(shape.columns(), strip_columns, strip),
                      static_cast<std::uint8_t*>(source) + offset);
        }
      }
    };
  }

  void pack(const void* weights, std::byte* packed) const {
    const bool shared = worth_sharing(fetch_cycles * static_cast<double>(packed_bytes()));
    run_quantized_tasks(machine_, element_count(shape_.matrices) * strips_, shared, [&](Index task, int /*worker*/) {
      const Index matrix = task / strips_;
      const Index strip = task % strips_;
      pack_strip(weights, unravel(matrix, shape_.matrices), strip,
                 packed + matrix * matrix_bytes_ + weights_.strip_offset(strip));
    });
  }
  void pack_strip(const void* weights, const Dims& matrix, Index strip, std::byte* to) const {
    weights_.pack(static_cast<const std::uint8_t*>(weights) + offset_of(matrix, shape_.weights.copy_strides),
                  columns_of(strip), *new (to) PackedStrip);
  }

  void run_task(const Arguments& arguments, const std::byte* packed, Index index, int worker) const {
    const Range strips = even_part(strips_, grid_.column_parts, index % grid_.column_parts);
    index /= grid_.column_parts;
    LastRows only;
    LastRows& last = grid_.column_parts > 1 ? *last_rows_.in(arguments, worker) : only;
    const bool same_box = std::exchange(last.box, index) == index;
    // Groups share cache lines, so those of one box go to one core. A matmul's copies share their weights.
    const bool grouped = shape_.channels_per_copy > 0;
    const Index inner = grouped ? shape_.copies[0] : boxes_.count();
    const Box box = boxes_.box(grouped ? index / inner : index % inner);
    index = grouped ? index % inner : index / inner;
    const Dims copy = unravel(index, shape_.copies);
    Index matrix = 0;
    for (int axis = 0; axis < copy.size(); ++axis) {
      if (shape_.matrices[axis] > 1) matrix = matrix * shape_.matrices[axis] + copy[axis];
    }

    Requantization how =
        parameters_.with_bias_moved(parameters_.read(arguments), offset_of(copy, shape_.bias.copy_strides));
    how.dtype = results_.dtype();
    const auto* input = arguments.input<const std::uint8_t>(Input::values) + offset_of(copy, shape_.input.copy_strides);
    if (!same_box)
      last = {last.box, {window_.read(input, box, how.zero_point.bytes[0], window_buffer_.in(arguments, worker))}};
    Task task{how, box, {arguments, worker, tables_.get(), volume(sizes_of(box)), last.forms}, last.window_sums};

    for (Index strip = strips.begin; strip < strips.end; ++strip) {
      const std::byte* weights = packed_.in(arguments, worker);
      const std::byte* next = nullptr;
      if (packs_late_) {
        pack_strip(arguments.inputs[Input::weights], copy, strip, packed_.in(arguments, worker));
      } else {
        weights = packed + matrix * matrix_bytes_ + weights_.strip_offset(strip);
        if (strips_ > 1)
          next = packed + matrix * matrix_bytes_ + weights_.strip_offset(strip + 1 < strips_ ? strip + 1 : 0);
      }
      const Range columns = columns_of(strip);
      run_strip(task, *reinterpret_cast<const PackedStrip*>(weights), next,
                {copy, box, columns, index * shape_.channels_per_copy + columns.begin});
    }
  }

  void run_strip(Task& task, const PackedStrip& strip, const void* next, const ProductResults::Strip& place) const {
    const Arguments& arguments = task.rows.arguments;
    const Index columns = place.columns.size();
    const Range channels{place.channel, place.channel + columns};
    alignas(cache_line_bytes) Columns zero_points;
    alignas(cache_line_bytes) Columns centred_sums;
    const bool off_centre = has_weight_zero_points_ && centre(task.how, channels, strip, zero_points, centred_sums);
    if (off_centre && !task.window_sums) task.window_sums = sum_windows(task.rows);
    const std::int32_t* column_sums = off_centre ? centred_sums.data() : strip.column_sums.data();

    StripFactors factors;
    const auto set_factors = [&](const Requantization& how, Index row, StripFactors& to) {
      kernels_.factors(how, row, channels, how.zero_point[row] + product_.shift(), column_sums, to);
    };
    set_factors(task.how, 0, factors);
    if (shape_.starts_by_row) factors.start.fill(0);

    void* const results = results_.target(arguments, task.rows.worker, place);
    const Index* const result_rows = tables_.get() + rows_;
    product_.multiply(task.rows, strip, columns, factors.start.data(), next, [&](Range band, std::int32_t* sums) {
      if (off_centre) {
        kernels_.subtract_products(sums, band.size(), columns, zero_points.data(),
                                   task.window_sums + band.begin * kernels_.lanes);
      }
      if (!shape_.by_row()) {
        return kernels_.finish(task.how, factors, {sums, band.size(), columns, results, result_rows + band.begin});
      }
      const Range width = task.box[width_axis];
      const Index first_bias = shape_.bias.image.offset(task.box, 0);
      StripFactors own;
      Columns minus_ones;
      minus_ones.fill(-1);
      for (Index row = band.begin; row < band.end; ++row, sums += strip_columns) {
        set_factors(parameters_.with_bias_moved(task.how, first_bias + result_rows[rows_ + row]),
                    width.begin + row % width.size(), own);
        if (shape_.starts_by_row) kernels_.subtract_products(sums, 1, columns, own.start.data(), minus_ones.data());
        kernels_.finish(task.how, own, {sums, 1, columns, results, result_rows + row});
      }
    });
    results_.complete(arguments, task.rows.worker, place);
  }

  /// Gives zb and Σ (b − zb) for a strip's packed values, and returns whether any zb is not 0.
  bool centre(const Requantization& how, Range channels, const PackedStrip& strip, Columns& zero_points,
              Columns& sums) const {
    const Index terms = shape_.geometry.taps() * shape_.geometry.input_channels;
    zero_points = sums = {};
    std::int32_t any = 0;
    for (Index j = 0; j < channels.size(); ++j) {
      any |= zero_points[j] = how.weight_zero_point[channels.begin + j] + weights_.shift();
      sums[j] = static_cast<std::int32_t>(strip.column_sums[j] - terms * zero_points[j]);
    }
    return any != 0;
  }

  /// A vector for each row, with Σ a for the group of each lane.
  const std::int32_t* sum_windows(StripProduct::Rows& rows) const {
    PackedStrip& ones = *new (ones_.in(rows.arguments, rows.worker)) PackedStrip;
    weights_.pack_ones(ones);
    std::int32_t* const totals = window_sums_.in(rows.arguments, rows.worker);
    const Index lanes = kernels_.lanes;
    static constexpr Columns zeros{};
    product_.multiply(rows, ones, lanes, zeros.data(), nullptr, [&](Range band, const std::int32_t* sums) {
      copy_along(machine_.isa, sums, totals + band.begin * lanes,
                 {{{lanes, 1, 1}, {band.size(), strip_columns, lanes}}}, sizeof(std::int32_t));
    });
    return totals;
  }

  const Machine& machine_;
  const ByteKernels& kernels_;
  ProductShape shape_;
  QuantizedParameters parameters_;
  Index strips_;
  bool constant_;
  Grid grid_;
  int workers_;
  BoxGrid boxes_;
  Index rows_;
  ScratchLayout scratch_;
  ByteWindow window_;
  ByteWeights weights_;
  StripProduct product_;
  ProductResults results_;
  /// Changing weights that few tasks share are packed by each just before use, and never make a trip through memory.
  bool packs_late_;
  bool has_weight_zero_points_;
  Index matrix_bytes_;
  ScratchLayout::Piece<std::uint8_t> window_buffer_;
  ScratchLayout::Piece<std::byte> packed_;
  ScratchLayout::Piece<std::byte> ones_;
  ScratchLayout::Piece<std::int32_t> window_sums_;
  ScratchLayout::Piece<LastRows> last_rows_;
  Constants::Packed* kept_ = nullptr;
  Constants* constants_ = nullptr;
  /// The offsets of a box's windows, of its results, and if parameters go by row, of its biases.
  std::unique_ptr<Index[]> tables_;
};

}  // namespace

Planned plan_quantized_product(const Problem& problem, const Machine& machine) {
  const bool fused = problem.accumulate || !problem.epilogue.empty();
  if (fused && !is_floating(problem.outputs[0].dtype)) return "only a float result takes an epilogue";
  const auto is_float = [](const TensorSpec& spec) { return is_floating(spec.dtype) && spec.dtype != DType::f64; };
  if (!std::ranges::all_of(problem.inputs.subspan(Input::count), is_float))
    return "its epilogue takes f32, bf16 or f16";
  return std::make_unique<QuantizedProduct>(problem, machine);
}

}  // namespace ranvier::detail::cpu

// The plans of quantize_dynamic. A few rows are measured and then quantised while they are in cache. A whole tensor
// takes two passes.
#include <algorithm>
#include <array>
#include <optional>

#include "cpu/kernels/transpose.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/quantized/byte_map.hpp"
#include "ops/quantize.hpp"

namespace ranvier::detail::cpu {
namespace {

class DynamicPlan : public Plan {
 public:
  Index scratch_bytes() const override { return scratch_.bytes(); }

 protected:
  DynamicPlan(const Problem& problem, const Machine& machine)
      : options_(problem.options<QuantizeDynamic>()),
        dtype_(problem.inputs[0].dtype),
        machine_(machine),
        kernels_(quantize_kernels(machine.isa)),
        map_(kernels_.quantize, std::array{problem.outputs.data(), problem.inputs.data()}, AffineParameter::count,
             machine.threads(), scratch_, machine) {}

  /// As the kernel does, for any strides.
  void extend_ranges(const Strided<std::byte>& input, Index rows, Index columns, FloatRange* ranges,
                     Index range_stride) const {
    const AnyMatrix values({input.data, dtype_}, input.row_stride, input.column_stride);
    if (values.column_stride == 1) return kernels_.extend_ranges(values, rows, columns, ranges, range_stride);
    constexpr Index tile_floats = 4096;
    constexpr Index most_rows = 32;
    alignas(cache_line_bytes) float buffer[tile_floats];
    const Index width = tile_floats / std::min(rows, most_rows);
    const AnyMatrix tile({buffer, dtype_}, width, 1);
    for (Index c = 0; c < columns; c += width) {
      for (Index r = 0; r < rows; r += most_rows) {
        const Index tile_rows = std::min(most_rows, rows - r);
        const Index tile_columns = std::min(width, columns - c);
        transpose_kernels(machine_.isa).copy_matrix(values.from(r, c), tile, tile_rows, tile_columns);
        kernels_.extend_ranges(tile, tile_rows, tile_columns, ranges + r * range_stride, range_stride);
      }
    }
  }

  /// Writes a scale and a zero point to the outputs, at these offsets, and to a table of parameters.
  void settle(FloatRange range, const Arguments& arguments, Index scale_offset, Index zero_point_offset, float* table,
              Index pitch) const {
    const auto [scale, zero_point] = fit_quantization(options_, range.low, range.high);
    arguments.output(1)[scale_offset] = table[AffineParameter::scale * pitch] = scale;
    arguments.output<std::uint8_t>(2)[zero_point_offset] = static_cast<std::uint8_t>(zero_point);
    table[AffineParameter::zero_point * pitch] = static_cast<float>(zero_point - least_of_8_bit(options_.output_dtype));
  }

  QuantizeDynamic options_;
  DType dtype_;
  const Machine& machine_;
  const QuantizeKernels& kernels_;
  ScratchLayout scratch_;
  ByteMap map_;
};

class WholeTensorPlan final : public DynamicPlan {
 public:
  WholeTensorPlan(const Problem& problem, const Machine& machine) : DynamicPlan(problem, machine) {
    if (element_count(problem.inputs[0].shape) == 0) return;
    blocking_.emplace(std::array{problem.outputs.data(), problem.inputs.data()});
    tasks_ = blocking_->tasks();
    ranges_ = scratch_.add<FloatRange>(tasks_);
  }

  void run(const Arguments& arguments) const override {
    FloatRange* ranges = ranges_.in(arguments);
    machine_.pool.parallel_for(tasks_, [&](Index task, int /*worker*/) {
      FloatRange range;
      blocking_->for_each_block(task, [&](const Blocking::Block& block) {
        extend_ranges(locate(block, 1, arguments.inputs[0]), block.rows, block.columns, &range, 0);
      });
      ranges[task] = range;
    });
    std::array<float, AffineParameter::count> table{};
    machine_.pool.parallel_for(1, [&](Index /*task*/, int /*worker*/) {
      FloatRange range;
      if (tasks_ > 0) kernels_.extend_ranges({&ranges->low, 0, 1}, 1, 2 * tasks_, &range, 0);
      settle(range, arguments, 0, 0, table.data(), 1);
    });
    machine_.pool.parallel_for(tasks_, [&](Index task, int worker) {
      blocking_->for_each_block(task, [&](const Blocking::Block& block) {
        map_.run({{locate(block, 0, arguments.outputs[0]), locate(block, 1, arguments.inputs[0])},
                  {table.data(), 0, 0},
                  1,
                  block.rows,
                  block.columns},
                 arguments, worker);
      });
    });
  }

  std::string kernel() const override { return "two passes"; }

 private:
  Strided<std::byte> locate(const Blocking::Block& block, std::size_t tensor, void* first) const {
    Strided<std::byte> matrix = blocking_->locate(block, tensor, static_cast<std::byte*>(first));
    matrix.data = map_.at(tensor, first, block.offsets[tensor]);
    return matrix;
  }

  /// There is none for an empty input.
  std::optional<Blocking> blocking_;
  Index tasks_ = 0;
  ScratchLayout::Piece<FloatRange> ranges_;
};

class RowsPlan final : public DynamicPlan {
 public:
  RowsPlan(const Problem& problem, const Machine& machine) : DynamicPlan(problem, machine) {
    const TensorSpec& values = problem.outputs[0];
    const TensorSpec& input = problem.inputs[0];
    columns_ = {input.shape.back(), {values.strides.back(), input.strides.back()}};
    const auto first_column = [&](const TensorSpec& spec) {
      const Dims strides(std::span(spec.strides.begin(), spec.strides.end() - 1));
      return TensorSpec{spec.dtype, problem.outputs[1].shape, strides};
    };
    const std::array firsts{first_column(values), first_column(input)};
    outer_ = coalesce_axes(std::array{firsts.data(), &firsts[1], &problem.outputs[1], &problem.outputs[2]});
    rows_ = take_axis(outer_, 0);

    const bool transposed = columns_.strides[0] != 1 || columns_.strides[1] != 1;
    group_ = std::clamp(group_elements / std::max<Index>(columns_.size, 1), transposed ? line_floats : 1, most_rows);
    groups_along_rows_ = ceil_div(rows_.size, group_);
    groups_ = groups_along_rows_ * position_count(outer_);
    tasks_ = std::min(groups_, streaming_tasks(element_count(input.shape)));
  }

  void run(const Arguments& arguments) const override {
    machine_.pool.parallel_for(tasks_, [&](Index task, int worker) {
      const Range groups = even_part(groups_, tasks_, task);
      for (Index group = groups.begin; group < groups.end; ++group) run_group(group, arguments, worker);
    });
  }

  std::string kernel() const override { return "rows"; }

 private:
  /// As f32, a group fills half of L1.
  static constexpr Index group_elements = 4096;
  static constexpr Index most_rows = 128;

  void run_group(Index group, const Arguments& arguments, int worker) const {
    const Range rows = block_of(rows_.size, group_, group % groups_along_rows_);
    Offsets offsets = offsets_at(outer_, group / groups_along_rows_);
    advance(offsets, rows_, rows.begin);
    const auto locate = [&](std::size_t tensor, void* first) {
      return Strided<std::byte>{map_.at(tensor, first, offsets[tensor]), rows_.strides[tensor],
                                columns_.strides[tensor]};
    };
    const Strided<std::byte> input = locate(1, arguments.inputs[0]);

    std::array<FloatRange, most_rows> ranges;
    extend_ranges(input, rows.size(), columns_.size, ranges.data(), 1);
    float table[AffineParameter::count * most_rows];
    for (Index r = 0; r < rows.size(); ++r) {
      settle(ranges[static_cast<std::size_t>(r)], arguments, offsets[2] + r * rows_.strides[2],
             offsets[3] + r * rows_.strides[3], table + r, most_rows);
    }
    map_.run({{locate(0, arguments.outputs[0]), input}, {table, 1, 0}, most_rows, rows.size(), columns_.size},
             arguments, worker);
  }

  /// Their operands are the values, the input, the scale and the zero point.
  Axis columns_{};
  Axis rows_{};
  Axes outer_;
  Index group_ = 0;
  Index groups_along_rows_ = 0;
  Index groups_ = 0;
  Index tasks_ = 0;
};

}  // namespace

Planned plan_quantize_dynamic(const Problem& problem, const Machine& machine) {
  // A lone row is cut among the threads like any other tensor.
  if (element_count(problem.outputs[1].shape) == 1) return std::make_unique<WholeTensorPlan>(problem, machine);
  return std::make_unique<RowsPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu

// quantize_weight, a row at a time, and dequantize_weight, a panel at a time.
#include <algorithm>
#include <ranvier/ops/weight_only.hpp>

#include "cpu/kernels/boxes.hpp"
#include "cpu/kernels/quantize_groups.hpp"
#include "cpu/kernels/transpose.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/weight_only/weight_source.hpp"

namespace ranvier::detail::cpu {
namespace {

AnyMatrix matrix_of(const void* data, const TensorSpec& spec) {
  return {{data, spec.dtype}, spec.strides[0], spec.strides[1]};
}

/// Whole rows are dealt into tasks.
struct RowTasks {
  RowTasks(const Machine& machine, Index rows, Index row_elements)
      : count(std::min(rows, streaming_tasks(rows * row_elements))), workers(count > 1 ? machine.threads() : 1) {}
  Index count;
  int workers;
};

class QuantizeRows final : public Plan {
 public:
  QuantizeRows(const Problem& problem, const Machine& machine)
      : machine_(machine),
        weight_(problem.inputs[0]),
        outputs_(problem.outputs),
        format_(WeightFormat::of(problem.options<QuantizeWeight>(), weight_.shape[1])),
        symmetric_(problem.options<QuantizeWeight>().symmetric),
        // Rows that cross the memory are read a cache line of them at a time.
        band_(weight_.strides[1] == 1 ? 1 : line_floats),
        pitch_(round_up(format_.depth, packing_step) + line_floats),
        tasks_(machine, ceil_div(weight_.shape[0], band_), band_ * format_.depth),
        values_(scratch_.add(band_ * pitch_, tasks_.workers)),
        scales_(scratch_.add(format_.groups(), tasks_.workers)),
        zero_points_(scratch_.add(round_up(format_.groups(), packing_step), tasks_.workers)),
        words_(scratch_.add<std::int32_t>(std::max(pitch_, packing_step) / 4, tasks_.workers)) {}

  void run(const Arguments& arguments) const override {
    if (symmetric_) *arguments.output<std::int8_t>(2) = 0;
    machine_.pool.parallel_for(tasks_.count, [&](Index task, int worker) {
      const Range bands = even_part(ceil_div(weight_.shape[0], band_), tasks_.count, task);
      for (Index band = bands.begin; band < bands.end; ++band)
        quantize(arguments, block_of(weight_.shape[0], band_, band), worker);
    });
  }
  std::string kernel() const override { return "rows"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  void quantize(const Arguments& arguments, Range rows, int worker) const {
    const TransposeKernels& copies = transpose_kernels(machine_.isa);
    const QuantizeGroupsKernels& kernels = quantize_groups_kernels(machine_.isa);
    const Index groups = format_.groups();
    float* values = values_.in(arguments, worker);
    float* const scales = scales_.in(arguments, worker);
    float* const zero_points = zero_points_.in(arguments, worker);
    if (format_.depth > 0) {
      copies.copy_matrix(matrix_of(arguments.inputs[0], weight_).from(rows.begin, 0), {values, pitch_, 1}, rows.size(),
                         format_.depth);
    }
    for (Index row = rows.begin; row < rows.end; ++row, values += pitch_) {
      const auto store_packed = [&](float* integers, Index count, std::size_t output) {
        if (count == 0) return;
        const Index padded = round_up(count, packing_step);
        const Dims& strides = outputs_[output].strides;
        std::fill(integers + count, integers + padded, 0.0F);
        kernels.pack(integers, padded, format_.bits, words_.in(arguments, worker));
        box_kernels(machine_.isa)
            .copy[0](words_.in(arguments, worker), arguments.output<std::uint8_t>(output) + row * strides[0],
                     {{{format_.bytes(count), 1, strides[1]}}});
      };
      kernels.round({format_.depth, format_.span(), groups, format_.bits, symmetric_, outputs_[1].dtype}, values,
                    scales, zero_points);
      store_packed(values, format_.depth, 0);
      copies.copy_matrix({scales, groups, 1}, matrix_of(arguments.outputs[1], outputs_[1]).from(row, 0), 1, groups);
      if (!symmetric_) store_packed(zero_points, groups, 2);
    }
  }

  const Machine& machine_;
  TensorSpec weight_;
  SpecList outputs_;
  WeightFormat format_;
  bool symmetric_;
  Index band_;
  Index pitch_;
  RowTasks tasks_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> values_;
  ScratchLayout::Piece<float> scales_;
  ScratchLayout::Piece<float> zero_points_;
  ScratchLayout::Piece<std::int32_t> words_;
};

class DequantizePanels final : public Plan {
 public:
  DequantizePanels(const Problem& problem, const Machine& machine)
      : machine_(machine),
        output_(problem.outputs[0]),
        weights_(problem, machine, WeightFormat::of(problem.options<DequantizeWeight>(), output_.shape[1]), 0),
        tasks_(machine, ceil_div(weights_.rows(), width), width * output_.shape[1]) {
    weights_.reserve(scratch_, width, tasks_.workers);
  }

  void run(const Arguments& arguments) const override {
    weights_.prepare();
    machine_.pool.parallel_for(tasks_.count, [&](Index task, int worker) {
      const Range panels = even_part(ceil_div(weights_.rows(), width), tasks_.count, task);
      for (Index panel = panels.begin; panel < panels.end; ++panel)
        dequantize(arguments, block_of(weights_.rows(), width, panel), worker);
    });
  }
  std::string kernel() const override { return "expanded panels"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// A panel that stays in L1.
  static constexpr Index width = line_floats;
  static constexpr Index depth = 256;

  void dequantize(const Arguments& arguments, Range rows, int worker) const {
    const PackedRows weights = weights_.get(arguments, rows, worker);
    alignas(cache_line_bytes) float panel[depth * width];
    for (Index block = 0; block * depth < weights.depth; ++block) {
      const Range ks = block_of(weights.depth, depth, block);
      weight_only_kernels(machine_.isa).expand(weights, ks, panel, width);
      transpose_kernels(machine_.isa)
          .copy_matrix({panel, 1, width}, matrix_of(arguments.outputs[0], output_).from(rows.begin, ks.begin),
                       rows.size(), ks.size());
    }
  }

  const Machine& machine_;
  TensorSpec output_;
  WeightSource weights_;
  RowTasks tasks_;
  ScratchLayout scratch_;
};

}  // namespace

Planned plan_quantize_weight(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<QuantizeRows>(problem, machine);
}

Planned plan_dequantize_weight(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<DequantizePanels>(problem, machine);
}

}  // namespace ranvier::detail::cpu

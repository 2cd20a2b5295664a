#include "cpu/plans/recurrent/sliced_weights.hpp"

#include <algorithm>
#include <cstdlib>

#include "cpu/kernels/thin.hpp"
#include "cpu/plans/grid.hpp"

namespace ranvier::detail::cpu {
namespace {

/// As in a thin matmul: up to this many rows, dot products keep up with reading the weights.
constexpr Index most_rows_in_place = 3;
/// The rows that a copy reads side by side when they run across the slices: few enough for the hardware's prefetcher.
constexpr Index packing_band = 32;

}  // namespace

WeightMatrix WeightMatrix::forward(const Problem& problem, std::size_t input, Range gates, Index units) {
  const TensorSpec& spec = problem.inputs[input];
  const Index first = gates.begin * units;
  return {input, first, first * spec.strides[0], gates.size(), units, spec.shape[1], spec.strides[0], spec.strides[1]};
}

WeightMatrix WeightMatrix::backward(const Problem& problem, std::size_t input, Range rows) {
  const TensorSpec& spec = problem.inputs[input];
  return {input,           rows.begin,     rows.begin * spec.strides[0], 1, spec.shape[1], rows.size(),
          spec.strides[1], spec.strides[0]};
}

SlicedWeights::SlicedWeights(const Problem& problem, const Machine& machine, ScratchLayout& scratch,
                             const WeightMatrix& matrix, Index slice_units, const Use& use)
    : machine_(&machine),
      matrix_(matrix),
      slice_units_(slice_units),
      slices_(ceil_div(matrix.units, slice_units)),
      contraction_(machine, width()),
      dtype_(problem.inputs[matrix.input].dtype) {
  const bool constant = problem.constants && problem.constants->has(matrix.input) && matrix.depth > 0;
  const bool narrow = is_narrow_float(dtype_) && (constant || use.products > 1) &&
                      contraction_.better_narrow(machine, slices_ * matrix.depth, use.rows);
  if (narrow) contraction_.keep_narrow(dtype_);
  widened_ = scratch.add(contraction_.widened_floats(matrix.depth), machine.threads());
  if (constant) {
    form_ = Form::kept;
    kept_ = &problem.constants->packed(narrow ? "narrow recurrent slices" : "recurrent slices",
                                       {static_cast<Index>(matrix.input), matrix.first_row, slice_units});
    snapshot_ = problem.constants->keep(matrix.input);
  } else if (use.rows <= most_rows_in_place && !use.accumulates && matrix.depth_stride == 1 && matrix.depth > 0) {
    form_ = Form::in_place;
  } else if (use.products <= 1) {
    form_ = Form::packed_each_time;
    buffer_ = scratch.add(slice_floats(), machine.threads());
  } else {
    form_ = Form::packed_first;
    buffer_ = scratch.add(checked_multiply(slices_, slice_floats()));
  }
}

double SlicedWeights::cycles(Index rows) const {
  constexpr Index steps_for_gates = 48;  // An exponential and a division take as long as this many multiply-adds.
  const double products = static_cast<double>(matrix_.depth) * contraction_.cycles_per_element(rows);
  return static_cast<double>(slices_ * width()) *
         (products + static_cast<double>(rows * steps_for_gates) / static_cast<double>(2 * contraction_.lanes()));
}

void SlicedWeights::prepare() const {
  if (form_ == Form::kept) packed_constant();
}

const float* SlicedWeights::packed_constant() const {
  const auto pack_snapshot = [&](std::byte* to) { pack_all({snapshot_, dtype_}, reinterpret_cast<float*>(to)); };
  return reinterpret_cast<const float*>(kept_->get(slices_ * slice_floats() * Index{sizeof(float)}, pack_snapshot));
}

AnyFloats SlicedWeights::load(const Arguments& arguments) const {
  if (form_ == Form::kept) return packed_constant();
  if (form_ != Form::packed_first) return {arguments.inputs[matrix_.input], dtype_};
  pack_all({arguments.inputs[matrix_.input], dtype_}, buffer_.in(arguments));
  return buffer_.in(arguments);
}

void SlicedWeights::pack_all(AnyFloats weights, float* to) const {
  // Either way, a task reads memory that is all in one piece.
  const bool in_bands = std::abs(matrix_.column_stride) < std::abs(matrix_.depth_stride);
  const Index tasks = in_bands ? ceil_div(matrix_.depth, packing_band) : slices_;
  const bool shared = worth_sharing(fetch_cycles * static_cast<double>(slices_ * slice_floats()));
  run_tasks(*machine_, tasks, shared, [&](Index task, int /*worker*/) {
    const Range slices = in_bands ? Range{0, slices_} : Range{task, task + 1};
    const Range steps = in_bands ? block_of(matrix_.depth, packing_band, task) : Range{0, matrix_.depth};
    for (Index slice = slices.begin; slice < slices.end; ++slice)
      pack(weights, slice, steps, to + slice * slice_floats());
  });
}

void SlicedWeights::pack(AnyFloats weights, Index slice, Range steps, float* to) const {
  if (steps.empty()) return;
  const Range units = units_of(slice);
  const AnyFloats from = weights + matrix_.offset + steps.begin * matrix_.depth_stride;
  for (Index panel = 0; panel < contraction_.panel_count(); ++panel) {
    const Range columns = contraction_.columns_of({panel, panel + 1});
    float* const rows = to + contraction_.packed_floats(matrix_.depth, columns.begin) +
                        contraction_.packed_floats(steps.begin, columns.size());
    const AnyFloats elements(rows, contraction_.stored());
    // Clearing also brings the panel into the cache, far sooner than the scattered stores of a transposition would.
    if (units.size() < slice_units_ || (form_ != Form::packed_each_time && matrix_.column_stride != 1))
      std::fill_n(rows, contraction_.packed_floats(steps.size(), columns.size()), 0.0F);
    for (Index gate = 0; gate < matrix_.gates; ++gate) {
      const Index first = std::max(columns.begin, gate * slice_units_);
      const Index end = std::min(columns.end, gate * slice_units_ + units.size());
      if (first >= end) continue;
      const Index column = gate * matrix_.units + units.begin + first - gate * slice_units_;
      transpose_kernels(machine_->isa)
          .copy_matrix({from + column * matrix_.column_stride, matrix_.depth_stride, matrix_.column_stride},
                       {elements + (first - columns.begin), columns.size(), 1}, steps.size(), end - first);
    }
    if (elements.narrow()) contraction_.seal_narrow(steps.size(), panel, rows);
  }
}

void SlicedWeights::multiply(const Arguments& arguments, AnyFloats loaded, const SliceProduct& product,
                             int worker) const {
  if (product.rows <= 0) return;
  if (form_ == Form::in_place) return multiply_in_place(loaded, product);
  Product whole{.a = product.a,
                .a_rows = product.a_rows,
                .rows = product.rows,
                .depth = matrix_.depth,
                .b = buffer_.in(arguments, worker),
                .panels = {0, contraction_.panel_count()},
                .c = product.c,
                .c_rows = product.c_rows,
                .finish = {.addend = product.accumulates ? product.c : nullptr},
                .widened = widened_.in(arguments, worker)};
  if (form_ == Form::packed_each_time) {
    pack(loaded, product.slice, {0, matrix_.depth}, buffer_.in(arguments, worker));
  } else {
    whole.b = loaded.as() + product.slice * slice_floats();
    if (product.upcoming >= 0) whole.b_next = loaded.as() + product.upcoming * slice_floats();
  }
  contraction_.multiply(whole);
}

void SlicedWeights::multiply_in_place(AnyFloats weights, const SliceProduct& product) const {
  const Range units = units_of(product.slice);
  for (Index gate = 0; gate < matrix_.gates; ++gate) {
    const AnyFloats rows = weights + matrix_.offset + (gate * matrix_.units + units.begin) * matrix_.column_stride;
    for (Index row = 0; row < product.rows; ++row) {
      thin_kernels(machine_->isa)
          .along_sum({product.a + product.a_rows[row], 1, 0, rows, units.size(), matrix_.column_stride, matrix_.depth,
                      product.c + product.c_rows[row] + gate * slice_units_, 0});
    }
  }
}

}  // namespace ranvier::detail::cpu

#include "cpu/plans/weight_only/weight_source.hpp"

#include <bit>

#include "cpu/kernels/boxes.hpp"

namespace ranvier::detail::cpu {

WeightSource::WeightSource(const Problem& problem, const Machine& machine, const WeightFormat& format,
                           std::size_t first_input)
    : machine_(machine), format_(format), first_input_(first_input), rows_(problem.inputs[first_input].shape[0]) {
  const Specs specs = problem.inputs.subspan(first_input, weight_parts);
  common_zero_point_ = specs[2].rank() == 0;
  const std::array columns{format.row_bytes(), format.groups(), common_zero_point_ ? 0 : format.bytes(format.groups())};
  for (std::size_t i = 0; i < weight_parts; ++i) {
    const TensorSpec& spec = specs[i];
    parts_[i] = {.dtype = spec.dtype,
                 .columns = columns[i],
                 .row_stride = spec.rank() > 0 && columns[i] > 0 ? spec.strides[0] : 0,
                 .column_stride = columns[i] <= 1    ? 1
                                  : spec.rank() == 2 ? spec.strides[1]
                                                     : 0};
    if (parts_[i].column_stride != 1 && problem.constants && problem.constants->has(first_input + i)) {
      parts_[i].kept = &problem.constants->packed("rows", {static_cast<Index>(i), columns[i]});
      parts_[i].snapshot = static_cast<const std::uint8_t*>(problem.constants->keep(first_input + i));
    }
  }
}

void WeightSource::reserve(ScratchLayout& scratch, Index most_rows, int workers) {
  for (Part& part : parts_) {
    if (part.column_stride != 1 && !part.kept)
      part.copy = scratch.add<std::uint8_t>(most_rows * part.columns * bytes_of(part.dtype), workers);
  }
}

void WeightSource::copy(const Part& part, const std::uint8_t* all, Range rows, std::uint8_t* to) const {
  const Index width = bytes_of(part.dtype);
  box_kernels(machine_.isa)
      .copy[static_cast<std::size_t>(std::countr_zero(static_cast<unsigned>(width)))](
          all + rows.begin * part.row_stride * width, to,
          {{{part.columns, part.column_stride, 1}, {rows.size(), part.row_stride, part.columns}}});
}

const std::uint8_t* WeightSource::kept(const Part& part) const {
  const Index row_bytes = part.columns * bytes_of(part.dtype);
  const auto copy_all = [&](std::byte* to) {
    machine_.pool.parallel_for(ceil_div(rows_, cache_line_bytes), [&](Index task, int /*worker*/) {
      const Range rows = block_of(rows_, cache_line_bytes, task);
      copy(part, part.snapshot, rows, reinterpret_cast<std::uint8_t*>(to) + rows.begin * row_bytes);
    });
  };
  return reinterpret_cast<const std::uint8_t*>(part.kept->get(checked_multiply(rows_, row_bytes), copy_all));
}

void WeightSource::prepare() const {
  for (const Part& part : parts_) {
    if (part.kept) kept(part);
  }
}

Strided<const std::uint8_t> WeightSource::contiguous(const Arguments& arguments, std::size_t index, Range rows,
                                                     int worker) const {
  const Part& part = parts_[index];
  const Index width = bytes_of(part.dtype);
  const std::uint8_t* all = arguments.input<std::uint8_t>(first_input_ + index);
  if (part.column_stride == 1) return {all + rows.begin * part.row_stride * width, part.row_stride, 1};
  if (part.kept) return {kept(part) + rows.begin * part.columns * width, part.columns, 1};
  copy(part, all, rows, part.copy.in(arguments, worker));
  return {part.copy.in(arguments, worker), part.columns, 1};
}

PackedRows WeightSource::get(const Arguments& arguments, Range rows, int worker) const {
  const auto values = contiguous(arguments, 0, rows, worker);
  const auto scales = contiguous(arguments, 1, rows, worker);
  const auto zero_points = contiguous(arguments, 2, rows, worker);
  return {.bits = format_.bits,
          .is_signed = parts_[0].dtype == DType::i8,
          .count = rows.size(),
          .depth = format_.depth,
          .span = format_.span(),
          .groups = format_.groups(),
          .values = values.data,
          .value_stride = values.row_stride,
          .scales = {scales.data, parts_[1].dtype},
          .scale_stride = scales.row_stride,
          .zero_points = common_zero_point_ ? nullptr : zero_points.data,
          .zero_point_stride = zero_points.row_stride,
          .common_zero_point = common_zero_point_ && zero_points.data ? *zero_points.data : std::uint8_t{0}};
}

PackedRows rows_of(PackedRows all, Range rows) {
  all.count = rows.size();
  all.values += rows.begin * all.value_stride;
  all.scales += rows.begin * all.scale_stride;
  if (all.zero_points) all.zero_points += rows.begin * all.zero_point_stride;
  return all;
}

}  // namespace ranvier::detail::cpu

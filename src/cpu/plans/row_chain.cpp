#include "cpu/plans/row_chain.hpp"

#include <algorithm>
#include <cstdint>

#include "base/shape.hpp"
#include "cpu/kernels/arrays.hpp"
#include "cpu/kernels/elementwise.hpp"
#include "cpu/plans/run_rows.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A piece of the result stays in L1 beside those of the inputs.
constexpr Index chained_piece = 1024;

/// Steps before the last write to `partial`, which may be the result.
void run_steps(std::span<const RowStep> steps, const Rows& rows, Strided<float> partial, bool streams, Isa isa) {
  AnyRows operands{.rows = rows.rows, .columns = rows.columns};
  std::ranges::copy(rows.operands, operands.operands.begin());
  int next = steps[0].kernel->operands;
  for (const RowStep& step : steps) {
    const bool last = &step == &steps.back();
    if (&step != steps.data()) {
      operands.operands[1] = partial;
      if (step.kernel->operands > 2) operands.operands[2] = rows.operands[next++];
    }
    operands.operands[0] = last ? rows.operands[0] : partial;
    const MapParameters parameters{step.options, last && streams};
    run_rows(*step.kernel, &parameters, operands, transpose_kernels(isa));
  }
}

Rows part_of(Rows rows, Range down, Range along) {
  for (Strided<float>& operand : rows.operands) {
    if (operand.data) operand.data += down.begin * operand.row_stride + along.begin * operand.column_stride;
  }
  return {rows.operands, down.size(), along.size()};
}

void run_pieces(std::span<const RowStep> steps, const Rows& rows, bool streams, Isa isa) {
  if (steps.size() == 1) return run_steps(steps, rows, {}, streams, isa);
  alignas(cache_line_bytes) float partial[2 * chained_piece];
  const Index width = rows.columns > 2 * chained_piece ? chained_piece : rows.columns;
  const Index height = ceil_div(chained_piece, width);
  for (Index r = 0; r * height < rows.rows; ++r) {
    for (Index c = 0; c * width < rows.columns; ++c) {
      const Rows piece = part_of(rows, block_of(rows.rows, height, r), block_of(rows.columns, width, c));
      run_steps(steps, piece, streams ? Strided<float>{partial, piece.columns, 1} : piece.operands[0], streams, isa);
    }
  }
}

}  // namespace

void run_chain(std::span<const RowStep> steps, const Rows& rows, bool may_stream, Isa isa) {
  const Strided<float>& result = rows.operands[0];
  // Operands that `run_rows` must gather need tiles of its choosing.
  bool plain = result.column_stride == 1 && rows.columns >= line_floats;
  bool streams = may_stream;
  for (const Strided<float>& input : std::span(rows.operands).subspan(1)) {
    plain = plain && (input.column_stride == 0 || input.column_stride == 1);
    streams = streams && input.data != result.data;
  }
  if (!plain) return run_steps(steps, rows, result, false, isa);
  if (!streams) return run_pieces(steps, rows, false, isa);

  // A long row is streamed from its first whole cache line on.
  const auto to_line = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(result.data) % cache_line_bytes);
  const Index head = rows.rows == 1 ? to_line / Index{sizeof(float)} : 0;
  if (head > 0) run_pieces(steps, part_of(rows, {0, 1}, {0, head}), false, isa);
  run_pieces(steps, part_of(rows, {0, rows.rows}, {head, rows.columns}), true, isa);
  array_kernels(isa).finish_streaming();
}

}  // namespace ranvier::detail::cpu

#include "cpu/plans/row_chain.hpp"

#include <algorithm>

#include "base/shape.hpp"
#include "cpu/kernels/elementwise.hpp"
#include "cpu/plans/run_rows.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A piece of the result stays in L1 beside those of the inputs.
constexpr Index chained_piece = 1024;
/// The width of a piece that is transposed, which leaves it enough rows to move whole cache lines.
constexpr Index transposed_piece_columns = 64;

void run_step(const RowStep& step, const AnyRows& rows, Isa isa) {
  // The f32 loop meets a narrow result only as a tile.
  const MapParameters parameters{step.options, rows.mode == StoreMode::streamed && !rows.operands[0].data.narrow()};
  run_rows(*step.kernel, &parameters, rows, transpose_kernels(isa));
}

/// Steps before the last write to `partial`, which may be the result.
void run_steps(std::span<const RowStep> steps, const AnyRows& rows, const AnyMatrix& partial, Isa isa) {
  AnyRows operands = rows;
  int next = steps[0].kernel->operands;
  for (const RowStep& step : steps) {
    const bool last = &step == &steps.back();
    if (&step != steps.data()) {
      operands.operands[1] = partial;
      if (step.kernel->operands > 2) operands.operands[2] = rows.operands[next++];
    }
    operands.operands[0] = last ? rows.operands[0] : partial;
    operands.mode = last ? rows.mode : std::min(rows.mode, StoreMode::prefetched);
    run_step(step, operands, isa);
  }
}

/// The result so far is kept `aside` in f32, or else in the result's own place.
void run_pieces(std::span<const RowStep> steps, const AnyRows& rows, bool plain, bool aside, Isa isa) {
  if (steps.size() == 1) return run_step(steps[0], rows, isa);
  if (!plain && !aside) return run_steps(steps, rows, rows.operands[0], isa);
  alignas(cache_line_bytes) float partial[2 * chained_piece];
  const Index widest = plain ? 2 * chained_piece : std::max(transposed_piece_columns, 2 * chained_piece / rows.rows);
  const Index width = plain && rows.columns > widest ? chained_piece : std::min(rows.columns, widest);
  const Index height = plain ? ceil_div(chained_piece, width) : 2 * chained_piece / width;
  for (Index r = 0; r * height < rows.rows; ++r) {
    for (Index c = 0; c * width < rows.columns; ++c) {
      const AnyRows piece = rows.part(block_of(rows.rows, height, r), block_of(rows.columns, width, c));
      run_steps(steps, piece, aside ? AnyMatrix(partial, piece.columns, 1) : piece.operands[0], isa);
    }
  }
}

}  // namespace

void run_chain(std::span<const RowStep> steps, AnyRows& rows, Isa isa) {
  if (steps.size() == 1 && rows.mode != StoreMode::streamed) return run_step(steps[0], rows, isa);
  const AnyMatrix& result = rows.operands[0];
  // Operands that `run_rows` must gather need tiles of its choosing.
  bool plain = result.column_stride == 1 && rows.columns >= line_floats;
  bool in_place = false;
  bool read_later = false;
  for (int i = 1; i < max_operands && rows.operands[i].data; ++i) {
    const AnyMatrix& input = rows.operands[i];
    plain = plain && (input.column_stride == 0 || input.column_stride == 1);
    in_place = in_place || input.data == result.data;
    read_later = read_later || (input.data == result.data && i >= steps[0].kernel->operands);
  }
  if (!plain || in_place) rows.mode = std::min(rows.mode, StoreMode::prefetched);
  const bool streams = rows.mode == StoreMode::streamed;
  const bool aside = streams || read_later || result.data.narrow();

  // A long row is streamed from its first whole cache line on.
  const Index head = streams && rows.rows == 1 ? std::min(elements_to_line(result.data), rows.columns) : 0;
  if (head > 0) {
    AnyRows first = rows.part({0, 1}, {0, head});
    first.mode = StoreMode::plain;
    run_pieces(steps, first, plain, aside, isa);
    rows = rows.part({0, 1}, {head, rows.columns});
  }
  if (rows.columns > 0) run_pieces(steps, rows, plain, aside, isa);
}

}  // namespace ranvier::detail::cpu

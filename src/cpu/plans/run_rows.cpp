#include "cpu/plans/run_rows.hpp"

#include <algorithm>

namespace ranvier::detail::cpu {
namespace {

/// 8 KB for each operand, so that the usual three or four fit in L1.
constexpr Index tile_elements = 2048;
/// A tile's width, unless it has so few rows that it can be wider. With 32 rows, both sides move whole cache lines.
constexpr Index tile_columns = 64;
constexpr Index widest_vector = 16;

/// Whether each row starts where the one before ends, so that the operand can be read as one row.
bool joins(const AnyMatrix& operand, Index columns) { return operand.row_stride == columns * operand.column_stride; }

/// `staged` has a bit for each operand that goes through a tile. If `join`, every other operand's rows join.
[[gnu::noinline]] void run_tiles(const RowKernel& kernel, const void* parameters, const AnyRows& whole, unsigned staged,
                                 bool join, const TransposeKernels& transposes) {
  alignas(cache_line_bytes) float tiles[max_operands][tile_elements];
  // An operand that repeats down the rows starts at the same place for each tile, and is copied only once.
  std::array<AnyFloats, max_operands> held{};
  const Index columns =
      std::min(whole.columns, std::max(tile_columns, tile_elements / whole.rows / widest_vector * widest_vector));
  const Index rows_that_fit = tile_elements / columns;
  const Index rows = whole.rows <= rows_that_fit ? whole.rows : rows_that_fit / widest_vector * widest_vector;

  for (Index r = 0; r < whole.rows; r += rows) {
    for (Index c = 0; c < whole.columns; c += columns) {
      const Index height = std::min(rows, whole.rows - r);
      const Index width = std::min(columns, whole.columns - c);
      Rows tile{.rows = join ? 1 : height, .columns = join ? height * width : width};
      for (int i = 0; i < kernel.operands; ++i) {
        const AnyMatrix from = whole.operands[i].from(r, c);
        tile.operands[i] = staged >> i & 1 ? Strided<float>{tiles[i], columns, 1} : from.as();
        if (!(staged >> i & 1) || (i < kernel.written && !kernel.updates)) continue;
        if (from.row_stride == 0 && held[i] == from.data) continue;
        transposes.copy_matrix(from, tile.operands[i], height, width);
        held[i] = from.data;
      }
      kernel.run(tile, parameters);
      for (int i = 0; i < kernel.written; ++i) {
        if (staged >> i & 1)
          transposes.copy_matrix({tiles[i], columns, 1}, whole.operands[i].from(r, c), height, width);
      }
    }
  }
}

}  // namespace

void run_rows(const RowKernel& kernel, const void* parameters, const AnyRows& rows,
              const TransposeKernels& transposes) {
  if (rows.rows <= 0 || rows.columns <= 0) return;
  unsigned strided = 0;
  unsigned apart = 0;
  unsigned repeated = 0;
  Rows in_place{.rows = rows.rows, .columns = rows.columns};
  for (int i = 0; i < kernel.operands; ++i) {
    const AnyMatrix& operand = rows.operands[i];
    if (operand.column_stride != 1 && (operand.column_stride != 0 || i < kernel.written)) strided |= 1U << i;
    if (operand.data.narrow()) strided |= 1U << i;
    in_place.operands[i] = operand.as();
    if (!joins(operand, rows.columns)) apart |= 1U << i;
    if (operand.row_stride == 0) repeated |= 1U << i;
  }
  if (strided == 0 && (apart == 0 || rows.rows == 1)) {
    return kernel.run({in_place.operands, 1, rows.rows * rows.columns}, parameters);
  }
  // Short ragged rows waste lanes, and in place each row's load would wait for the partial store before it.
  // Short whole rows are worth joining too if one copy of a tile serves throughout.
  const bool pays =
      rows.columns % widest_vector != 0 || ((apart & ~repeated) == 0 && rows.rows * rows.columns > 2 * tile_elements);
  const bool join = rows.columns < tile_columns && pays && (apart & 1) == 0;
  if (!join && strided == 0) return kernel.run(in_place, parameters);
  run_tiles(kernel, parameters, rows, join ? strided | apart : strided, join, transposes);
}

}  // namespace ranvier::detail::cpu

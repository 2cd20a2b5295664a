#include "cpu/plans/run_rows.hpp"

#include <algorithm>
#include <cstdint>

namespace ranvier::detail::cpu {
namespace {

/// 8 KB for each operand, so that the usual three or four fit in L1.
constexpr Index tile_elements = 2048;
/// A tile's width, unless it has so few rows that it can be wider. With 32 rows, both sides move whole cache lines.
constexpr Index tile_columns = 64;
constexpr Index widest_vector = 16;

/// Whether each row starts where the one before ends, so that the operand can be read as one row.
bool joins(const AnyMatrix& operand, Index columns) { return operand.row_stride == columns * operand.column_stride; }

class RowRunner {
 public:
  RowRunner(const RowKernel& kernel, const void* parameters, const TransposeKernels& transposes)
      : kernel_(kernel), parameters_(parameters), transposes_(transposes) {}

  void run(const AnyRows& rows) const {
    unsigned strided = 0;
    unsigned apart = 0;
    unsigned repeated = 0;
    unsigned narrow = 0;
    for (int i = 0; i < kernel_.operands; ++i) {
      const AnyMatrix& operand = rows.operands[i];
      if (operand.column_stride != 1 && (operand.column_stride != 0 || i < kernel_.written)) strided |= 1U << i;
      if (operand.data.narrow()) narrow |= 1U << i;
      if (!joins(operand, rows.columns)) apart |= 1U << i;
      if (operand.row_stride == 0) repeated |= 1U << i;
    }
    if (strided == 0 && (apart == 0 || rows.rows == 1)) {
      return run_along(rows, 1, rows.rows * rows.columns, narrow);
    }
    // Short ragged rows waste lanes, and in place each row's load would wait for the partial store before it.
    // Short whole rows are worth joining too if one copy of a tile serves throughout.
    const bool pays = rows.columns % (narrow == 0 ? widest_vector : 2 * widest_vector) != 0 ||
                      ((apart & ~repeated) == 0 && rows.rows * rows.columns > 2 * tile_elements);
    const bool join = rows.columns < tile_columns && pays && (apart & 1) == 0;
    if (!join && strided == 0) return run_along(rows, rows.rows, rows.columns, narrow);
    run_tiles(rows, join ? strided | apart : strided, narrow, join);
  }

 private:
  /// Operands that lie along the rows, as a rectangle of this size.
  [[gnu::always_inline]] void run_along(const AnyRows& given, Index rows, Index columns, unsigned narrow) const {
    if (narrow == 0 && kernel_.run) return run_f32(given, rows, columns);
    run_any_along(given, rows, columns, narrow);
  }

  [[gnu::noinline]] void run_any_along(const AnyRows& given, Index rows, Index columns, unsigned narrow) const {
    AnyRows whole{given.operands, rows, columns, given.mode};
    if (!kernel_.run_mixed) return run_tiles(whole, 0, narrow, false);
    // One long row is streamed from its first whole cache line on.
    const AnyFloats result = whole.operands[0].data;
    const bool aligns = whole.mode == StoreMode::streamed && kernel_.written > 0 && rows == 1;
    const Index begin = aligns ? std::min(elements_to_line(result), columns) : 0;
    const Index end = begin + ((columns - begin) & -kernel_.mixed_multiple);
    if (begin > 0) run_tiles(whole.part({0, rows}, {0, begin}), 0, narrow, false);
    if (end > begin) run_mixed(end - begin == columns ? whole : whole.part({0, rows}, {begin, end}));
    if (end < columns) run_tiles(whole.part({0, rows}, {end, columns}), 0, narrow, false);
  }

  [[gnu::always_inline]] void run_f32(const AnyRows& given, Index rows, Index columns) const {
    Rows typed;
    typed.rows = rows;
    typed.columns = columns;
    for (int i = 0; i < kernel_.operands; ++i) typed.operands[i] = given.operands[i].as();
    kernel_.run(typed, parameters_);
  }

  /// Gives `run_mixed` what it asks for: results that can be streamed, and repeated values in f32.
  void run_mixed(const AnyRows& whole) const {
    constexpr Index band = 128;
    float values[max_operands][band];
    for (Index first = 0; first < whole.rows; first += band) {
      AnyRows rows =
          whole.rows <= band ? whole : whole.part(block_of(whole.rows, band, first / band), {0, whole.columns});
      const AnyMatrix& result = rows.operands[0];
      const bool in_lines = elements_to_line(result.data) == 0 &&
                            (rows.rows == 1 || elements_to_line(result.data + result.row_stride) == 0);
      if (rows.mode == StoreMode::streamed && !in_lines) rows.mode = StoreMode::prefetched;
      for (int i = kernel_.written; i < kernel_.operands; ++i) {
        AnyMatrix& operand = rows.operands[i];
        if (operand.column_stride != 0 || !operand.data.narrow()) continue;
        const AnyMatrix widened(values[i], operand.row_stride == 0 ? 0 : 1, 0);
        transposes_.copy_matrix(operand, widened, operand.row_stride == 0 ? 1 : rows.rows, 1);
        operand = widened;
      }
      kernel_.run_mixed(rows, parameters_);
    }
  }

  /// `moved` has a bit for each operand whose layout takes it through a tile, and `narrow` one for each that must go
  /// too if the loop for mixed types cannot be used. If `join`, the rows of every operand that is not moved join.
  [[gnu::noinline]] void run_tiles(const AnyRows& whole, unsigned moved, unsigned narrow, bool join) const {
    alignas(cache_line_bytes) float tiles[max_operands][tile_elements];
    // An operand that repeats down the rows starts at the same place for each tile, and is copied only once.
    std::array<AnyFloats, max_operands> held{};
    const Index columns =
        std::min(whole.columns, std::max(tile_columns, tile_elements / whole.rows / tile_columns * tile_columns));
    const Index rows_that_fit = tile_elements / columns;
    const Index row_multiple = narrow == 0 ? widest_vector : 2 * widest_vector;
    const Index rows = whole.rows <= rows_that_fit ? whole.rows : rows_that_fit / row_multiple * row_multiple;

    for (Index r = 0; r < whole.rows; r += rows) {
      for (Index c = 0; c < whole.columns; c += columns) {
        const Index height = std::min(rows, whole.rows - r);
        const Index width = std::min(columns, whole.columns - c);
        AnyRows tile{.rows = join ? 1 : height, .columns = join ? height * width : width};
        const bool mixed = !kernel_.run || (kernel_.run_mixed && (narrow & ~moved) != 0 &&
                                            (tile.columns & (kernel_.mixed_multiple - 1)) == 0);
        const unsigned staged = mixed ? moved : moved | narrow;
        for (int i = 0; i < kernel_.operands; ++i) {
          const AnyMatrix from = whole.operands[i].from(r, c);
          tile.operands[i] = staged >> i & 1 ? AnyMatrix(tiles[i], columns, 1) : from;
          if (!(staged >> i & 1) || (i < kernel_.written && !kernel_.updates)) continue;
          if (from.row_stride == 0 && held[i] == from.data) continue;
          transposes_.copy_matrix(from, tile.operands[i], height, width);
          held[i] = from.data;
        }
        if (mixed) {
          if (join && (moved & 1) == 0 && tile.columns % (2 * widest_vector) == 0) tile.mode = whole.mode;
          run_mixed(tile);
        } else {
          run_f32(tile, tile.rows, tile.columns);
        }
        for (int i = 0; i < kernel_.written; ++i) {
          if (staged >> i & 1) transposes_.copy_matrix(tile.operands[i], whole.operands[i].from(r, c), height, width);
        }
      }
    }
  }

  const RowKernel& kernel_;
  const void* parameters_;
  const TransposeKernels& transposes_;
};

}  // namespace

void run_rows(const RowKernel& kernel, const void* parameters, const AnyRows& rows,
              const TransposeKernels& transposes) {
  if (rows.rows > 0 && rows.columns > 0) RowRunner(kernel, parameters, transposes).run(rows);
}

}  // namespace ranvier::detail::cpu

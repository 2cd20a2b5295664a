#include "cpu/plans/random_tiles.hpp"

#include <algorithm>
#include <utility>

#include "cpu/kernels/random.hpp"
#include "cpu/plans/run_rows.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Places that follow each other: with the operands that are fetched meanwhile, their bits stay in L1.
constexpr Index run_places = 2048;
/// Rows that do not follow each other are generated one by one. A tile of them can be transposed in whole vectors.
constexpr Index bit_tile_rows = 16;
constexpr Index bit_tile_columns = 256;
constexpr Index bit_tile_pitch = bit_tile_columns + line_floats;

}  // namespace

void run_random_rows(const RowKernel& kernel, const void* parameters, const AnyRows& rows, const RandomBits& bits,
                     Isa isa) {
  alignas(cache_line_bytes) float memory[line_floats + bit_tile_rows * bit_tile_pitch + generated_slack];
  const AnyFloats tile(memory + line_floats, bits.dtype);
  const int halving = tile.narrow() ? 1 : 0;
  const AnyMatrix& result = rows.operands[0];
  const bool along_memory = result.column_stride == 1 || rows.rows == 1;
  const bool joined = bits.row_stride == rows.columns && rows.columns <= bit_tile_columns;
  const Index width = std::min(rows.columns, along_memory ? run_places : bit_tile_columns);
  const Index height = joined ? std::max(run_places / width / bit_tile_rows, Index{1}) * bit_tile_rows
                       : width > bit_tile_columns ? 1
                                                  : bit_tile_rows;

  for (Index r = 0; r < rows.rows; r += height) {
    for (Index c = 0; c < rows.columns; c += width) {
      AnyRows part = rows.part({r, std::min(r + height, rows.rows)}, {c, std::min(c + width, rows.columns)});
      for (Index i = 0; i < (joined ? 1 : part.rows); ++i) {
        const Index place = bits.place + (r + i) * bits.row_stride + c;
        // The bits before this place in its block land in the gap before the row.
        const Index before = place & ((4 << halving) - 1);
        const Index count = before + (joined ? part.rows * width : part.columns);
        float* to = (tile + (i * bit_tile_pitch - before)).as();
        const auto ahead = [&](const AnyMatrix& operand) {
          return operand.column_stride == 1 ? operand.from(i, 0).data.as() : to;
        };
        random_kernels(isa).generate(bits.state, bits.first_block + static_cast<std::uint64_t>(place >> (2 + halving)),
                                     (count + halving) >> halving, to, ahead(part.operands[kernel.operands - 2]),
                                     ahead(part.operands[0]));
      }
      part.operands[kernel.operands - 1] = {tile, joined ? width : bit_tile_pitch, 1};
      if (!along_memory && result.row_stride == 1) {
        // Then the bits are transposed, instead of all the other operands.
        for (AnyMatrix& operand : part.operands) std::swap(operand.row_stride, operand.column_stride);
        std::swap(part.rows, part.columns);
      }
      run_rows(kernel, parameters, part, transpose_kernels(isa));
    }
  }
}

}  // namespace ranvier::detail::cpu

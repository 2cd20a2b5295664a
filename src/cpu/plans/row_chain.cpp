#include "cpu/plans/row_chain.hpp"

#include <algorithm>

#include "base/shape.hpp"
#include "cpu/kernels/arrays.hpp"
#include "cpu/plans/run_rows.hpp"

namespace ranvier::detail::cpu {
namespace {

/// With an input as large, this fills the last-level cache of most processors. Larger ones come with more cores.
constexpr Index least_streamed_bytes = Index{16} << 20;
constexpr Index last_level_per_l2 = 4;
/// Few enough results that their stores drain while the next ones are loaded.
constexpr Index streamed_piece = 512;
/// A piece of the result stays in L1 beside those of the inputs.
constexpr Index cached_piece = 1024;

void run_steps(std::span<const RowStep> steps, const Rows& rows, const TransposeKernels& transposes) {
  run_rows(*steps[0].kernel, steps[0].parameters, rows, transposes);
  int next = steps[0].kernel->operands;
  for (const RowStep& step : steps.subspan(1)) {
    Rows later{{rows.operands[0], rows.operands[0]}, rows.rows, rows.columns};
    if (step.kernel->operands > 2) later.operands[2] = rows.operands[next++];
    run_rows(*step.kernel, step.parameters, later, transposes);
  }
}

}  // namespace

bool is_worth_streaming(const TensorSpec& output, const Machine& machine) {
  return element_count(output.shape) * bytes_of(output.dtype) >=
         std::max(least_streamed_bytes, last_level_per_l2 * machine.l2_bytes * machine.threads());
}

void run_chain(std::span<const RowStep> steps, const Rows& rows, bool may_stream, Isa isa) {
  const TransposeKernels& transposes = transpose_kernels(isa);
  if (steps.size() == 1 && !may_stream) return run_steps(steps, rows, transposes);

  // Operands that `run_rows` must gather need tiles of its choosing.
  const Strided<float>& result = rows.operands[0];
  bool plain = result.column_stride == 1 && rows.columns >= line_floats;
  bool streams = may_stream && (rows.rows == 1 || rows.columns >= streamed_piece || result.row_stride == rows.columns);
  int operands = 2;
  for (const RowStep& step : steps) operands += step.kernel->operands - 2;
  for (int i = 1; i < operands; ++i) {
    plain = plain && (rows.operands[i].column_stride == 0 || rows.operands[i].column_stride == 1);
    streams = streams && rows.operands[i].data != result.data;
  }
  if (!plain || (steps.size() == 1 && !streams)) return run_steps(steps, rows, transposes);

  const ArrayKernels& arrays = array_kernels(isa);
  alignas(cache_line_bytes) float results[2 * streamed_piece];
  const Index size = streams ? streamed_piece : cached_piece;
  const Index width = rows.columns > 2 * size ? size : rows.columns;
  const Index height = ceil_div(size, width);
  Rows piece = rows;
  for (Index r = 0; r < rows.rows; r += height) {
    for (Index c = 0; c < rows.columns; c += width) {
      piece.rows = std::min(height, rows.rows - r);
      piece.columns = std::min(width, rows.columns - c);
      for (int i = 0; i < operands; ++i) {
        const Strided<float>& operand = rows.operands[i];
        piece.operands[i].data = operand.data + r * operand.row_stride + c * operand.column_stride;
      }
      float* target = piece.operands[0].data;
      if (streams) piece.operands[0] = {results, piece.columns, 1};
      run_steps(steps, piece, transposes);
      if (streams) arrays.stream(results, target, piece.rows * piece.columns * Index{sizeof(float)});
    }
  }
  if (streams) arrays.finish_streaming();
}

}  // namespace ranvier::detail::cpu

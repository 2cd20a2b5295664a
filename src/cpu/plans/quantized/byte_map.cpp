#include "cpu/plans/quantized/byte_map.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "cpu/plans/store_mode.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The tiles of a sum's three tensors and seven parameters then fit in L1.
constexpr Index tile_elements = 1024;
/// A shorter row spends more on its end than a tile would on repeating parameters.
constexpr Index long_row = 4 * widest_block;

}  // namespace

ByteMap::ByteMap(QuantizeKernels::Map kernel, std::span<const TensorSpec* const> tensors, int parameters, int slots,
                 ScratchLayout& scratch, const Machine& machine)
    : kernel_(kernel),
      boxes_(box_kernels(machine.isa)),
      arrays_(array_kernels(machine.isa)),
      tensors_(tensors.size()),
      parameters_(parameters),
      streams_(is_worth_streaming(*tensors[0], machine)),
      buffers_(scratch.add((std::ssize(tensors) + parameters) * tile_elements, slots)) {
  for (std::size_t i = 0; i < tensors_; ++i) {
    dtypes_[i] = tensors[i]->dtype;
    widths_[i] = bytes_of(dtypes_[i]);
  }
}

void ByteMap::run(const ByteMapRectangle& rectangle, const Arguments& arguments, int slot) const {
  const auto any_columns = [&](const auto& test) {
    return std::ranges::any_of(std::span(rectangle.tensors).first(tensors_), test, &Strided<std::byte>::column_stride);
  };
  const bool contiguous = !any_columns([](Index stride) { return stride != 1; });
  const bool transposed = any_columns([](Index stride) { return stride != 0 && stride != 1; }) && rectangle.rows > 1;
  // Rows that follow each other or repeat are joined for nothing.
  const auto joins = [&](const Strided<std::byte>& tensor) {
    return tensor.row_stride == rectangle.columns || tensor.row_stride == 0;
  };
  const bool joined_freely = 2 * rectangle.columns <= tile_elements && rectangle.columns % widest_block == 0 &&
                             rectangle.parameters.row_stride == 0 && std::ranges::all_of(rectangle.tensors, joins);
  const bool by_rows = !transposed && (rectangle.rows == 1 || (rectangle.columns >= long_row && !joined_freely));
  const Index in_place = by_rows && contiguous && !streams_ ? rectangle.columns / widest_block * widest_block : 0;
  const Index widest = transposed ? std::max(widest_block, tile_elements / rectangle.rows) : tile_elements;
  const Index columns = std::clamp<Index>(rectangle.columns - in_place, 1, widest);
  const Index rows = by_rows ? 1 : tile_elements / columns;

  HeldTiles held;
  for (Index r = 0; r < rectangle.rows; r += rows) {
    const Range band{r, std::min(r + rows, rectangle.rows)};
    if (in_place > 0) run_in_place(part_of(rectangle, band, {0, in_place}));
    for (Index c = in_place; c < rectangle.columns; c += columns) {
      run_tile(part_of(rectangle, band, {c, std::min(c + columns, rectangle.columns)}), buffers_.in(arguments, slot),
               held);
    }
  }
  if (streams_) arrays_.finish_streaming();
}

ByteMapRectangle ByteMap::part_of(const ByteMapRectangle& whole, Range rows, Range columns) const {
  ByteMapRectangle part = whole;
  const auto offset = [&](const auto& matrix) {
    return rows.begin * matrix.row_stride + columns.begin * matrix.column_stride;
  };
  for (std::size_t i = 0; i < tensors_; ++i) part.tensors[i].data += offset(part.tensors[i]) * widths_[i];
  part.parameters.data += offset(part.parameters);
  part.rows = rows.size();
  part.columns = columns.size();
  return part;
}

void ByteMap::run_in_place(const ByteMapRectangle& row) const {
  kernel_({{row.tensors[0].data, row.tensors[1].data, row.tensors[2].data},
           dtypes_,
           row.columns,
           row.parameters.data,
           row.pitch,
           row.parameters.column_stride != 0});
}

void ByteMap::run_tile(const ByteMapRectangle& tile, float* buffers, HeldTiles& held) const {
  const Index count = tile.rows * tile.columns;
  const Index padded = round_up(count, widest_block);
  const auto contiguous = [&](const auto& matrix) {
    return matrix.column_stride == 1 && (tile.rows == 1 || matrix.row_stride == tile.columns);
  };
  const auto gather = [&](const auto& matrix, Index width, Index offset, void* to) {
    copy(width, matrix.data + offset, to,
         {{{tile.columns, matrix.column_stride, 1}, {tile.rows, matrix.row_stride, tile.columns}}});
    // What is computed from the padding is dropped, but stale bits could be denormals, which are slow.
    std::memset(static_cast<std::byte*>(to) + count * width, 0, static_cast<std::size_t>((padded - count) * width));
  };

  const Strided<const float>& parameters = tile.parameters;
  QuantizedRun run{{}, dtypes_, padded, parameters.data, tile.pitch, false};
  run.varies = parameters.column_stride != 0 || (tile.rows > 1 && parameters.row_stride != 0);
  for (std::size_t i = 0; i < tensors_; ++i, buffers += tile_elements) {
    const bool in_place = contiguous(tile.tensors[i]) && count == padded && !(i == 0 && streams_);
    run.data[i] = in_place ? tile.tensors[i].data : reinterpret_cast<std::byte*>(buffers);
    if (!in_place && i > 0 && held[i].replace({tile.tensors[i].data, tile.rows, tile.columns}))
      gather(tile.tensors[i], widths_[i], 0, buffers);
  }
  if (run.varies && !(contiguous(parameters) && count == padded)) {
    if (held[0].replace({parameters.data, tile.rows, tile.columns})) {
      for (int p = 0; p < parameters_; ++p)
        gather(parameters, sizeof(float), p * tile.pitch, buffers + p * tile_elements);
    }
    run.parameters = buffers;
    run.pitch = tile_elements;
  }
  kernel_(run);

  const Strided<std::byte>& result = tile.tensors[0];
  if (run.data[0] == result.data) return;
  if (streams_ && contiguous(result)) return arrays_.stream(run.data[0], result.data, count * widths_[0]);
  copy(widths_[0], run.data[0], result.data,
       {{{tile.columns, 1, result.column_stride}, {tile.rows, tile.columns, result.row_stride}}});
}

void ByteMap::copy(Index width, const void* from, void* to, const CopyBox& box) const {
  boxes_.copy[static_cast<std::size_t>(std::countr_zero(static_cast<unsigned>(width)))](from, to, box);
}

}  // namespace ranvier::detail::cpu

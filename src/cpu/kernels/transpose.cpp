// Finds the way to copy a matrix that suits its strides, once for a whole box of them.
#include "cpu/kernels/transpose.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <utility>

#include "cpu/kernels/arrays.hpp"
#include "cpu/kernels/boxes.hpp"
#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/transpose.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/convert-inl.hpp"
#include "cpu/kernels/streamed_boxes-inl.hpp"
#include "cpu/kernels/transpose-inl.hpp"
#include "cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// From this length on, the C library's copy is as fast as our loop, and it aligns its stores.
constexpr Index long_row_bytes = 2048;
/// A scalar loop over fewer elements than this spends more on itself than on them.
constexpr Index short_loop = 8;

/// Whether `copy_rows` can load a vector from a row with this stride.
template <class T>
constexpr bool loads_with_stride(Index stride) {
  return stride == 1 || stride == 0 || (sizeof(T) == 4 && (stride == -1 || stride == 2));
}

/// Rows that are written without gaps, in the widest vectors that fit in one. The last vector is moved back to fit.
template <class T, int Width = lanes_of<T>>
void copy_rows(const T* from, T* to, CopyAxis columns, CopyAxis rows) {
  if constexpr (Width > 1) {
    if (columns.size < Width + (columns.from == 2 ? 1 : 0)) return copy_rows<T, Width / 2>(from, to, columns, rows);
  }
  const hn::CappedTag<T, Width> tag;
  const Index last = columns.size - Width;
  const auto each_row = [&](const auto& load_at, const auto& load_last) {
    for (Index r = 0; r < rows.size; ++r, from += rows.from, to += rows.to) {
      for (Index c = 0; c < last; c += Width) hn::StoreU(load_at(c), tag, to + c);
      hn::StoreU(load_last(last), tag, to + last);
    }
  };
  if (columns.from == 1) {
    const auto in_order = [&](Index c) { return hn::LoadU(tag, from + c); };
    each_row(in_order, in_order);
  } else if (columns.from == 0) {
    for (Index r = 0; r < rows.size; ++r, from += rows.from, to += rows.to) {
      const auto value = hn::Set(tag, *from);
      for (Index c = 0; c < last; c += Width) hn::StoreU(value, tag, to + c);
      hn::StoreU(value, tag, to + last);
    }
  } else if constexpr (sizeof(T) != 4 || Width < 4) {
    copy_elements<T>({from, rows.from, columns.from}, {to, rows.to, 1}, rows.size, columns.size);
  } else if (columns.from == -1) {
    const auto reversed = [&](Index c) { return hn::Reverse(tag, hn::LoadU(tag, from - c - (Width - 1))); };
    each_row(reversed, reversed);
  } else {
#if HWY_TARGET != HWY_SCALAR
    // The last vector takes the gaps before its elements, since there may be no memory after the last one.
    each_row(
        [&](Index c) {
          return hn::ConcatEven(tag, hn::LoadU(tag, from + 2 * c + Width), hn::LoadU(tag, from + 2 * c));
        },
        [&](Index c) {
          return hn::ConcatOdd(tag, hn::LoadU(tag, from + 2 * c + Width - 1), hn::LoadU(tag, from + 2 * c - 1));
        });
#endif
  }
}

/// `columns` are contiguous in the destination, and `rows` in the source.
template <class T>
void transpose(const T* from, T* to, const CopyBox& box) {
  const CopyAxis columns = box[0];
  const CopyAxis rows = box[1];
#if HWY_TARGET != HWY_SCALAR
  // A pixel of four may come from two axes of two, as in a block of 2×2.
  CopyAxis inner = box[2];
  const bool blocks_to = columns.size == 2 && inner.size == 2 && inner.to == 2 && rows.to == 4;
  if ((blocks_to || (columns.size <= 4 && rows.to == columns.size)) && rows.size >= short_lanes<T>) {
    const PlaneOffsets planes{rows.to, columns.from, blocks_to ? std::exchange(inner, {}).from : 2 * columns.from};
    return for_each_matrix(from, to, inner, box[3],
                           [&](const T* source, T* target) { interleave(source, planes, target, rows.size); });
  }
  const bool blocks_from = rows.size == 2 && inner.size == 2 && inner.from == 2 && columns.from == 4;
  if ((blocks_from || (rows.size <= 4 && columns.from == rows.size)) && columns.size >= short_lanes<T>) {
    const PlaneOffsets planes{columns.from, rows.to, blocks_from ? std::exchange(inner, {}).to : 2 * rows.to};
    return for_each_matrix(from, to, inner, box[3],
                           [&](const T* source, T* target) { deinterleave(source, target, planes, columns.size); });
  }
#endif
  for_each_matrix(from, to, box[2], box[3], [&](const T* source, T* target) {
    transpose_squares(source, columns.from, target, rows.to, columns.size, rows.size);
  });
}

/// Makes the columns the destination's inner axis, running forwards and as long as can be.
template <class From, class To>
HWY_INLINE void face_destination(const From*& from, To*& to, CopyAxis& columns, CopyAxis& rows) {
  if (columns.size == 1 || (rows.size > 1 && rows.to != 0 && std::abs(rows.to) < std::abs(columns.to))) {
    std::swap(columns, rows);
  }
  if (rows.from == columns.size * columns.from && rows.to == columns.size * columns.to) {
    columns.size *= std::exchange(rows.size, 1);
  }
  if (columns.to == -1) {
    from += (columns.size - 1) * columns.from;
    to -= columns.size - 1;
    columns = {columns.size, -columns.from, 1};
  }
}

template <class T>
HWY_INLINE void copy_typed_box(const T* from, T* to, CopyBox box) {
  face_destination(from, to, box[0], box[1]);
  CopyAxis columns = box[0];
  CopyAxis rows = box[1];
  if (columns.to == 1 && columns.from != 0 && columns.from != 1 && rows.from == 1 && rows.size > 1) {
    return transpose(from, to, box);
  }
  const bool vectors = columns.to == 1 && loads_with_stride<T>(columns.from);
  const auto bytes = static_cast<std::size_t>(columns.size) * sizeof(T);
  if (!vectors && columns.size < short_loop && rows.size > columns.size) std::swap(columns, rows);
  for_each_matrix(from, to, box[2], box[3], [&](const T* source, T* target) {
    if (!vectors) {
      copy_elements<T>({source, rows.from, columns.from}, {target, rows.to, columns.to}, rows.size, columns.size);
    } else if (bytes < long_row_bytes || (columns.from != 1 && columns.from != 0)) {
      copy_rows(source, target, columns, rows);
    } else {
      for (Index r = 0; r < rows.size; ++r, source += rows.from, target += rows.to) {
        constexpr std::array<std::byte, sizeof(T)> zeros{};
        if (columns.from == 1) {
          std::memcpy(target, source, bytes);
        } else if (std::memcmp(static_cast<const void*>(source), zeros.data(), sizeof(T)) == 0) {
          std::memset(target, 0, bytes);  // It need not read the lines that it overwrites.
        } else {
          copy_rows(source, target, columns, {});
        }
      }
    }
  });
}

template <class T>
void copy_box(const void* from, void* to, const CopyBox& box) {
  copy_typed_box(static_cast<const T*>(from), static_cast<T*>(to), box);
}

void copy_f32(Strided<const float> from, Strided<float> to, Index rows, Index columns) {
  if (rows <= 0 || columns <= 0) return;
  copy_typed_box(from.data, to.data,
                 {{{columns, from.column_stride, to.column_stride}, {rows, from.row_stride, to.row_stride}}});
}

/// Between matrices of one type.
void move_bits(const AnyMatrix& from, const AnyMatrix& to, Index rows, Index columns) {
  if (!from.data.narrow()) return copy_f32(from.as<const float>(), to.as(), rows, columns);
  copy_box<std::uint16_t>(from.data.as<void>(), to.data.as<void>(),
                          {{{columns, from.column_stride, to.column_stride}, {rows, from.row_stride, to.row_stride}}});
}

/// Between matrices of different types, whose rows are contiguous.
void convert_contiguous(const AnyMatrix& from, const AnyMatrix& to, Index rows, Index columns) {
  if (from.row_stride == columns && to.row_stride == columns) columns *= std::exchange(rows, 1);
  with_type(from.data, [&](const auto* source) HWY_ATTR {
    with_type(to.data, [&](auto* target) HWY_ATTR {
      if constexpr (!std::is_same_v<std::decay_t<decltype(*source)>, std::decay_t<decltype(*target)>>) {
        convert_rows(source, from.row_stride, target, to.row_stride, rows, columns);
      }
    });
  });
}

void convert(AnyMatrix from, AnyMatrix to, Index rows, Index columns) {
  if (rows <= 0 || columns <= 0) return;
  if (from.data.dtype() == to.data.dtype()) return move_bits(from, to, rows, columns);
  // The type changes along the narrow side's contiguous axis, and elements are rearranged on the other side.
  const AnyMatrix& narrow = from.data.narrow() ? from : to;
  if (columns == 1 || (rows > 1 && narrow.row_stride == 1 && narrow.column_stride != 1)) {
    std::swap(rows, columns);
    for (AnyMatrix* matrix : {&from, &to}) std::swap(matrix->row_stride, matrix->column_stride);
  }
  if (from.column_stride == 1 && to.column_stride == 1) return convert_contiguous(from, to, rows, columns);

  // Blocks go through L1, with whole cache lines on both sides.
  constexpr Index block_floats = 2048;
  constexpr Index side = 32;
  alignas(cache_line_bytes) float before[block_floats];
  alignas(cache_line_bytes) float after[block_floats];
  const Index block_columns = std::min(columns, std::max(2 * side, block_floats / rows / side * side));
  const Index block_rows = rows * block_columns <= block_floats ? rows : block_floats / block_columns / side * side;
  for (Index r = 0; r < rows; r += block_rows) {
    for (Index c = 0; c < columns; c += block_columns) {
      const Index height = std::min(block_rows, rows - r);
      const Index width = std::min(block_columns, columns - c);
      const AnyMatrix source =
          from.column_stride == 1 ? from.from(r, c) : AnyMatrix({before, from.data.dtype()}, width, 1);
      const AnyMatrix target = to.column_stride == 1 ? to.from(r, c) : AnyMatrix({after, to.data.dtype()}, width, 1);
      if (from.column_stride != 1) move_bits(from.from(r, c), source, height, width);
      convert_contiguous(source, target, height, width);
      if (to.column_stride != 1) move_bits(target, to.from(r, c), height, width);
    }
  }
}

template <class T>
void add_typed_box(const T* from, float* to, const CopyBox& box) {
  CopyAxis columns = box[0];
  CopyAxis rows = box[1];
  face_destination(from, to, columns, rows);
  const bool vectors = columns.from == 1 && columns.to == 1 && columns.size >= short_loop;
  if (!vectors && columns.size < rows.size) std::swap(columns, rows);
  for (Index matrix = 0; matrix < box[2].size * box[3].size; ++matrix) {
    const Index outer = box[3].size == 1 ? 0 : matrix / box[2].size;
    const Index inner = matrix - outer * box[2].size;
    const T* source = from + inner * box[2].from + outer * box[3].from;
    float* target = to + inner * box[2].to + outer * box[3].to;
    for (Index r = 0; r < rows.size; ++r, source += rows.from, target += rows.to) {
      if (vectors) {
        for_each_vector(columns.size, [&](Index c, const auto& part) {
          part.store(hn::Add(part.load(target + c), part.load(source + c)), target + c);
        });
      } else {
        for (Index c = 0; c < columns.size; ++c) target[c * columns.to] += load_one(source + c * columns.from);
      }
    }
  }
}

void add_box(AnyFloats from, float* to, const CopyBox& box) {
  with_type(from, [&](const auto* typed) HWY_ATTR { add_typed_box(typed, to, box); });
}

}  // namespace

constexpr TransposeKernels transpose_table{.copy_f32 = copy_f32, .convert = convert};
constexpr BoxKernels box_table{
    .copy = {copy_box<std::uint8_t>, copy_box<std::uint16_t>, copy_box<float>, copy_box<std::uint64_t>},
    .add = add_box,
    .stream_transposed = {nullptr, stream_transposed_box<std::uint16_t>, stream_transposed_box<float>, nullptr},
    .stream_filled = {stream_filled<std::uint8_t>, stream_filled<std::uint16_t>, stream_filled<std::uint32_t>,
                      stream_filled<std::uint64_t>},
    .stream_joined = stream_joined_rows};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const TransposeKernels& transpose_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, transpose_table); }
const BoxKernels& box_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, box_table); }

}  // namespace ranvier::detail::cpu
#endif

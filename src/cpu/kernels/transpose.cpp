// A ragged edge is covered by moving the last block back until it fits, and a thin one by narrower vectors. Writing an
// element twice is harmless here, and it needs no masks, which only some targets have.
#include "cpu/kernels/transpose.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/transpose.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// From this length on, the C library's copy is as fast as our loop, and it aligns its stores.
constexpr Index long_row = 512;
/// The source rows that a transposition reads side by side: as many streams as hardware prefetchers follow.
constexpr Index band_rows = 32;

void copy_elements(Strided<const float> from, Strided<float> to, Index rows, Index columns) {
  for (Index r = 0; r < rows; ++r) {
    const float* source = from.data + r * from.row_stride;
    float* target = to.data + r * to.row_stride;
#pragma GCC unroll 4
    for (Index c = 0; c < columns; ++c) target[c * to.column_stride] = source[c * from.column_stride];
  }
}

/// Contiguous rows, in the widest vectors that fit in one. The source's column stride is 1, or 0 to repeat an element.
template <int Width>
void copy_rows(Strided<const float> from, Strided<float> to, Index rows, Index columns) {
  if constexpr (Width > 1) {
    if (columns < Width) return copy_rows<Width / 2>(from, to, rows, columns);
  }
  const hn::CappedTag<float, Width> tag;
  const Index last = columns - Width;
  if (from.column_stride == 0) {
    for (Index r = 0; r < rows; ++r) {
      const auto value = hn::Set(tag, from.data[r * from.row_stride]);
      float* target = to.data + r * to.row_stride;
      for (Index c = 0; c < last; c += Width) hn::StoreU(value, tag, target + c);
      hn::StoreU(value, tag, target + last);
    }
    return;
  }
  for (Index r = 0; r < rows; ++r) {
    const float* source = from.data + r * from.row_stride;
    float* target = to.data + r * to.row_stride;
    for (Index c = 0; c < last; c += Width) hn::StoreU(hn::LoadU(tag, source + c), tag, target + c);
    hn::StoreU(hn::LoadU(tag, source + last), tag, target + last);
  }
}

/// `to[c * to_stride + r] = from[r * from_stride + c]`, which is also the contract of the functions below.
void transpose_elements(const float* from, Index from_stride, float* to, Index to_stride, Index rows, Index columns) {
  // The longer axis is inside, in pieces that stay in cache between the passes over them.
  constexpr Index piece = 128;
  if (rows <= columns) {
    for (Index c = 0; c < columns; c += piece) {
      copy_elements({from + c, from_stride, 1}, {to + c * to_stride, 1, to_stride}, rows, std::min(piece, columns - c));
    }
  } else {
    for (Index r = 0; r < rows; r += piece) {
      copy_elements({from + r * from_stride, 1, from_stride}, {to + r, to_stride, 1}, columns,
                    std::min(piece, rows - r));
    }
  }
}

#if HWY_TARGET == HWY_SCALAR

void transpose(const float* from, Index from_stride, float* to, Index to_stride, Index rows, Index columns) {
  for (Index r = 0; r < rows; r += band_rows) {
    transpose_elements(from + r * from_stride, from_stride, to + r, to_stride, std::min(band_rows, rows - r), columns);
  }
}

#else

template <int Width>
HWY_INLINE void transpose_square(const float* from, Index from_stride, float* to, Index to_stride) {
  const hn::CappedTag<float, Width> tag;
  hn::Vec<decltype(tag)> v[Width];
  hn::Vec<decltype(tag)> next[Width];
  RANVIER_UNROLL
  for (int i = 0; i < Width; ++i) v[i] = hn::LoadU(tag, from + i * from_stride);
  if constexpr (Width == 8) {
    // AVX2 has no shuffle of two vectors across their halves, so transpose the four quarters and then swap two.
    RANVIER_UNROLL
    for (int round = 0; round < 2; ++round) {
      RANVIER_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int first = i / 2 * 4 + i % 2;
        next[2 * i] = hn::InterleaveLower(tag, v[first], v[first + 2]);
        next[2 * i + 1] = hn::InterleaveUpper(tag, v[first], v[first + 2]);
      }
      RANVIER_UNROLL
      for (int i = 0; i < Width; ++i) v[i] = next[i];
    }
    RANVIER_UNROLL
    for (int i = 0; i < 4; ++i) {
      v[i] = hn::ConcatLowerLower(tag, next[i + 4], next[i]);
      v[i + 4] = hn::ConcatUpperUpper(tag, next[i + 4], next[i]);
    }
  } else {
    // Each round rotates the bits of an element's position by one, until row and column have changed places.
    RANVIER_UNROLL
    for (int round = 0; (1 << round) < Width; ++round) {
      RANVIER_UNROLL
      for (int i = 0; i < Width / 2; ++i) {
        next[i] = hn::ConcatEven(tag, v[2 * i + 1], v[2 * i]);
        next[i + Width / 2] = hn::ConcatOdd(tag, v[2 * i + 1], v[2 * i]);
      }
      RANVIER_UNROLL
      for (int i = 0; i < Width; ++i) v[i] = next[i];
    }
  }
  RANVIER_UNROLL
  for (int i = 0; i < Width; ++i) {
    hn::StoreU(v[i], tag, to + i * to_stride);
    // The next band's line: no hardware prefetcher follows this many streams of stores. A hint cannot fault.
    __builtin_prefetch(to + i * to_stride + band_rows);
  }
}

template <int Width>
void transpose_squares(const float* from, Index from_stride, float* to, Index to_stride, Index rows, Index columns) {
  if constexpr (Width < 4) {
    transpose_elements(from, from_stride, to, to_stride, rows, columns);
  } else if (rows < Width || columns < Width) {
    transpose_squares<Width / 2>(from, from_stride, to, to_stride, rows, columns);
  } else {
    const auto thin_edge = [](Index size) { return size % Width <= Width / 4 ? size % Width : 0; };
    const Index main_rows = rows - thin_edge(rows);
    const Index main_columns = columns - thin_edge(columns);
    for (Index band = 0; band < main_rows; band += band_rows) {
      const Index band_end = std::min(band + band_rows, main_rows);
      for (Index column = 0; column < main_columns; column += Width) {
        const Index c = std::min(column, main_columns - Width);
        for (Index row = band; row < band_end; row += Width) {
          const Index r = std::min(row, main_rows - Width);
          transpose_square<Width>(from + r * from_stride + c, from_stride, to + c * to_stride + r, to_stride);
        }
      }
    }
    if (main_rows < rows) {
      transpose_squares<Width / 2>(from + main_rows * from_stride, from_stride, to + main_rows, to_stride,
                                   rows - main_rows, columns);
    }
    if (main_columns < columns) {
      transpose_squares<Width / 2>(from + main_columns, from_stride, to + main_columns * to_stride, to_stride,
                                   main_rows, columns - main_columns);
    }
  }
}

/// Two to four planes into pixels without gaps. There are at least `lanes` pixels.
void interleave(const float* from, Index stride, float* to, Index planes, Index pixels) {
  for (Index pixel = 0; pixel < pixels; pixel += lanes) {
    const Index p = std::min(pixel, pixels - lanes);
    const Vector first = load(from + p);
    const Vector second = load(from + stride + p);
    if (planes == 2) {
      hn::StoreInterleaved2(first, second, floats, to + 2 * p);
    } else if (planes == 3) {
      hn::StoreInterleaved3(first, second, load(from + 2 * stride + p), floats, to + 3 * p);
    } else {
      hn::StoreInterleaved4(first, second, load(from + 2 * stride + p), load(from + 3 * stride + p), floats,
                            to + 4 * p);
    }
  }
}

/// The inverse of `interleave`.
void deinterleave(const float* from, float* to, Index stride, Index planes, Index pixels) {
  for (Index pixel = 0; pixel < pixels; pixel += lanes) {
    const Index p = std::min(pixel, pixels - lanes);
    Vector v[4];
    if (planes == 2) {
      hn::LoadInterleaved2(floats, from + 2 * p, v[0], v[1]);
    } else if (planes == 3) {
      hn::LoadInterleaved3(floats, from + 3 * p, v[0], v[1], v[2]);
      store(v[2], to + 2 * stride + p);
    } else {
      hn::LoadInterleaved4(floats, from + 4 * p, v[0], v[1], v[2], v[3]);
      store(v[2], to + 2 * stride + p);
      store(v[3], to + 3 * stride + p);
    }
    store(v[0], to + p);
    store(v[1], to + stride + p);
  }
}

void transpose(const float* from, Index from_stride, float* to, Index to_stride, Index rows, Index columns) {
  if (rows <= 4 && to_stride == rows && columns >= lanes) return interleave(from, from_stride, to, rows, columns);
  if (columns <= 4 && from_stride == columns && rows >= lanes) return deinterleave(from, to, to_stride, columns, rows);
  transpose_squares<lanes>(from, from_stride, to, to_stride, rows, columns);
}

#endif

void copy_matrix(Strided<const float> from, Strided<float> to, Index rows, Index columns) {
  if (rows <= 0 || columns <= 0) return;
  // From here on the columns are the destination's inner axis.
  if (columns == 1 || (rows > 1 && std::abs(to.row_stride) < std::abs(to.column_stride))) {
    std::swap(from.row_stride, from.column_stride);
    std::swap(to.row_stride, to.column_stride);
    std::swap(rows, columns);
  }
  if (from.row_stride == columns * from.column_stride && to.row_stride == columns * to.column_stride) {
    columns *= std::exchange(rows, 1);
  }
  if (to.column_stride != 1) return copy_elements(from, to, rows, columns);
  if (from.column_stride == 1 && columns >= long_row) {
    for (Index r = 0; r < rows; ++r) {
      std::memcpy(to.data + r * to.row_stride, from.data + r * from.row_stride,
                  static_cast<std::size_t>(columns) * sizeof(float));
    }
  } else if (from.column_stride == 1 || from.column_stride == 0) {
    copy_rows<lanes>(from, to, rows, columns);
  } else if (from.row_stride == 1 && rows > 1) {
    transpose(from.data, from.column_stride, to.data, to.row_stride, columns, rows);
  } else {
    copy_elements(from, to, rows, columns);
  }
}

}  // namespace

constexpr TransposeKernels transpose_table{.copy_matrix = copy_matrix};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const TransposeKernels& transpose_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, transpose_table); }

}  // namespace ranvier::detail::cpu
#endif

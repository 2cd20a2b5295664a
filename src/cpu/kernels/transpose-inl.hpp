// Transposing elements of any width in registers. Compiled once per target, hence the toggling guard.
//
// A ragged edge is covered by moving the last block back until it fits, and a thin one by narrower vectors. Writing an
// element twice is harmless here, and it needs no masks, which only some targets have.
#if defined(RANVIER_TRANSPOSE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_TRANSPOSE_INL
#undef RANVIER_TRANSPOSE_INL
#else
#define RANVIER_TRANSPOSE_INL
#endif

#include <algorithm>
#include <array>

#include "cpu/kernels/boxes.hpp"
#include "cpu/kernels/simd-inl.hpp"
#include "cpu/kernels/transpose.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

template <class T>
constexpr int lanes_of = static_cast<int>(hn::MaxLanes(hn::ScalableTag<T>()));
/// Shuffles within 16 bytes are the cheapest on every target, and the only ones that move single bytes.
template <class T>
constexpr int short_lanes = std::min<int>(lanes_of<T>, 16 / sizeof(T));

/// The source rows that a transposition reads side by side: as many streams as hardware prefetchers follow, but enough
/// to write a whole cache line.
template <class T>
constexpr Index transposed_band = std::max<Index>(32, cache_line_bytes / sizeof(T));

template <class T, class Visit>
HWY_INLINE void for_each_matrix(const T* from, T* to, CopyAxis inner, CopyAxis outer, const Visit& visit) {
  for (Index i = 0; i < outer.size; ++i) {
    for (Index j = 0; j < inner.size; ++j)
      visit(from + i * outer.from + j * inner.from, to + i * outer.to + j * inner.to);
  }
}

template <class T>
void copy_elements(Strided<const T> from, Strided<T> to, Index rows, Index columns) {
  for (Index r = 0; r < rows; ++r) {
    const T* source = from.data + r * from.row_stride;
    T* target = to.data + r * to.row_stride;
#pragma GCC unroll 4
    for (Index c = 0; c < columns; ++c) target[c * to.column_stride] = source[c * from.column_stride];
  }
}

/// `to[c * to_stride + r] = from[r * from_stride + c]`, which is also the contract of `transpose_squares`.
template <class T>
void transpose_elements(const T* from, Index from_stride, T* to, Index to_stride, Index rows, Index columns) {
  // The longer axis is inside, in pieces that stay in cache between the passes over them.
  constexpr Index piece = 128;
  if (rows <= columns) {
    for (Index c = 0; c < columns; c += piece) {
      copy_elements<T>({from + c, from_stride, 1}, {to + c * to_stride, 1, to_stride}, rows,
                       std::min(piece, columns - c));
    }
  } else {
    for (Index r = 0; r < rows; r += piece) {
      copy_elements<T>({from + r * from_stride, 1, from_stride}, {to + r, to_stride, 1}, columns,
                       std::min(piece, rows - r));
    }
  }
}

#if HWY_TARGET == HWY_SCALAR

template <class T>
void transpose_squares(const T* from, Index from_stride, T* to, Index to_stride, Index rows, Index columns) {
  for (Index r = 0; r < rows; r += transposed_band<T>) {
    transpose_elements(from + r * from_stride, from_stride, to + r, to_stride, std::min(transposed_band<T>, rows - r),
                       columns);
  }
}

#else

template <class T, int Width, bool InBands = true>
HWY_INLINE void transpose_square(const T* from, Index from_stride, T* to, Index to_stride) {
  const hn::CappedTag<T, Width> tag;
  hn::Vec<decltype(tag)> v[Width];
  hn::Vec<decltype(tag)> next[Width];
  RANVIER_UNROLL
  for (int i = 0; i < Width; ++i) v[i] = hn::LoadU(tag, from + i * from_stride);
  if constexpr (sizeof(T) == 4 && Width == 8) {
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
        if constexpr (sizeof(T) < 4) {
          next[2 * i] = hn::InterleaveLower(tag, v[i], v[i + Width / 2]);
          next[2 * i + 1] = hn::InterleaveUpper(tag, v[i], v[i + Width / 2]);
        } else {
          next[i] = hn::ConcatEven(tag, v[2 * i + 1], v[2 * i]);
          next[i + Width / 2] = hn::ConcatOdd(tag, v[2 * i + 1], v[2 * i]);
        }
      }
      RANVIER_UNROLL
      for (int i = 0; i < Width; ++i) v[i] = next[i];
    }
  }
  RANVIER_UNROLL
  for (int i = 0; i < Width; ++i) {
    hn::StoreU(v[i], tag, to + i * to_stride);
    // The next band's line: no hardware prefetcher follows this many streams of stores. A hint cannot fault.
    if constexpr (InBands) __builtin_prefetch(to + i * to_stride + transposed_band<T>);
  }
}

template <class T, int Width = (sizeof(T) < 4 ? short_lanes<T> : lanes_of<T>)>
void transpose_squares(const T* from, Index from_stride, T* to, Index to_stride, Index rows, Index columns) {
  if constexpr (Width < 4) {
    transpose_elements(from, from_stride, to, to_stride, rows, columns);
  } else if (rows < Width || columns < Width) {
    transpose_squares<T, Width / 2>(from, from_stride, to, to_stride, rows, columns);
  } else {
    const auto thin_edge = [](Index size) { return size % Width <= Width / 4 ? size % Width : 0; };
    const Index main_rows = rows - thin_edge(rows);
    const Index main_columns = columns - thin_edge(columns);
    for (Index band = 0; band < main_rows; band += transposed_band<T>) {
      const Index band_end = std::min(band + transposed_band<T>, main_rows);
      for (Index column = 0; column < main_columns; column += Width) {
        const Index c = std::min(column, main_columns - Width);
        for (Index row = band; row < band_end; row += Width) {
          const Index r = std::min(row, main_rows - Width);
          transpose_square<T, Width>(from + r * from_stride + c, from_stride, to + c * to_stride + r, to_stride);
        }
      }
    }
    if (main_rows < rows) {
      transpose_squares<T, Width / 2>(from + main_rows * from_stride, from_stride, to + main_rows, to_stride,
                                      rows - main_rows, columns);
    }
    if (main_columns < columns) {
      transpose_squares<T, Width / 2>(from + main_columns, from_stride, to + main_columns * to_stride, to_stride,
                                      main_rows, columns - main_columns);
    }
  }
}

/// Two to four planes, which start at these offsets from the first.
struct PlaneOffsets {
  Index count;
  Index second;
  Index third;
};

/// Planes into pixels without gaps. There are at least `short_lanes` pixels.
template <class T, int Width = (sizeof(T) == 4 ? lanes_of<T> : short_lanes<T>)>
HWY_INLINE void interleave(const T* from, PlaneOffsets planes, T* to, Index pixels) {
  if constexpr (Width > short_lanes<T>) {
    if (pixels < Width) return interleave<T, short_lanes<T>>(from, planes, to, pixels);
  }
  const hn::CappedTag<T, Width> tag;
  for (Index pixel = 0; pixel < pixels; pixel += Width) {
    const Index p = std::min(pixel, pixels - Width);
    const auto first = hn::LoadU(tag, from + p);
    const auto second = hn::LoadU(tag, from + planes.second + p);
    if (planes.count == 2) {
      hn::StoreInterleaved2(first, second, tag, to + 2 * p);
    } else if (planes.count == 3) {
      hn::StoreInterleaved3(first, second, hn::LoadU(tag, from + planes.third + p), tag, to + 3 * p);
    } else {
      hn::StoreInterleaved4(first, second, hn::LoadU(tag, from + planes.third + p),
                            hn::LoadU(tag, from + planes.third + planes.second + p), tag, to + 4 * p);
    }
  }
}

/// The inverse of `interleave`.
template <class T, int Width = (sizeof(T) == 4 ? lanes_of<T> : short_lanes<T>)>
HWY_INLINE void deinterleave(const T* from, T* to, PlaneOffsets planes, Index pixels) {
  if constexpr (Width > short_lanes<T>) {
    if (pixels < Width) return deinterleave<T, short_lanes<T>>(from, to, planes, pixels);
  }
  const hn::CappedTag<T, Width> tag;
  for (Index pixel = 0; pixel < pixels; pixel += Width) {
    const Index p = std::min(pixel, pixels - Width);
    hn::Vec<decltype(tag)> v[4];
    if (planes.count == 2) {
      hn::LoadInterleaved2(tag, from + 2 * p, v[0], v[1]);
    } else if (planes.count == 3) {
      hn::LoadInterleaved3(tag, from + 3 * p, v[0], v[1], v[2]);
      hn::StoreU(v[2], tag, to + planes.third + p);
    } else {
      hn::LoadInterleaved4(tag, from + 4 * p, v[0], v[1], v[2], v[3]);
      hn::StoreU(v[2], tag, to + planes.third + p);
      hn::StoreU(v[3], tag, to + planes.third + planes.second + p);
    }
    hn::StoreU(v[0], tag, to + p);
    hn::StoreU(v[1], tag, to + planes.second + p);
  }
}

#endif

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

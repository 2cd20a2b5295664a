// Rearranging elements on their way from memory to memory, in whole cache lines that go around the caches.
// Compiled once per target, hence the toggling guard.
#if defined(RANVIER_STREAMED_BOXES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_STREAMED_BOXES_INL
#undef RANVIER_STREAMED_BOXES_INL
#else
#define RANVIER_STREAMED_BOXES_INL
#endif

#include <algorithm>
#include <cstdint>
#include <span>

#include "cpu/kernels/arrays.hpp"
#include "cpu/kernels/boxes.hpp"
#include "cpu/kernels/stores-inl.hpp"
#include "cpu/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

template <class T>
constexpr Index fetched_ahead = bytes_fetched_ahead / Index{sizeof(T)};

template <class T>
HWY_INLINE Index place_in_line(const T* at) {
  return static_cast<Index>(reinterpret_cast<std::uintptr_t>(at) % cache_line_bytes / sizeof(T));
}

template <class T>
HWY_INLINE void stream_line(const T* from, T* to) {
  const hn::ScalableTag<T> tag;
  RANVIER_UNROLL
  for (int i = 0; i < line_elements<T>; i += lanes_of<T>) hn::Stream(hn::LoadU(tag, from + i), tag, to + i);
}

// The next three shuffle a few lines with the kernels for the caches, into a buffer that they stream at once.

template <class T, int Planes>
void stream_interleaved(const T* from, Index plane_stride, T* to, Index pixels) {
  constexpr Index line = line_elements<T>;
  for (Index p = 0; p < pixels; p += line) {
    HWY_ALIGN T lines[Planes * line];
    interleave<T, lanes_of<T>>(from + p, {Planes, plane_stride, 2 * plane_stride}, lines, line);
    RANVIER_UNROLL
    for (int i = 0; i < Planes; ++i) {
      __builtin_prefetch(from + i * plane_stride + p + fetched_ahead<T> / Planes);
      stream_line(lines + i * line, to + Planes * p + i * line);
    }
  }
}

template <class T, int Planes>
void stream_deinterleaved(const T* from, T* to, Index plane_stride, Index pixels) {
  constexpr Index line = line_elements<T>;
  for (Index p = 0; p < pixels; p += line) {
    HWY_ALIGN T lines[Planes * line];
    deinterleave<T, lanes_of<T>>(from + Planes * p, lines, {Planes, line, 2 * line}, line);
    RANVIER_UNROLL
    for (int i = 0; i < Planes; ++i) {
      __builtin_prefetch(from + Planes * p + i * line + fetched_ahead<T>);
      stream_line(lines + i * line, to + i * plane_stride + p);
    }
  }
}

/// As `transpose_square`, of as many rows as a vector has lanes. Each block of 16 bytes is a square of its own, so no
/// shuffle crosses one.
HWY_INLINE void transpose_stacked_squares(const std::uint16_t* from, Index from_stride, std::uint16_t* to,
                                          Index to_stride) {
  constexpr int side = short_lanes<std::uint16_t>;
  const hn::ScalableTag<std::uint16_t> tag;
  const hn::Full256<std::uint16_t> two_blocks;
  const auto two_rows = [&](int row) RANVIER_INLINED {
    const hn::Full128<std::uint16_t> block;
    return hn::Combine(two_blocks, hn::LoadU(block, from + (row + side) * from_stride),
                       hn::LoadU(block, from + row * from_stride));
  };
  hn::Vec<decltype(tag)> v[side];
  hn::Vec<decltype(tag)> next[side];
  RANVIER_UNROLL
  for (int i = 0; i < side; ++i) {
#if HWY_TARGET == HWY_AVX3
    v[i] = hn::Combine(tag, two_rows(i + 2 * side), two_rows(i));
#else
    v[i] = two_rows(i);
#endif
  }
  RANVIER_UNROLL
  for (int round = 0; (1 << round) < side; ++round) {
    RANVIER_UNROLL
    for (int i = 0; i < side / 2; ++i) {
      next[2 * i] = hn::InterleaveLower(tag, v[i], v[i + side / 2]);
      next[2 * i + 1] = hn::InterleaveUpper(tag, v[i], v[i + side / 2]);
    }
    RANVIER_UNROLL
    for (int i = 0; i < side; ++i) v[i] = next[i];
  }
  RANVIER_UNROLL
  for (int i = 0; i < side; ++i) hn::StoreU(v[i], tag, to + i * to_stride);
}

/// The columns that a transposition takes at a step.
template <class T>
constexpr int transposed_step = sizeof(T) == 4 ? lanes : short_lanes<T>;

/// As `transpose_squares`, of rows that are a multiple of a line, and at least a step of columns.
template <class T>
void stream_transposed(const T* from, Index from_stride, T* to, Index to_stride, Index rows, Index columns) {
  constexpr Index line = line_elements<T>;
  constexpr int step = transposed_step<T>;
  for (Index r = 0; r < rows; r += line) {
    for (Index column = 0; column < columns; column += step) {
      const Index c = std::min(column, columns - step);
      HWY_ALIGN T lines[step * line];
      for (int i = 0; i < line; i += lanes_of<T>) {
        if constexpr (sizeof(T) == 4) {
          transpose_square<T, step, false>(from + (r + i) * from_stride + c, from_stride, lines + i, line);
        } else {
          transpose_stacked_squares(from + (r + i) * from_stride + c, from_stride, lines + i, line);
        }
      }
      RANVIER_UNROLL
      for (int i = 0; i < step; ++i) stream_line(lines + i * line, to + (c + i) * to_stride + r);
    }
  }
}

template <class T>
bool stream_transposed_box(const void* from_data, void* to_data, const CopyBox& box) {
  const auto* from = static_cast<const T*>(from_data);
  auto* to = static_cast<T*>(to_data);
  const CopyAxis columns = box[0];
  const CopyAxis rows = box[1];
  const auto in_lines = [](Index count) { return count % line_elements<T> == 0; };
  if (columns.to != 1 || rows.from != 1 || place_in_line(to) != 0 || !in_lines(box[2].to) || !in_lines(box[3].to)) {
    return false;
  }
  const auto each_matrix = [&](const auto& visit) {
    for_each_matrix(from, to, box[2], box[3], visit);
    return true;
  };
  if ((columns.size == 2 || columns.size == 4) && rows.to == columns.size && in_lines(rows.size)) {
    const auto kernel = columns.size == 2 ? stream_interleaved<T, 2> : stream_interleaved<T, 4>;
    return each_matrix([&](const T* source, T* target) { kernel(source, columns.from, target, rows.size); });
  }
  if (!in_lines(columns.size) || !in_lines(rows.to)) return false;
  if ((rows.size == 2 || rows.size == 4) && columns.from == rows.size) {
    const auto kernel = rows.size == 2 ? stream_deinterleaved<T, 2> : stream_deinterleaved<T, 4>;
    return each_matrix([&](const T* source, T* target) { kernel(source, target, rows.to, columns.size); });
  }
  return rows.size >= transposed_step<T> && each_matrix([&](const T* source, T* target) {
           stream_transposed(source, columns.from, target, rows.to, columns.size, rows.size);
         });
}

template <class T>
void stream_filled(const void* element, void* to_data, Index count) {
  auto* to = static_cast<T*>(to_data);
  HWY_ALIGN T line[line_elements<T>];
  std::fill_n(line, line_elements<T>, *static_cast<const T*>(element));
  Index at = std::min(floats_to_line(to), count);
  std::copy_n(line, at, to);
  for (; at + line_elements<T> <= count; at += line_elements<T>) stream_line(line, to + at);
  std::copy_n(line, count - at, to + at);
}

/// The lanes from `begin` up to `end`, which may lie outside the vector.
HWY_INLINE auto lanes_between(Index begin, Index end) {
  const auto first = [](Index count) HWY_ATTR {
    return hn::FirstN(floats, static_cast<std::size_t>(std::clamp<Index>(count, 0, lanes)));
  };
  return hn::AndNot(first(begin), first(end));
}

/// Where parts meet, a vector is put together in a register by masked loads, so every store is aligned.
inline void stream_joined_rows(std::span<const RowPart> parts, Index rows, void* to_data) {
  auto* to = static_cast<float*>(to_data);
  Index total = 0;
  for (const RowPart& part : parts) total += rows * part.size;
  const Range lines{-place_in_line(to) & (line_floats - 1), total - place_in_line(to + total)};
  __builtin_prefetch(to + total - 1, 1);

  Index filled = place_in_line(to) % lanes;
  Index at = -filled;
  const auto write = [&](Vector value) HWY_ATTR {
    if (HWY_LIKELY(at >= lines.begin && at < lines.end)) {
      hn::Stream(value, floats, to + at);
    } else {
      hn::BlendedStore(value, lanes_between(-at, total - at), floats, to + at);
    }
    at += lanes;
  };
  Vector pending = zero();
  for (Index r = 0; r < rows; ++r) {
    for (const RowPart part : parts) {
      const float* from = static_cast<const float*>(part.from) + r * part.row_stride;
      const auto head = lanes_between(filled, filled + part.size);
      pending =
          hn::IfThenElse(head, part.repeats ? splat(*from) : hn::MaskedLoad(head, floats, from - filled), pending);
      Index done = lanes - filled;
      filled += part.size;
      if (filled < lanes) continue;
      filled &= lanes - 1;
      write(pending);
      if (part.repeats) {
        pending = splat(*from);
        for (; done + lanes <= part.size; done += lanes) write(pending);
      } else {
        __builtin_prefetch(from + fetched_ahead<float>);
        for (; done + lanes <= part.size; done += lanes) {
          __builtin_prefetch(from + done + fetched_ahead<float>);
          write(load(from + done));
        }
        pending = Partial(filled).load(from + done);
      }
    }
  }
  if (filled > 0) write(pending);
}

#else

template <class T>
constexpr BoxKernels::StreamedKernel stream_transposed_box = nullptr;
template <class T>
constexpr BoxKernels::Fill stream_filled = nullptr;
constexpr decltype(BoxKernels::stream_joined) stream_joined_rows = nullptr;

#endif

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

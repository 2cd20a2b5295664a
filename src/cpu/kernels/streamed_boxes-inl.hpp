// Rearranging 32-bit elements on their way from memory to memory, in whole cache lines that go around the caches.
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
#include "cpu/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

constexpr Index floats_fetched_ahead = bytes_fetched_ahead / sizeof(float);

HWY_INLINE Index place_in_line(const float* at) {
  return static_cast<Index>(reinterpret_cast<std::uintptr_t>(at) % cache_line_bytes / sizeof(float));
}

HWY_INLINE void stream_line(const float* from, float* to) {
  RANVIER_UNROLL
  for (int i = 0; i < line_floats; i += lanes) hn::Stream(load(from + i), floats, to + i);
}

// The next three shuffle a few lines with the kernels for the caches, into a buffer that they stream at once.

template <int Planes>
void stream_interleaved(const float* from, Index plane_stride, float* to, Index pixels) {
  for (Index p = 0; p < pixels; p += line_floats) {
    HWY_ALIGN float lines[Planes * line_floats];
    interleave(from + p, {Planes, plane_stride, 2 * plane_stride}, lines, line_floats);
    RANVIER_UNROLL
    for (int i = 0; i < Planes; ++i) {
      __builtin_prefetch(from + i * plane_stride + p + floats_fetched_ahead / Planes);
      stream_line(lines + i * line_floats, to + Planes * p + i * line_floats);
    }
  }
}

template <int Planes>
void stream_deinterleaved(const float* from, float* to, Index plane_stride, Index pixels) {
  for (Index p = 0; p < pixels; p += line_floats) {
    HWY_ALIGN float lines[Planes * line_floats];
    deinterleave(from + Planes * p, lines, {Planes, line_floats, 2 * line_floats}, line_floats);
    RANVIER_UNROLL
    for (int i = 0; i < Planes; ++i) {
      __builtin_prefetch(from + Planes * p + i * line_floats + floats_fetched_ahead);
      stream_line(lines + i * line_floats, to + i * plane_stride + p);
    }
  }
}

/// As `transpose_squares`, of rows that are a multiple of a line, and at least a vector of columns.
inline void stream_transposed(const float* from, Index from_stride, float* to, Index to_stride, Index rows,
                              Index columns) {
  for (Index r = 0; r < rows; r += line_floats) {
    for (Index column = 0; column < columns; column += lanes) {
      const Index c = std::min(column, columns - lanes);
      HWY_ALIGN float lines[lanes * line_floats];
      for (int i = 0; i < line_floats; i += lanes) {
        transpose_square<float, lanes, false>(from + (r + i) * from_stride + c, from_stride, lines + i, line_floats);
      }
      RANVIER_UNROLL
      for (int i = 0; i < lanes; ++i) stream_line(lines + i * line_floats, to + (c + i) * to_stride + r);
    }
  }
}

inline bool stream_transposed_box(const void* from_data, void* to_data, const CopyBox& box) {
  const auto* from = static_cast<const float*>(from_data);
  auto* to = static_cast<float*>(to_data);
  const CopyAxis columns = box[0];
  const CopyAxis rows = box[1];
  const auto in_lines = [](Index count) { return count % line_floats == 0; };
  if (columns.to != 1 || rows.from != 1 || place_in_line(to) != 0 || !in_lines(box[2].to) || !in_lines(box[3].to)) {
    return false;
  }
  const auto each_matrix = [&](const auto& visit) {
    for_each_matrix(from, to, box[2], box[3], visit);
    return true;
  };
  if ((columns.size == 2 || columns.size == 4) && rows.to == columns.size && in_lines(rows.size)) {
    const auto kernel = columns.size == 2 ? stream_interleaved<2> : stream_interleaved<4>;
    return each_matrix([&](const float* source, float* target) { kernel(source, columns.from, target, rows.size); });
  }
  if (!in_lines(columns.size) || !in_lines(rows.to)) return false;
  if ((rows.size == 2 || rows.size == 4) && columns.from == rows.size) {
    const auto kernel = rows.size == 2 ? stream_deinterleaved<2> : stream_deinterleaved<4>;
    return each_matrix([&](const float* source, float* target) { kernel(source, target, rows.to, columns.size); });
  }
  return rows.size >= lanes && each_matrix([&](const float* source, float* target) {
           stream_transposed(source, columns.from, target, rows.to, columns.size, rows.size);
         });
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
        __builtin_prefetch(from + floats_fetched_ahead);
        for (; done + lanes <= part.size; done += lanes) {
          __builtin_prefetch(from + done + floats_fetched_ahead);
          write(load(from + done));
        }
        pending = Partial(filled).load(from + done);
      }
    }
  }
  if (filled > 0) write(pending);
}

#else

constexpr decltype(BoxKernels::stream_transposed) stream_transposed_box = nullptr;
constexpr decltype(BoxKernels::stream_joined) stream_joined_rows = nullptr;

#endif

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

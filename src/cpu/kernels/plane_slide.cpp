#include "cpu/kernels/plane_slide.hpp"

#include <cstdint>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/plane_slide.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/plane_flat-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
namespace {

HWY_INLINE bool within(Index value, Index begin, Index count) {
  return static_cast<std::uint64_t>(value - begin) < static_cast<std::uint64_t>(count);
}

/// Walks through the memory of the next block, so many vectors of it at each step.
template <int Sources, int Targets>
class Lookahead {
 public:
  HWY_INLINE explicit Lookahead(const PlaneBlock& block) : source_(block.next_source), target_(block.next_target) {}
  HWY_INLINE void step() {
    if (!source_) return;
    RANVIER_UNROLL
    for (int i = 0; i < Sources * lanes; i += line_floats) __builtin_prefetch(source_ + i, 0, 2);
    RANVIER_UNROLL
    for (int i = 0; i < Targets * lanes; i += line_floats) __builtin_prefetch(target_ + i, 0, 2);
    source_ += Sources * lanes;
    target_ += Targets * lanes;
  }

 private:
  const float* source_;
  const float* target_;
};

/// Step t reads the lines from t·Stride on, which belong to the rows t, t − 1 and so on, whose sums are `open`.
template <int Size, int Stride>
HWY_FLATTEN void forward(const PlaneBlock& given) {
  constexpr int depth = (Size + Stride - 1) / Stride;
  const PlaneBlock block = given;  // A copy, which no store can be thought to change.
  const Finisher finisher(block);
  Lookahead<Stride * Stride, 1> lookahead(block);
  const Index steps = block.rows + depth - 1;
  // The steps whose lines and row all exist, if there is no addend to test for.
  const Range inner{HWY_MAX(ceil_div(block.lines.begin, Stride), depth - 1),
                    block.finish.addend ? 0 : HWY_MIN(block.lines.end / Stride, steps)};
  // Where masked stores are slow, the last strip overlaps the one before instead.
  const bool overlaps = !Partial::cheap && !block.finish.addend && block.target_width >= lanes;
  for (Index next = 0; next < block.target_width; next += lanes) {
    const Index column = overlaps ? HWY_MIN(next, block.target_width - lanes) : next;
    const Index first = column * Stride - block.padding;
    const TapStrip<Size, Stride> strip(first, block.source_width, block.dilation);
    const Span span(column, block.target_width);
    for (Index plane = 0; plane < block.planes; ++plane) {
      Vector taps[Size][Size];
      broadcast_taps(block, plane, taps);
      const Vector bias = bias_of(block, plane);
      Vector open[depth];
      RANVIER_UNROLL
      for (int i = 0; i < depth; ++i) open[i] = bias;
      const float* source = block.source + plane * block.source_plane_stride + first;
      Index offset = plane * block.target_plane_stride + column;
      const auto step = [&](Index t, bool at_edge) HWY_ATTR {
        lookahead.step();
        RANVIER_UNROLL
        for (int s = 0; s < Stride; ++s, source = opaque(source + block.line_stride)) {
          if (at_edge && !within(t * Stride + s, block.lines.begin, block.lines.size())) continue;
          Vector values[Size];
          strip.load(source, values);
          RANVIER_UNROLL
          for (int x = 0; x < Size; ++x) {
            RANVIER_UNROLL
            for (int y = s; y < Size; y += Stride)
              open[y / Stride] = hn::MulAdd(values[x], taps[y][x], open[y / Stride]);
          }
        }
        if (!at_edge || t >= depth - 1) {
          finisher.store(open[depth - 1], span, offset, at_edge);
          offset += block.row_stride;
        }
        RANVIER_UNROLL
        for (int i = depth - 1; i > 0; --i) open[i] = open[i - 1];
        open[0] = bias;
      };
      for (Index t = 0; t < steps; ++t) {
        if (t == inner.begin) {
          for (; t < inner.end; ++t) step(t, false);
          if (t == steps) break;
        }
        step(t, true);
      }
    }
  }
}

/// The same walk, with the rows' gradients `open` and the sums in place of the taps. An output that does not exist must
/// not even multiply by zero, lest an infinite input make a NaN: its row is skipped, and its lane is cleared at the
/// end.
template <int Size, int Stride>
HWY_FLATTEN void weight_gradient(const PlaneBlock& given) {
  constexpr int depth = (Size + Stride - 1) / Stride;
  const PlaneBlock block = given;
  Lookahead<Stride * Stride, 1> lookahead(block);
  for (Index column = 0; column < block.target_width; column += lanes) {
    const Index first = column * Stride - block.padding;
    const TapStrip<Size, Stride> strip(first, block.source_width, block.dilation);
    const Span span(column, block.target_width);
    for (Index plane = 0; plane < block.planes; ++plane) {
      Vector sums[Size][Size];
      RANVIER_UNROLL
      for (int tap = 0; tap < Size * Size; ++tap) sums[tap / Size][tap % Size] = zero();
      Vector open[depth];
      RANVIER_UNROLL
      for (int i = 0; i < depth; ++i) open[i] = zero();
      const float* source = block.source + plane * block.source_plane_stride + first;
      const float* gradient = block.target + plane * block.target_plane_stride + column;
      for (Index row = 0, line = 0; line < block.lines.end; ++row, gradient += block.row_stride) {
        lookahead.step();
        RANVIER_UNROLL
        for (int i = depth - 1; i > 0; --i) open[i] = open[i - 1];
        if (HWY_LIKELY(row < block.rows)) open[0] = span.load(gradient);
        RANVIER_UNROLL
        for (int s = 0; s < Stride; ++s, ++line, source = opaque(source + block.line_stride)) {
          if (HWY_UNLIKELY(!within(line, block.lines.begin, block.lines.size()))) continue;
          Vector values[Size];
          strip.load(source, values);
          RANVIER_UNROLL
          for (int y = s; y < Size; y += Stride) {
            if (HWY_UNLIKELY(!within(row, y / Stride, block.rows))) continue;
            RANVIER_UNROLL
            for (int x = 0; x < Size; ++x) sums[y][x] = hn::MulAdd(values[x], open[y / Stride], sums[y][x]);
          }
        }
      }
      float* const totals = block.weights + plane * block.weight_stride;
      RANVIER_UNROLL
      for (int tap = 0; tap < Size * Size; ++tap)
        store(hn::Add(load(totals + tap * lanes), span.keep(sums[tap / Size][tap % Size])), totals + tap * lanes);
    }
  }
}

/// Each line adds to `Size` rows and completes two. A row's even and odd columns are summed apart, each with only the
/// taps that reach it, and zipped as they are stored.
template <int Size>
HWY_FLATTEN void spread(const PlaneBlock& given) {
  constexpr int depth = (Size + 1) / 2;
  const PlaneBlock block = given;
  const Finisher finisher(block);
  Lookahead<1, 4> lookahead(block);
  for (Index column = -(block.padding & 1); column < block.target_width; column += Index{2} * lanes) {
    const Index first = (column + block.padding) / 2 - (depth - 1);
    const TapStrip<depth, 1> strip(first, block.source_width, 1);
    const Span lower(column, block.target_width);
    const Span upper(column + lanes, block.target_width);
    const bool has_upper = column + lanes < block.target_width;
    for (Index plane = 0; plane < block.planes; ++plane) {
      Vector taps[Size][Size];
      broadcast_taps(block, plane, taps);
      const Vector bias = bias_of(block, plane);
      Vector open[Size][2];
      RANVIER_UNROLL
      for (int y = 0; y < Size; ++y) open[y][0] = open[y][1] = bias;
      const float* source = block.source + plane * block.source_plane_stride + first;
      Index offset = plane * block.target_plane_stride + block.first_row * block.row_stride + column;
      for (Index row = block.first_row, line = 0; row < block.rows; ++line, source += block.line_stride) {
        lookahead.step();
        if (HWY_LIKELY(within(line, block.lines.begin, block.lines.size()))) {
          Vector values[depth];
          strip.load(source, values);
          RANVIER_UNROLL
          for (int x = 0; x < Size; ++x) {
            RANVIER_UNROLL
            for (int y = 0; y < Size; ++y)
              open[y][x % 2] = hn::MulAdd(values[depth - 1 - x / 2], taps[y][x], open[y][x % 2]);
          }
        }
        RANVIER_UNROLL
        for (int y = 0; y < 2; ++y, ++row, offset += block.row_stride) {
          if (HWY_UNLIKELY(!within(row, 0, block.rows))) continue;
          finisher.store(zip<0>(open[y][0], open[y][1]), lower, offset);
          if (has_upper) finisher.store(zip<1>(open[y][0], open[y][1]), upper, offset + lanes);
        }
        RANVIER_UNROLL
        for (int y = 0; y < Size; ++y) {
          open[y][0] = y + 2 < Size ? open[y + 2][0] : bias;
          open[y][1] = y + 2 < Size ? open[y + 2][1] : bias;
        }
      }
    }
  }
}

void sum_lanes(const float* vectors, Index count, AnyFloats to, Index step) {
  with_type(to, [&](auto* sums) HWY_ATTR {
    for (Index i = 0; i < count; ++i) store_one(sum_of_lanes(load(vectors + i * lanes)), sums + i * step);
  });
}

template <int Size>
constexpr PlaneSlideKernels::Variant dense{Size, 1, {forward<Size, 1>, weight_gradient<Size, 1>}, flat<Size>};
template <int Size>
constexpr PlaneSlideKernels::Variant strided{
    Size, 2, {forward<Size, 2>, weight_gradient<Size, 2>}, {}, for_narrow_planes<Size>, spread<Size>};

}  // namespace

constexpr PlaneSlideKernels plane_slide_table{{dense<3>, dense<5>, dense<7>, strided<3>, strided<5>}, sum_lanes};
#else
constexpr PlaneSlideKernels plane_slide_table{};
#endif

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const PlaneSlideKernels& plane_slide_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, plane_slide_table); }
}  // namespace ranvier::detail::cpu
#endif

#include "cpu/kernels/plane_slide.hpp"

#include <cstdint>
#include <limits>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/plane_slide.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/spans-inl.hpp"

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

/// Adds the addend, applies ReLU and stores.
class Finisher {
 public:
  HWY_INLINE explicit Finisher(const PlaneBlock& block)
      : target_(block.target),
        addend_(block.finish.addend),
        floor_(splat(block.finish.relu ? 0 : -std::numeric_limits<float>::infinity())) {}
  template <class Part>
  HWY_INLINE void store(Vector sum, const Part& span, Index offset, bool may_add = true) const {
    if (may_add && HWY_UNLIKELY(addend_ != nullptr)) sum = hn::Add(sum, span.load(addend_ + offset));
    span.store(hn::Max(floor_, sum), target_ + offset);  // A NaN in the second operand is kept.
  }

 private:
  float* target_;
  const float* addend_;
  Vector floor_;
};

template <int Size>
HWY_INLINE void broadcast_taps(const PlaneBlock& block, Index plane, Vector (&taps)[Size][Size]) {
  const float* weight = block.weights + plane * block.weight_stride;
  RANVIER_UNROLL
  for (int tap = 0; tap < Size * Size; ++tap, weight = opaque(weight + block.tap_step))
    taps[tap / Size][tap % Size] = splat(*weight);
}

HWY_INLINE Vector bias_of(const PlaneBlock& block, Index plane) {
  return block.finish.bias ? splat(block.finish.bias[plane * block.bias_stride]) : zero();
}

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
    const Strip<Size, Stride> strip(first, block.source_width, block.dilation);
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
    const Strip<Size, Stride> strip(first, block.source_width, block.dilation);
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
    const Strip<depth, 1> strip(first, block.source_width, 1);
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

#if HWY_TARGET == HWY_AVX3

/// The lanes that count in each vector of a plane that is taken as one run of pixels. They are the same for all planes.
template <int Size>
class FlatMasks {
 public:
  struct Step {
    /// By row of taps: the sources that exist.
    hn::Mask<Floats> lines[Size];
    /// By column of taps: the sources whose target is in their own row.
    hn::Mask<Floats> columns[Size];
  };

  HWY_INLINE explicit FlatMasks(const PlaneBlock& block) : count_(ceil_div(block.rows * block.target_width, lanes)) {
    constexpr hn::RebindToUnsigned<Floats> naturals;
    const auto all = [&](Index value) HWY_ATTR { return hn::Set(naturals, static_cast<std::uint32_t>(value)); };
    // Numbers below the range wrap around to above it.
    const auto among = [&](auto numbers, Index begin, Index count) HWY_ATTR {
      return hn::RebindMask(floats, hn::Lt(hn::Sub(numbers, all(begin)), all(count)));
    };
    const Index width = block.target_width;
    HWY_ALIGN std::uint32_t first[lanes + 1] = {};
    for (int lane = 0; lane < lanes; ++lane) first[lane + 1] = first[lane] + 1 == width ? 0 : first[lane] + 1;
    auto columns = hn::Load(naturals, first);
    auto pixels = hn::Iota(naturals, 0);
    for (Index i = 0; i < count_; ++i, pixels = hn::Add(pixels, all(lanes))) {
      const auto exist = among(pixels, 0, block.rows * width);
      RANVIER_UNROLL
      for (int tap = 0; tap < Size; ++tap) {
        steps_[i].lines[tap] = among(pixels, (block.lines.begin - tap) * width, block.lines.size() * width);
        steps_[i].columns[tap] = hn::And(exist, among(columns, tap - Size / 2, width));
      }
      columns = hn::Add(columns, all(first[lanes]));
      columns = hn::Min(columns, hn::Sub(columns, all(width)));
    }
  }

  HWY_INLINE const Step* begin() const { return steps_; }
  HWY_INLINE const Step* end() const { return steps_ + count_; }

 private:
  Index count_;
  Step steps_[most_flat_pixels / lanes];
};

/// How far ahead a run of pixels is prefetched, for the hardware stops at the end of each page.
constexpr Index flat_lead = 32 * line_floats;

/// Left to itself, GCC loads it again for each multiplication, and such a load straddles two lines.
HWY_INLINE Vector load_once(const float* from) {
  auto raw = load(from).raw;
  asm("" : "+v"(raw));
  return Vector{raw};
}

/// Adds the columns of taps on one `Side` of the middle. Those to the right complete the vector `before`.
template <int Side, int Distance = 1, int Size>
HWY_INLINE Vector add_shifted(Vector total, const Vector (&before)[Size], const Vector (&sums)[Size]) {
  constexpr int x = Size / 2 + Side * Distance;
  total = hn::Add(total, lanes_from<(Side * Distance + lanes) % lanes>(before[x], sums[x]));
  if constexpr (Distance < Size / 2) return add_shifted<Side, Distance + 1>(total, before, sums);
  return total;
}

/// Each column of taps is first summed where its sources lie, which takes one load per line. Those sums are then
/// shifted to their targets.
template <int Size>
HWY_FLATTEN void flat_forward(const PlaneBlock& given) {
  constexpr int half = Size / 2;
  const PlaneBlock block = given;
  const Finisher finisher(block);
  const FlatMasks<Size> masks(block);
  const Span last((masks.end() - masks.begin() - 1) * lanes, block.rows * block.target_width);
  // The steps whose lines all exist need no masks to load, and no test for an addend.
  const Index width = block.target_width;
  const Index steps = masks.end() - masks.begin();
  const Index first_inner = HWY_MIN(HWY_MAX(ceil_div(block.lines.begin * width, lanes), 1), steps);
  const Index end_inner = HWY_MIN(floor_div((block.lines.end - (Size - 1)) * width, lanes), steps);
  const auto* const inner = block.finish.addend || end_inner <= first_inner ? nullptr : masks.begin() + first_inner;
  Vector nothing[Size];
  RANVIER_UNROLL
  for (int x = 0; x < Size; ++x) nothing[x] = zero();
  for (Index plane = 0; plane < block.planes; ++plane) {
    Vector taps[Size][Size];
    broadcast_taps(block, plane, taps);
    const Vector bias = bias_of(block, plane);
    const float* source = block.source + plane * block.source_plane_stride;
    Index offset = plane * block.target_plane_stride;
    // The sums of the vector before. Its middle one has those to its left in it already.
    Vector before[Size];
    RANVIER_UNROLL
    for (int x = 0; x < Size; ++x) before[x] = zero();
    const auto step = [&](const typename FlatMasks<Size>::Step& mask, bool at_edge) HWY_ATTR {
      Vector sums[Size];
      RANVIER_UNROLL
      for (int y = 0; y < Size; ++y) {
        const float* const from = source + y * block.line_stride;
        const Vector values = at_edge ? hn::MaskedLoad(mask.lines[y], floats, from) : load_once(from);
        RANVIER_UNROLL
        for (int x = 0; x < Size; ++x) {
          sums[x] = y == 0 && x != half ? hn::Mul(values, taps[y][x])
                                        : hn::MulAdd(values, taps[y][x], y == 0 ? bias : sums[x]);
        }
      }
      source = opaque(source + lanes);
      RANVIER_UNROLL
      for (int x = 0; x < Size; ++x) sums[x] = x == half ? sums[x] : hn::IfThenElseZero(mask.columns[x], sums[x]);
      const Vector results = add_shifted<1>(before[half], before, sums);
      sums[half] = add_shifted<-1>(sums[half], before, sums);
      RANVIER_UNROLL
      for (int x = 0; x < Size; ++x) before[x] = sums[x];
      return results;
    };
    step(*masks.begin(), true);
    for (const auto* mask = masks.begin() + 1; mask != masks.end(); ++mask, offset += lanes) {
      if (mask == inner) {
        for (const auto* const end = masks.begin() + end_inner; mask != end; ++mask, offset += lanes) {
          __builtin_prefetch(source + flat_lead, 0, 2);
          __builtin_prefetch(block.target + offset + flat_lead, 0, 2);
          finisher.store(step(*mask, false), Whole(), offset, false);
        }
        if (mask == masks.end()) break;
      }
      finisher.store(step(*mask, true), Whole(), offset);
    }
    finisher.store(add_shifted<1>(before[half], before, nothing), last, offset);
  }
}

/// Here it is the gradients that are shifted to their sources, as they are loaded.
template <int Size>
HWY_FLATTEN void flat_weight_gradient(const PlaneBlock& given) {
  const PlaneBlock block = given;
  const FlatMasks<Size> masks(block);
  for (Index plane = 0; plane < block.planes; ++plane) {
    Vector sums[Size][Size];
    RANVIER_UNROLL
    for (int tap = 0; tap < Size * Size; ++tap) sums[tap / Size][tap % Size] = zero();
    const float* source = block.source + plane * block.source_plane_stride;
    const float* gradient = block.target + plane * block.target_plane_stride;
    for (const auto& mask : masks) {
      Vector values[Size];
      RANVIER_UNROLL
      for (int y = 0; y < Size; ++y) values[y] = hn::MaskedLoad(mask.lines[y], floats, source + y * block.line_stride);
      RANVIER_UNROLL
      for (int x = 0; x < Size; ++x) {
        const Vector term = hn::MaskedLoad(mask.columns[x], floats, gradient + Size / 2 - x);
        RANVIER_UNROLL
        for (int y = 0; y < Size; ++y)
          sums[y][x] = hn::IfThenElse(mask.columns[x], hn::MulAdd(values[y], term, sums[y][x]), sums[y][x]);
      }
      source = opaque(source + lanes);
      gradient += lanes;
    }
    float* const totals = block.weights + plane * block.weight_stride;
    RANVIER_UNROLL
    for (int tap = 0; tap < Size * Size; ++tap)
      store(hn::Add(load(totals + tap * lanes), sums[tap / Size][tap % Size]), totals + tap * lanes);
  }
}

template <int Size>
constexpr PlaneSlideKernels::Pair flat{flat_forward<Size>, flat_weight_gradient<Size>};

#else
/// Eight lanes are seldom idle in a strip, and cost two shuffles to shift.
template <int Size>
constexpr PlaneSlideKernels::Pair flat{};
#endif

void sum_lanes(const float* vectors, Index count, float* to, Index step) {
  for (Index i = 0; i < count; ++i) to[i * step] = sum_of_lanes(load(vectors + i * lanes));
}

template <int Size>
constexpr PlaneSlideKernels::Variant dense{Size, 1, {forward<Size, 1>, weight_gradient<Size, 1>}, flat<Size>};
template <int Size>
constexpr PlaneSlideKernels::Variant strided{Size, 2, {forward<Size, 2>, weight_gradient<Size, 2>}, {}, spread<Size>};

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

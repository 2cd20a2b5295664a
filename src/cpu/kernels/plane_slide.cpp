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
  HWY_INLINE void store(Vector sum, const Part& span, Index offset) const {
    if (HWY_UNLIKELY(addend_ != nullptr)) sum = hn::Add(sum, span.load(addend_ + offset));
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
      for (Index row = 1 - depth, line = 0; row < block.rows; ++row) {
        lookahead.step();
        RANVIER_UNROLL
        for (int s = 0; s < Stride; ++s, ++line, source = opaque(source + block.line_stride)) {
          if (HWY_UNLIKELY(!within(line, block.lines.begin, block.lines.size()))) continue;
          Vector values[Size];
          strip.load(source, values);
          RANVIER_UNROLL
          for (int x = 0; x < Size; ++x) {
            RANVIER_UNROLL
            for (int y = s; y < Size; y += Stride)
              open[y / Stride] = hn::MulAdd(values[x], taps[y][x], open[y / Stride]);
          }
        }
        if (HWY_LIKELY(row >= 0)) {
          finisher.store(open[depth - 1], span, offset);
          offset += block.row_stride;
        }
        RANVIER_UNROLL
        for (int i = depth - 1; i > 0; --i) open[i] = open[i - 1];
        open[0] = bias;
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

/// One plane as one run of pixels. Each column of taps is first summed where its sources lie, which takes one load per
/// line. Those sums are then shifted to their targets, but for the ones that would pass the end of a row.
template <int Size>
class FlatPlane {
 public:
  using Integers = hn::Vec<hn::RebindToSigned<Floats>>;
  static constexpr hn::RebindToSigned<Floats> integers{};
  static constexpr hn::RebindToUnsigned<Floats> naturals{};
  static constexpr int half = Size / 2;

  HWY_INLINE explicit FlatPlane(const PlaneBlock& block)
      : block_(block),
        width_(block.target_width),
        first_columns_(columns_from(0)),
        column_step_(all(lanes % width_)),
        pixels_(block.rows * width_),
        last_((pixels_ - 1) / lanes * lanes),
        last_span_(last_, pixels_),
        inner_{round_up(HWY_MAX(block.lines.begin * width_, 1), lanes),
               HWY_MIN((block.lines.end - (Size - 1)) * width_ - lanes, last_) + 1} {}

  HWY_INLINE void run(Index plane, const Finisher& finisher, Lookahead<1, 1>& lookahead) {
    broadcast_taps(block_, plane, taps_);
    bias_ = bias_of(block_, plane);
    source_ = block_.source + plane * block_.source_plane_stride;
    columns_ = first_columns_;
    const Index target = plane * block_.target_plane_stride;
    RANVIER_UNROLL
    for (int x = 0; x < Size; ++x) before_[x] = zero();
    step<true>(0);
    Index pixel = lanes;
    for (; pixel <= last_ && pixel < inner_.begin; pixel += lanes) {
      lookahead.step();
      finisher.store(step<true>(pixel), Whole(), target + pixel - lanes);
    }
    for (; pixel < inner_.end; pixel += lanes) {
      lookahead.step();
      finisher.store(step<false>(pixel), Whole(), target + pixel - lanes);
    }
    for (; pixel <= last_; pixel += lanes) {
      lookahead.step();
      finisher.store(step<true>(pixel), Whole(), target + pixel - lanes);
    }
    lookahead.step();
    Vector nothing[Size];
    RANVIER_UNROLL
    for (int x = 0; x < Size; ++x) nothing[x] = zero();
    finisher.store(add_shifted<1>(before_[half], nothing), last_span_, target + last_);
  }

 private:
  HWY_INLINE static Integers all(Index value) { return hn::Set(integers, static_cast<std::int32_t>(value)); }
  HWY_INLINE Integers columns_from(Index column) const {
    HWY_ALIGN std::int32_t columns[lanes];
    for (int lane = 0; lane < lanes; ++lane, column = column + 1 == width_ ? 0 : column + 1)
      columns[lane] = static_cast<std::int32_t>(column);
    return hn::Load(integers, columns);
  }

  /// Adds the columns of taps on one `Side` of the middle. Those to the right complete the vector before `sums`.
  template <int Side, int Distance = 1>
  HWY_INLINE Vector add_shifted(Vector total, const Vector (&sums)[Size]) const {
    constexpr int x = half + Side * Distance;
    total = hn::Add(total, lanes_from<(Side * Distance + lanes) % lanes>(before_[x], sums[x]));
    if constexpr (Distance < half) return add_shifted<Side, Distance + 1>(total, sums);
    return total;
  }

  /// Reads the lines of the vector at `pixel`, and gives the results of the one before.
  template <bool AtEdge>
  HWY_INLINE Vector step(Index pixel) {
    Vector sums[Size];
    RANVIER_UNROLL
    for (int y = 0; y < Size; ++y) {
      const float* const from = source_ + pixel + y * width_;
      const Integers at = hn::Add(hn::Add(hn::Iota(integers, 0), all((y - block_.lines.begin) * width_)), all(pixel));
      const auto exists = hn::Lt(hn::BitCast(naturals, at), hn::BitCast(naturals, all(block_.lines.size() * width_)));
      const Vector values = AtEdge ? hn::MaskedLoad(hn::RebindMask(floats, exists), floats, from) : load(from);
      RANVIER_UNROLL
      for (int x = 0; x < Size; ++x) {
        sums[x] = y == 0 && x != half ? hn::Mul(values, taps_[y][x])
                                      : hn::MulAdd(values, taps_[y][x], y == 0 ? bias_ : sums[x]);
      }
    }
    RANVIER_UNROLL
    for (int d = 1; d <= half; ++d) {
      sums[half - d] = hn::IfThenElseZero(hn::RebindMask(floats, hn::Lt(columns_, all(width_ - d))), sums[half - d]);
      sums[half + d] = hn::IfThenElseZero(hn::RebindMask(floats, hn::Gt(columns_, all(d - 1))), sums[half + d]);
    }
    // A column that has not passed the end of its row turns negative when the width is taken off, and so is the larger.
    const Integers moved = hn::Add(columns_, column_step_);
    columns_ = hn::BitCast(integers,
                           hn::Min(hn::BitCast(naturals, moved), hn::BitCast(naturals, hn::Sub(moved, all(width_)))));

    const Vector results = add_shifted<1>(before_[half], sums);
    sums[half] = add_shifted<-1>(sums[half], sums);
    RANVIER_UNROLL
    for (int x = 0; x < Size; ++x) before_[x] = sums[x];
    return results;
  }

  const PlaneBlock& block_;
  Index width_;
  Integers first_columns_;
  Integers column_step_;
  Index pixels_;
  /// The first pixel of the last vector.
  Index last_;
  Span last_span_;
  /// The vectors that start here need no masks to load.
  Range inner_;

  const float* source_;
  Vector taps_[Size][Size];
  Vector bias_;
  Integers columns_;
  /// The sums of the vector before. Its middle one has those to its left in it already.
  Vector before_[Size];
};

template <int Size>
HWY_FLATTEN void slide_flat(const PlaneBlock& given) {
  const PlaneBlock block = given;
  const Finisher finisher(block);
  Lookahead<1, 1> lookahead(block);
  FlatPlane<Size> flat(block);
  for (Index plane = 0; plane < block.planes; ++plane) flat.run(plane, finisher, lookahead);
}
template <int Size>
constexpr PlaneSlideKernels::Kernel flat = slide_flat<Size>;

#else
/// Eight lanes are seldom idle in a strip, and cost two shuffles to shift.
template <int Size>
constexpr PlaneSlideKernels::Kernel flat = nullptr;
#endif

void sum_lanes(const float* vectors, Index count, float* to, Index step) {
  for (Index i = 0; i < count; ++i) to[i * step] = sum_of_lanes(load(vectors + i * lanes));
}

template <int Size>
constexpr PlaneSlideKernels::Variant dense{Size, 1, forward<Size, 1>, weight_gradient<Size, 1>, nullptr, flat<Size>};
template <int Size>
constexpr PlaneSlideKernels::Variant strided{Size, 2, forward<Size, 2>, weight_gradient<Size, 2>, spread<Size>};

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

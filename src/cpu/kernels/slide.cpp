#include "cpu/kernels/slide.hpp"

#include <utility>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/slide.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// One vector of channels on its way along a row. Step t reads the columns from t·Stride on, which belong to the
/// outputs t, t − 1 and so on. `open_` holds those outputs: their sums going forward, and their gradients going back.
template <int Width, int Stride, int Lines, bool Gradient, class Part>
class Slide {
 public:
  HWY_INLINE Slide(const SlideRow& row, Index channel, const Part& part)
      : row_(row),
        part_(part),
        weights_(row.weights + channel / lanes * row.weight_stride),
        output_(row.output + channel) {
    bias_ = row.bias ? part.load(row.bias + channel) : zero();
    RANVIER_UNROLL
    for (int line = 0; line < Lines; ++line) lines_[line] = opaque(row.input + channel + line * row.line_stride);
    RANVIER_UNROLL
    for (int tap = 0; tap < Lines * Width; ++tap) taps_[tap] = Gradient ? zero() : load(weights_ + tap * row.tap_step);
    RANVIER_UNROLL
    for (int i = 0; i < depth; ++i) open_[i] = zero();
  }

  HWY_INLINE void run(Range inner, const float*& next_input, const float*& next_output) {
    Index offset = row_.first_column * row_.input_step;
    // The steps at the two edges share their code.
    for (Index t = 0; t < row_.count + depth - 1; ++t) {
      if (t == inner.begin) {
        for (; !next_input && t < inner.end; ++t) step<false>(t, offset);
        for (; t < inner.end; ++t) {
          RANVIER_UNROLL
          for (int i = 0; i < Stride * Stride; ++i, next_input += lanes) __builtin_prefetch(next_input, 0, 2);
          __builtin_prefetch(next_output, 0, 2);
          next_output += lanes;
          step<false>(t, offset);
        }
      }
      step<true>(t, offset);
    }
    if constexpr (Gradient) {
      RANVIER_UNROLL
      for (int tap = 0; tap < Lines * Width; ++tap) {
        store(hn::Add(taps_[tap], load(weights_ + tap * row_.tap_step)), weights_ + tap * row_.tap_step);
      }
    }
  }

  static constexpr int depth = (Width + Stride - 1) / Stride;

 private:
  template <bool AtEdge>
  HWY_INLINE void step(Index t, Index& offset) {
    RANVIER_UNROLL
    for (int i = depth - 1; i > 0; --i) open_[i] = open_[i - 1];
    open_[0] = bias_;
    if (Gradient && (!AtEdge || t < row_.count)) {
      open_[0] = part_.load(output_);
      output_ += row_.output_step;
    }
    RANVIER_UNROLL
    for (int s = 0; s < Stride; ++s, offset = opaque(offset + row_.input_step)) {
      const Index column = row_.first_column + t * Stride + s;
      if (AtEdge && (column < 0 || column >= row_.end_column)) continue;
      Vector values[Lines];
      RANVIER_UNROLL
      for (int line = 0; line < Lines; ++line) {
        values[line] = part_.load(lines_[line] + offset);
        RANVIER_UNROLL
        for (int k = s; k < Width; k += Stride) {
          if constexpr (!Gradient) add_product(open_[k / Stride], values[line], taps_[line * Width + k]);
          if constexpr (Gradient && !AtEdge) add_product(taps_[line * Width + k], values[line], open_[k / Stride]);
        }
      }
      if constexpr (Gradient && AtEdge) {
        // An output that does not exist must not even multiply by zero, lest an infinite input make a NaN.
        RANVIER_UNROLL
        for (int k = s; k < Width; k += Stride) {
          if (t < k / Stride || t - k / Stride >= row_.count) continue;
          RANVIER_UNROLL
          for (int line = 0; line < Lines; ++line)
            add_product(taps_[line * Width + k], values[line], open_[k / Stride]);
        }
      }
    }
    if (!Gradient && (!AtEdge || t >= depth - 1)) {
      part_.store(row_.relu ? rectified(open_[depth - 1]) : open_[depth - 1], output_);
      output_ += row_.output_step;
    }
  }

  const SlideRow& row_;
  Part part_;
  float* weights_;
  float* output_;
  const float* lines_[Lines];
  Vector taps_[Lines * Width];
  Vector open_[depth];
  Vector bias_;
};

template <int Width, int Stride, int Lines, bool Gradient>
HWY_FLATTEN void slide_row(const SlideRow& given) {
  const SlideRow row = given;  // A copy, which no store can be thought to change.
  // The steps whose columns and outputs all exist.
  const Range inner{HWY_MAX(ceil_div(-row.first_column, Stride), ceil_div(Width, Stride) - 1),
                    HWY_MIN(floor_div(row.end_column - row.first_column, Stride), row.count)};
  const float* next_input = row.next_input;
  const float* next_output = row.next_output;
  for_each_vector(row.channels, [&]<class Part>(Index channel, const Part& part) HWY_ATTR {
    Slide<Width, Stride, Lines, Gradient, Part>(row, channel, part).run(inner, next_input, next_output);
  });
}

template <int Width, int Stride, int... Line>
constexpr SlideKernels::Variant variant(std::integer_sequence<int, Line...> /*lines*/) {
  // The taps must fit in registers.
  if constexpr (lanes > 1 && Width * Width + Width + 2 <= vector_registers) {
    return {
        Width, Stride, {slide_row<Width, Stride, Line + 1, false>...}, {slide_row<Width, Stride, Line + 1, true>...}};
  } else {
    return {};
  }
}
template <int Width, int Stride>
constexpr SlideKernels::Variant variant_of = variant<Width, Stride>(std::make_integer_sequence<int, Width>());

}  // namespace

constexpr SlideKernels slide_table{{variant_of<3, 1>, variant_of<3, 2>, variant_of<5, 1>, variant_of<5, 2>}};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const SlideKernels& slide_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, slide_table); }
}  // namespace ranvier::detail::cpu
#endif

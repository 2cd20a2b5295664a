#include "cpu/kernels/pool.hpp"

#include <cstdint>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/pool.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

using TapStrides = std::array<Index, 3>;

struct Tap {
  Index depth;
  Index height;
  Index width;
  /// Its place in the window's order.
  Index number;
  HWY_INLINE Index offset(const TapStrides& strides) const {
    return depth * strides[0] + height * strides[1] + width * strides[2];
  }
};

/// The commonest windows, unrolled. They are so short that neighbours overlap in the pipeline, so one vector will do.
template <int Size>
struct SquareWindow {
  static constexpr int vectors = 1;
  static constexpr bool is_long() { return false; }
  template <class Visit>
  HWY_INLINE static void for_each_tap(const Visit& visit) {
    RANVIER_UNROLL
    for (int tap = 0; tap < Size * Size; ++tap) visit(Tap{0, tap / Size, tap % Size, tap});
  }
};

struct AnyWindow {
  static constexpr int vectors = strip_vectors;
  std::array<Index, 3> taps;
  /// Whether a plain sum of its taps would lose precision.
  HWY_INLINE bool is_long() const { return taps[0] * taps[1] * taps[2] > 2 * plain_terms; }
  template <class Visit>
  HWY_INLINE void for_each_tap(const Visit& visit) const {
    Index number = 0;
    for (Index depth = 0; depth < taps[0]; ++depth) {
      for (Index height = 0; height < taps[1]; ++height) {
        for (Index width = 0; width < taps[2]; ++width) visit(Tap{depth, height, width, number++});
      }
    }
  }
};

/// Calls `body(window, index, strip)` for each window of the row and each strip of its channels. Bodies copy the
/// operands that they use, since a vector store might otherwise have changed them for all that the compiler knows.
template <class Body>
HWY_INLINE void for_each_window(const WindowRow& row, const Body& body) {
  const auto walk = [&body, windows = row.windows, channels = row.channels](const auto window) HWY_ATTR {
    for (Index index = 0; index < windows; ++index) {
      for_each_strip<decltype(window)::vectors>({0, channels},
                                                [&](const auto strip) HWY_ATTR { body(window, index, strip); });
    }
  };
  const Index square = row.taps[0] == 1 && row.taps[1] == row.taps[2] ? row.taps[1] : 0;
  if (square == 2) {
    walk(SquareWindow<2>{});
  } else if (square == 3) {
    walk(SquareWindow<3>{});
  } else {
    walk(AnyWindow{row.taps});
  }
}

HWY_INLINE hn::Mask<Floats> displaces(Vector value, Vector best) {
  return hn::Or(hn::Gt(value, best), hn::IsNaN(value));
}

HWY_INLINE Vector larger(Vector value, Vector best) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::IfThenElse(hn::IsNaN(value), value, hn::Max(value, best));  // Max returns `best` when unordered.
#else
  return hn::IfThenElse(displaces(value, best), value, best);
#endif
}

HWY_FLATTEN void max(const WindowRow& row, const Taps<const float>& input, PerWindow<float> output) {
  for_each_window(row, [input, output](const auto window, Index index, const auto strip) HWY_ATTR {
    constexpr int vectors = decltype(strip)::vectors;
    const float* x = input.data + index * input.window_stride;
    Vector best[vectors];
    RANVIER_UNROLL
    for (int v = 0; v < vectors; ++v) best[v] = strip.load(x, v);
    window.for_each_tap([&](Tap tap) HWY_ATTR {
      if (tap.number == 0) return;
      RANVIER_UNROLL
      for (int v = 0; v < vectors; ++v) best[v] = larger(strip.load(x + tap.offset(input.strides), v), best[v]);
    });
    RANVIER_UNROLL
    for (int v = 0; v < vectors; ++v) strip.store(best[v], output.data + index * output.stride, v);
  });
}

HWY_FLATTEN void average(const WindowRow& row, const Taps<const float>& input, PerWindow<float> output) {
  const Vector divisor = splat(row.divisor);
  for_each_window(row, [input, output, &divisor](const auto window, Index index, const auto strip) HWY_ATTR {
    constexpr int vectors = decltype(strip)::vectors;
    const float* x = input.data + index * input.window_stride;
    const bool is_long = window.is_long();
    Vector sums[vectors];
    CompensatedSum totals[vectors];
    RANVIER_UNROLL
    for (Vector& sum : sums) sum = zero();
    window.for_each_tap([&](Tap tap) HWY_ATTR {
      RANVIER_UNROLL
      for (int v = 0; v < vectors; ++v) sums[v] = hn::Add(sums[v], strip.load(x + tap.offset(input.strides), v));
      if (!is_long || tap.number % plain_terms != 0) return;
      RANVIER_UNROLL
      for (int v = 0; v < vectors; ++v) {
        totals[v].add(sums[v]);
        sums[v] = zero();
      }
    });
    RANVIER_UNROLL
    for (int v = 0; v < vectors; ++v) {
      const Vector sum = is_long ? hn::Add(totals[v].value(), sums[v]) : sums[v];
      strip.store(hn::Div(sum, divisor), output.data + index * output.stride, v);
    }
  });
}

/// Writes or adds `gradient(tap, v)` to each tap of a window.
template <class Window, class AnyStrip, class Gradient>
HWY_INLINE void scatter(Window window, AnyStrip strip, float* first_tap, const TapStrides& strides, bool accumulate,
                        const Gradient& gradient) {
  window.for_each_tap([&](Tap tap) HWY_ATTR {
    float* to = first_tap + tap.offset(strides);
    RANVIER_UNROLL
    for (int v = 0; v < AnyStrip::vectors; ++v) {
      strip.store(accumulate ? hn::Add(strip.load(to, v), gradient(tap, v)) : gradient(tap, v), to, v);
    }
  });
}

HWY_FLATTEN void max_backward(const WindowRow& row, PerWindow<const float> grad_output, const Taps<const float>& input,
                              const Taps<float>& grad_input) {
  using Numbers = hn::RebindToSigned<Floats>;
  const bool accumulate = row.accumulate;
  for_each_window(row, [=](const auto window, Index index, const auto strip) HWY_ATTR {
    constexpr int vectors = decltype(strip)::vectors;
    const auto number_of = [](Tap tap) HWY_ATTR { return hn::Set(Numbers(), static_cast<std::int32_t>(tap.number)); };
    const float* x = input.data + index * input.window_stride;
    Vector best[vectors];
    Vector gradients[vectors];
    hn::Vec<Numbers> winners[vectors];
    RANVIER_UNROLL
    for (int v = 0; v < vectors; ++v) {
      best[v] = strip.load(x, v);
      gradients[v] = strip.load(grad_output.data + index * grad_output.stride, v);
      winners[v] = hn::Zero(Numbers());
    }
    window.for_each_tap([&](Tap tap) HWY_ATTR {
      if (tap.number == 0) return;
      RANVIER_UNROLL
      for (int v = 0; v < vectors; ++v) {
        const Vector value = strip.load(x + tap.offset(input.strides), v);
        const hn::Mask<Floats> wins = displaces(value, best[v]);
        best[v] = hn::IfThenElse(wins, value, best[v]);
        winners[v] = hn::IfThenElse(hn::RebindMask(Numbers(), wins), number_of(tap), winners[v]);
      }
    });
    scatter(window, strip, grad_input.data + index * grad_input.window_stride, grad_input.strides, accumulate,
            [&](Tap tap, int v) HWY_ATTR {
              return hn::IfThenElseZero(hn::RebindMask(floats, hn::Eq(winners[v], number_of(tap))), gradients[v]);
            });
  });
}

HWY_FLATTEN void average_backward(const WindowRow& row, PerWindow<const float> grad_output,
                                  const Taps<float>& grad_input) {
  const float divisor = row.divisor;
  const bool accumulate = row.accumulate;
  for_each_window(row, [=](const auto window, Index index, const auto strip) HWY_ATTR {
    constexpr int vectors = decltype(strip)::vectors;
    Vector shares[vectors];
    RANVIER_UNROLL
    for (int v = 0; v < vectors; ++v) {
      shares[v] = hn::Div(strip.load(grad_output.data + index * grad_output.stride, v), splat(divisor));
    }
    scatter(window, strip, grad_input.data + index * grad_input.window_stride, grad_input.strides, accumulate,
            [&](Tap /*tap*/, int v) HWY_ATTR { return shares[v]; });
  });
}

HWY_FLATTEN void average_planes(const float* input, float* output, Index planes, Index pixels) {
  for (Index plane = 0; plane < planes; ++plane) {
    const float* x = input + plane * pixels;
    const auto terms = [x](const auto strip, int v) HWY_ATTR { return Terms{strip.load(x, v), zero()}; };
    output[plane] = static_cast<float>(sum_along(pixels, terms).of_a / static_cast<double>(pixels));
  }
}

HWY_FLATTEN void average_planes_backward(const float* grad_output, float* grad_input, Index planes, Index pixels) {
  for (Index plane = 0; plane < planes; ++plane) {
    const Vector share = splat(grad_output[plane] / static_cast<float>(pixels));
    for_each_strip<1>({0, pixels}, [&](const auto strip) HWY_ATTR { strip.store(share, grad_input + plane * pixels); });
  }
}

}  // namespace

constexpr PoolKernels pool_table{.max = max,
                                 .average = average,
                                 .max_backward = max_backward,
                                 .average_backward = average_backward,
                                 .average_planes = average_planes,
                                 .average_planes_backward = average_planes_backward};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const PoolKernels& pool_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, pool_table); }
}  // namespace ranvier::detail::cpu
#endif

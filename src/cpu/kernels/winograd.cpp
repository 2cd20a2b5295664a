#include "cpu/kernels/winograd.hpp"

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/winograd.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector times(float factor, Vector x) { return hn::Mul(splat(factor), x); }
/// base + factor · x, and base − factor · x.
HWY_INLINE Vector plus(Vector base, float factor, Vector x) { return hn::MulAdd(splat(factor), x, base); }
HWY_INLINE Vector minus(Vector base, float factor, Vector x) { return hn::NegMulAdd(splat(factor), x, base); }

/// F(2,3) along one axis, on the points 0, 1, −1 and ∞.
struct Two {
  static constexpr int outputs = 2;
  HWY_INLINE static void input(const Vector* d, Vector* p) {
    p[0] = hn::Sub(d[0], d[2]);
    p[1] = hn::Add(d[2], d[1]);
    p[2] = hn::Sub(d[2], d[1]);
    p[3] = hn::Sub(d[3], d[1]);
  }
  HWY_INLINE static void weight(const Vector* g, Vector* p) {
    const Vector even = times(0.5F, hn::Add(g[0], g[2]));
    p[0] = g[0];
    p[1] = plus(even, 0.5F, g[1]);
    p[2] = minus(even, 0.5F, g[1]);
    p[3] = g[2];
  }
  HWY_INLINE static void output(const Vector* p, Vector* y) {
    y[0] = hn::Add(p[0], hn::Add(p[1], p[2]));
    y[1] = hn::Add(p[3], hn::Sub(p[1], p[2]));
  }
  HWY_INLINE static void grad_output(const Vector* y, Vector* p) {
    p[0] = y[0];
    p[1] = hn::Add(y[0], y[1]);
    p[2] = hn::Sub(y[0], y[1]);
    p[3] = y[1];
  }
  HWY_INLINE static void grad_weight(const Vector* p, Vector* g) {
    const Vector sum = hn::Add(p[1], p[2]);
    g[0] = plus(p[0], 0.5F, sum);
    g[1] = times(0.5F, hn::Sub(p[1], p[2]));
    g[2] = plus(p[3], 0.5F, sum);
  }
};

/// F(4,3) along one axis, on the points 0, ±a, ±b and ∞. With N(x) = x(x² − a²)(x² − b²), the row of Bᵀ for a point p
/// holds the coefficients of N(x)/(x − p), that of G is (1, p, p²)/N′(p), and the column of Aᵀ is (1, p, p², p³).
/// Points whose product is near 1 round less than the textbook's 1 and 2, at the same cost, and the powers of these are
/// exact.
struct Four {
  static constexpr int outputs = 4;
  static constexpr float a = 0.625F;
  static constexpr float b = 1.5F;
  static constexpr float aa = a * a;
  static constexpr float bb = b * b;
  static constexpr float at_0 = 1 / (aa * bb);
  static constexpr float at_a = 1 / (2 * aa * (aa - bb));
  static constexpr float at_b = 1 / (2 * bb * (bb - aa));

  HWY_INLINE static void pair(Vector even, float point, Vector odd, Vector* p) {
    p[0] = plus(even, point, odd);
    p[1] = minus(even, point, odd);
  }
  HWY_INLINE static void input(const Vector* d, Vector* p) {
    p[0] = plus(minus(d[4], aa + bb, d[2]), aa * bb, d[0]);
    pair(minus(d[4], bb, d[2]), a, minus(d[3], bb, d[1]), p + 1);
    pair(minus(d[4], aa, d[2]), b, minus(d[3], aa, d[1]), p + 3);
    p[5] = plus(minus(d[5], aa + bb, d[3]), aa * bb, d[1]);
  }
  HWY_INLINE static void weight(const Vector* g, Vector* p) {
    p[0] = times(at_0, g[0]);
    pair(times(at_a, plus(g[0], aa, g[2])), at_a * a, g[1], p + 1);
    pair(times(at_b, plus(g[0], bb, g[2])), at_b * b, g[1], p + 3);
    p[5] = g[2];
  }
  HWY_INLINE static void output(const Vector* p, Vector* y) {
    const Vector sum_a = hn::Add(p[1], p[2]);
    const Vector sum_b = hn::Add(p[3], p[4]);
    const Vector difference_a = hn::Sub(p[1], p[2]);
    const Vector difference_b = hn::Sub(p[3], p[4]);
    y[0] = hn::Add(hn::Add(p[0], sum_a), sum_b);
    y[1] = plus(times(a, difference_a), b, difference_b);
    y[2] = plus(times(aa, sum_a), bb, sum_b);
    y[3] = plus(plus(p[5], aa * a, difference_a), bb * b, difference_b);
  }
  HWY_INLINE static void grad_output(const Vector* y, Vector* p) {
    p[0] = y[0];
    pair(plus(y[0], aa, y[2]), a, plus(y[1], aa, y[3]), p + 1);
    pair(plus(y[0], bb, y[2]), b, plus(y[1], bb, y[3]), p + 3);
    p[5] = y[3];
  }
  HWY_INLINE static void grad_weight(const Vector* p, Vector* g) {
    const Vector sum_a = times(at_a, hn::Add(p[1], p[2]));
    const Vector sum_b = times(at_b, hn::Add(p[3], p[4]));
    g[0] = plus(hn::Add(sum_a, sum_b), at_0, p[0]);
    g[1] = plus(times(at_a * a, hn::Sub(p[1], p[2])), at_b * b, hn::Sub(p[3], p[4]));
    g[2] = plus(plus(p[5], aa, sum_a), bb, sum_b);
  }
};

/// Applies `Map` down the columns of a square and then along its rows.
template <int In, int Out, void (*Map)(const Vector*, Vector*), class Load, class Store>
HWY_INLINE void transform(const Load& load_at, const Store& store_at) {
  Vector half[Out][In];
  RANVIER_UNROLL
  for (int column = 0; column < In; ++column) {
    Vector from[In];
    Vector to[Out];
    RANVIER_UNROLL
    for (int row = 0; row < In; ++row) from[row] = load_at(row * In + column);
    Map(from, to);
    RANVIER_UNROLL
    for (int row = 0; row < Out; ++row) half[row][column] = to[row];
  }
  RANVIER_UNROLL
  for (int row = 0; row < Out; ++row) {
    Vector to[Out];
    Map(half[row], to);
    RANVIER_UNROLL
    for (int column = 0; column < Out; ++column) store_at(row * Out + column, to[column]);
  }
}

template <int In, int Out, void (*Map)(const Vector*, Vector*)>
HWY_FLATTEN void to_points(const float* const* pixels, Index channels, float* points, Index point_stride) {
  for_each_vector(channels, [&](Index channel, const auto& part) HWY_ATTR {
    float* next = points + channel;
    const float* const* table = opaque(pixels);
    transform<In, Out, Map>([&](int pixel) HWY_ATTR { return part.load(table[pixel] + channel); },
                            [&](int /*point*/, Vector value) HWY_ATTR {
                              store(value, next);
                              next = opaque(next + point_stride);
                            });
  });
}

template <int In, int Out, void (*Map)(const Vector*, Vector*)>
HWY_FLATTEN void from_points(const float* points, Index point_stride, Index channels, float* to, const Index* offsets,
                             const Finish& given) {
  const Finish finish = given;
  for_each_vector(channels, [&](Index channel, const auto& part) HWY_ATTR {
    const Vector bias = finish.bias ? part.load(finish.bias + channel) : zero();
    const Index stride = opaque(point_stride);
    transform<In, Out, Map>([&](int point) HWY_ATTR { return load(points + channel + point * stride); },
                            [&](int pixel, Vector value) HWY_ATTR {
                              if (HWY_UNLIKELY(offsets[pixel] == no_offset)) return;
                              const Index offset = offsets[pixel] + channel;
                              value = hn::Add(value, bias);
                              if (finish.addend) value = hn::Add(value, part.load(finish.addend + offset));
                              part.store(finish.relu ? rectified(value) : value, to + offset);
                            });
  });
}

template <class F, int Points = F::outputs + 2>
constexpr WinogradKernels kernels_of{
    .input = to_points<Points, Points, F::input>,
    .weight = to_points<3, Points, F::weight>,
    .output = from_points<Points, F::outputs, F::output>,
    .grad_output = to_points<F::outputs, Points, F::grad_output>,
    .grad_weight = from_points<Points, 3, F::grad_weight>,
};

}  // namespace

constexpr std::array<WinogradKernels, 2> winograd_table{kernels_of<Two>, kernels_of<Four>};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const WinogradKernels& winograd_kernels(Isa isa, int outputs) {
  return (RANVIER_FOR_ISA(isa, winograd_table))[outputs == 4 ? 1 : 0];
}
}  // namespace ranvier::detail::cpu
#endif

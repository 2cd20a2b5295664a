#include "cpu/kernels/winograd.hpp"

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/winograd.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

// Each factor is a constant once the loops are unrolled, so these tests cost nothing.
HWY_INLINE Vector times(float factor, Vector x) { return factor == 1 ? x : hn::Mul(splat(factor), x); }
/// base + factor · x.
HWY_INLINE Vector plus(Vector base, float factor, Vector x) {
  if (factor == 1) return hn::Add(base, x);
  if (factor == -1) return hn::Sub(base, x);
  return factor > 0 ? hn::MulAdd(splat(factor), x, base) : hn::NegMulAdd(splat(-factor), x, base);
}

/// The matrices for the points 0, ±a for each of `Pairs` values a, and ∞. With N(x) = x ∏(x² − a²), the row of Bᵀ for
/// a point p holds the coefficients of N(x)/(x − p), that of A the powers of p, and that of G the powers over N′(p).
template <int Pairs>
struct Coefficients {
  /// Of ∏(x² − a²) by powers of x², without the factor of one pair or, last, with all.
  float products[Pairs + 1][Pairs + 1]{};
  /// For A and for G: the first entry of the row for 0, and the row for each a.
  struct Rows {
    float at_zero;
    float at[Pairs][2 * Pairs + 2];
  } plain{}, scaled{};

  constexpr explicit Coefficients(const std::array<double, Pairs>& points) {
    for (std::size_t pair = 0; pair <= Pairs; ++pair) {
      std::array<double, Pairs + 1> product{1};
      const double point = pair < Pairs ? points[pair] : 0;
      double slope = pair < Pairs ? 2 * point * point : 1;
      for (std::size_t other = 0; other < Pairs; ++other) {
        if (other == pair) continue;
        const double square = points[other] * points[other];
        for (std::size_t k = Pairs; k > 0; --k) product[k] = product[k - 1] - square * product[k];
        product[0] *= -square;
        slope *= point * point - square;
      }
      for (std::size_t k = 0; k <= Pairs; ++k) products[pair][k] = static_cast<float>(product[k]);
      if (pair == Pairs) {
        plain.at_zero = 1;
        scaled.at_zero = static_cast<float>(1 / slope);
        break;
      }
      double power = 1;
      for (std::size_t k = 0; k < 2 * Pairs + 2; ++k, power *= point) {
        plain.at[pair][k] = static_cast<float>(power);
        scaled.at[pair][k] = static_cast<float>(power / slope);
      }
    }
  }
};

/// Points whose product is near 1 round less than the textbook's 1 and 2, at the same cost, and the powers of these are
/// exact.
constexpr Coefficients<1> four_points({1});
constexpr Coefficients<2> six_points({0.625, 1.5});
constexpr Coefficients<3> eight_points({0.5, 1, 2});

/// One axis of a tile. The two points of a pair share the even and the odd part of each sum.
template <const auto& Matrices, int Taps>
struct Axis {
  static constexpr int pairs = std::ssize(Matrices.plain.at);
  static constexpr int points = 2 * pairs + 2;
  static constexpr WinogradForm form{points + 1 - Taps, Taps};

  /// Bᵀ.
  HWY_INLINE static void input(const Vector* d, Vector* p) {
    const auto product = [](int pair, int degree, const Vector* from) HWY_ATTR {
      Vector sum = from[2 * degree];
      RANVIER_UNROLL
      for (int k = degree - 1; k >= 0; --k) sum = plus(sum, Matrices.products[pair][k], from[2 * k]);
      return sum;
    };
    p[0] = product(pairs, pairs, d);
    RANVIER_UNROLL
    for (int pair = 0; pair < pairs; ++pair) {
      const Vector even = product(pair, pairs - 1, d + 2);
      const Vector odd = product(pair, pairs - 1, d + 1);
      p[2 * pair + 1] = plus(even, Matrices.plain.at[pair][1], odd);
      p[2 * pair + 2] = plus(even, -Matrices.plain.at[pair][1], odd);
    }
    p[points - 1] = product(pairs, pairs, d + 1);
  }

  /// G if `Scaled`, else A.
  template <bool Scaled>
  HWY_INLINE static void evaluate(const Vector* x, Vector* p) {
    constexpr int count = Scaled ? form.taps : form.outputs;
    const auto& rows = Scaled ? Matrices.scaled : Matrices.plain;
    p[0] = times(rows.at_zero, x[0]);
    RANVIER_UNROLL
    for (int pair = 0; pair < pairs; ++pair) {
      Vector parts[2] = {x[0], x[1]};
      RANVIER_UNROLL
      for (int k = 2; k < count; ++k) parts[k % 2] = plus(parts[k % 2], Matrices.plain.at[pair][k - k % 2], x[k]);
      const Vector even = times(rows.at[pair][0], parts[0]);
      p[2 * pair + 1] = plus(even, rows.at[pair][1], parts[1]);
      p[2 * pair + 2] = plus(even, -rows.at[pair][1], parts[1]);
    }
    p[points - 1] = x[count - 1];
  }

  /// Gᵀ if `Scaled`, else Aᵀ.
  template <bool Scaled>
  HWY_INLINE static void combine(const Vector* p, Vector* x) {
    constexpr int count = Scaled ? form.taps : form.outputs;
    const auto& rows = Scaled ? Matrices.scaled : Matrices.plain;
    x[0] = times(rows.at_zero, p[0]);
    x[count - 1] = p[points - 1];
    RANVIER_UNROLL
    for (int pair = 0; pair < pairs; ++pair) {
      const Vector parts[2] = {hn::Add(p[2 * pair + 1], p[2 * pair + 2]), hn::Sub(p[2 * pair + 1], p[2 * pair + 2])};
      RANVIER_UNROLL
      for (int k = 0; k < count; ++k) {
        const bool started = pair > 0 || k == 0 || k == count - 1;
        x[k] = started ? plus(x[k], rows.at[pair][k], parts[k % 2]) : times(rows.at[pair][k], parts[k % 2]);
      }
    }
  }
};

struct Identity {
  static constexpr WinogradForm form{1, 1};
};

enum class Step { input, weight, output, grad_output, grad_weight };

/// One step of the method along one axis, from `in` values to `out`.
template <class Along, Step Which>
struct Map {
  static constexpr WinogradForm form = Along::form;
  static constexpr int in = Which == Step::weight        ? form.taps
                            : Which == Step::grad_output ? form.outputs
                                                         : form.points();
  static constexpr int out = Which == Step::grad_weight ? form.taps
                             : Which == Step::output    ? form.outputs
                                                        : form.points();

  static constexpr bool on_rim(int point) { return form.points() > 1 && (point == 0 || point + 1 == form.points()); }
  HWY_INLINE static void apply(const Vector* from, Vector* to) {
    if constexpr (form.points() == 1) {
      to[0] = from[0];
    } else if constexpr (Which == Step::input) {
      Along::input(from, to);
    } else if constexpr (in < out) {
      Along::template evaluate<Which == Step::weight>(from, to);
    } else {
      Along::template combine<Which == Step::grad_weight>(from, to);
    }
  }
};

/// Applies `Down` to the columns of a tile and then `Across` to its rows.
template <class Down, class Across, class Load, class Store>
HWY_INLINE void transform(const Load& load_at, const Store& store_at) {
  Vector half[Down::out][Across::in];
  RANVIER_UNROLL
  for (int column = 0; column < Across::in; ++column) {
    Vector from[Down::in];
    Vector to[Down::out];
    RANVIER_UNROLL
    for (int row = 0; row < Down::in; ++row) from[row] = load_at(row, column);
    Down::apply(from, to);
    RANVIER_UNROLL
    for (int row = 0; row < Down::out; ++row) half[row][column] = to[row];
  }
  RANVIER_UNROLL
  for (int row = 0; row < Down::out; ++row) {
    Vector to[Across::out];
    Across::apply(half[row], to);
    RANVIER_UNROLL
    for (int column = 0; column < Across::out; ++column) store_at(row, column, to[column]);
  }
}

template <class Down, class Across>
HWY_FLATTEN void to_points(const float* const* pixels, Index shift, Index channels, float* points,
                           const Index* places) {
  for_each_vector(channels, [&](Index channel, const auto& part) HWY_ATTR {
    float* const to = opaque(points + channel);
    const float* const* table = opaque(pixels);
    const Index offset = opaque(shift + channel);
    transform<Down, Across>([&](int row, int column)
                                HWY_ATTR { return part.load(table[row * Across::in + column] + offset); },
                            [&](int row, int column, Vector value) HWY_ATTR {
                              const Index place = places[row * Across::out + column];
                              if ((Down::on_rim(row) || Across::on_rim(column)) && HWY_UNLIKELY(place == no_offset))
                                return;
                              store(value, to + place);
                              __builtin_prefetch(to + place + line_floats, 1);
                            });
  });
}

template <class Down, class Across>
HWY_FLATTEN void from_points(const float* points, const Index* places, Index channels, float* to, const Index* offsets,
                             const Finish& given) {
  const Finish finish = given;
  for_each_vector(channels, [&](Index channel, const auto& part) HWY_ATTR {
    const Vector bias = finish.bias ? part.load(finish.bias + channel) : zero();
    const float* const from = opaque(points + channel);
    transform<Down, Across>(
        [&](int row, int column) HWY_ATTR {
          const Index place = places[row * Across::in + column];
          if ((Down::on_rim(row) || Across::on_rim(column)) && HWY_UNLIKELY(place == no_offset)) return zero();
          return load(from + place);
        },
        [&](int row, int column, Vector value) HWY_ATTR {
          const Index pixel = offsets[row * Across::out + column];
          if (HWY_UNLIKELY(pixel == no_offset)) return;
          value = hn::Add(value, bias);
          if (finish.addend) value = hn::Add(value, part.load(finish.addend + pixel + channel));
          part.store(finish.relu ? rectified(value) : value, to + pixel + channel);
        });
  });
}

template <class Down, class Across>
constexpr WinogradKernels kernels_of{
    .vertical = Down::form,
    .horizontal = Across::form,
    .input = to_points<Map<Down, Step::input>, Map<Across, Step::input>>,
    .weight = to_points<Map<Down, Step::weight>, Map<Across, Step::weight>>,
    .output = from_points<Map<Down, Step::output>, Map<Across, Step::output>>,
    .grad_output = to_points<Map<Down, Step::grad_output>, Map<Across, Step::grad_output>>,
    .grad_weight = from_points<Map<Down, Step::grad_weight>, Map<Across, Step::grad_weight>>,
};

using Two = Axis<four_points, 3>;
using Four = Axis<six_points, 3>;
using Three = Axis<six_points, 4>;
/// Eight points along both axes would round too much.
using Five = Axis<eight_points, 4>;

}  // namespace

constexpr std::array winograd_table{kernels_of<Four, Four>,    kernels_of<Three, Three>,   kernels_of<Four, Two>,
                                    kernels_of<Two, Two>,      kernels_of<Identity, Five>, kernels_of<Identity, Four>,
                                    kernels_of<Four, Identity>};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
std::span<const WinogradKernels> winograd_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, winograd_table); }
}  // namespace ranvier::detail::cpu
#endif

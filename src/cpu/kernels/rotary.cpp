#include "cpu/kernels/rotary.hpp"

#include <type_traits>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/rotary.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/interleave-inl.hpp"
#include "cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// A row of the input and of the output.
template <bool Streams>
struct RotatedRow {
  const float* x;
  float* y;
  /// From here to the row of the input that is fetched while this one is streamed.
  Index ahead;

  template <class Part>
  HWY_INLINE void store(const Part& part, Vector value, Index i) const {
    if constexpr (Streams && std::is_same_v<Part, Whole>) {
      __builtin_prefetch(x + ahead + i);
      hn::Stream(value, floats, y + i);
    } else {
      part.store(value, y + i);
    }
  }
};

template <bool Streams, class Turn>
HWY_INLINE void turn_rows(const Rotation& rotation, Index ahead, const Turn& turn) {
  for (Index r = 0; r < rotation.rows; ++r) {
    const RotatedRow<Streams> row{rotation.input.data + r * rotation.input.row_stride,
                                  rotation.output.data + r * rotation.output.row_stride, ahead};
    turn(row, rotation.cosines.data + rotation.positions[r] * rotation.cosines.row_stride,
         rotation.sines.data + rotation.positions[r] * rotation.sines.row_stride);
    const Index first = 2 * rotation.pairs;
    for_each_vector(rotation.rest, [&](Index i, const auto& part)
                                       HWY_ATTR { row.store(part, part.load(row.x + first + i), first + i); });
  }
}

/// Calls `turn(row, cosines, sines)` for each row, and copies the rest of it.
template <class Turn>
HWY_INLINE void for_each_rotated_row(const Rotation& rotation, const Turn& turn) {
  if (!can_stream || !rotation.streams) return turn_rows<false>(rotation, 0, turn);
  const Index rows_ahead = ceil_div(inputs_ahead, 2 * rotation.pairs + rotation.rest);
  turn_rows<true>(rotation, rows_ahead * rotation.input.row_stride, turn);
}

HWY_FLATTEN void rotate_halves(const Rotation& given) {
  const Rotation rotation = given;
  const Index pairs = rotation.pairs;
  for_each_rotated_row(rotation, [&](const auto& row, const float* cosines, const float* sines) HWY_ATTR {
    for_each_vector(pairs, [&](Index i, const auto& part) HWY_ATTR {
      const Vector a = part.load(row.x + i);
      const Vector b = part.load(row.x + pairs + i);
      const Vector cosine = part.load(cosines + i);
      const Vector sine = hn::Mul(part.load(sines + i), splat(rotation.direction));
      row.store(part, hn::NegMulAdd(b, sine, hn::Mul(a, cosine)), i);
      row.store(part, hn::MulAdd(a, sine, hn::Mul(b, cosine)), pairs + i);
    });
  });
}

HWY_FLATTEN void rotate_interleaved(const Rotation& given) {
  const Rotation rotation = given;
#if HWY_TARGET == HWY_SCALAR
  for_each_rotated_row(rotation, [&](const auto& row, const float* cosines, const float* sines) {
    for (Index i = 0; i < rotation.pairs; ++i) {
      const float a = row.x[2 * i];
      const float b = row.x[2 * i + 1];
      const float sine = sines[i] * rotation.direction;
      row.y[2 * i] = a * cosines[i] - b * sine;
      row.y[2 * i + 1] = b * cosines[i] + a * sine;
    }
  });
#else
  // Each angle is spread over its pair's two lanes, and the lanes of a pair change places for the sine's terms.
  const hn::RebindToSigned<Floats> integers;
  const auto twice = hn::IndicesFromVec(floats, hn::ShiftRight<1>(hn::Iota(integers, 0)));
  const Vector signs = hn::OddEven(splat(rotation.direction), splat(-rotation.direction));
  const Index whole = 2 * rotation.pairs / lanes * (lanes / 2);
  const Partial half(lanes / 2);
  const Partial last_angles(rotation.pairs - whole);
  const Partial last(2 * (rotation.pairs - whole));
  for_each_rotated_row(rotation, [&](const auto& row, const float* cosines, const float* sines) HWY_ATTR {
    const auto turn = [&](Index i, const Partial& angles, const auto& part) HWY_ATTR {
      const Vector values = part.load(row.x + 2 * i);
      const Vector cosine = hn::TableLookupLanes(angles.load(cosines + i), twice);
      const Vector sine = hn::Mul(hn::TableLookupLanes(angles.load(sines + i), twice), signs);
      row.store(part, hn::MulAdd(hn::Reverse2(floats, values), sine, hn::Mul(values, cosine)), 2 * i);
    };
    for (Index i = 0; i < whole; i += lanes / 2) turn(i, half, Whole());
    if (whole < rotation.pairs) turn(whole, last_angles, last);
  });
#endif
}

}  // namespace

constexpr RotaryKernels rotary_table{.halves = rotate_halves, .interleaved = rotate_interleaved};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const RotaryKernels& rotary_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, rotary_table); }
}  // namespace ranvier::detail::cpu
#endif

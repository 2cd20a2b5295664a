#include "cpu/kernels/rotary.hpp"

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/rotary.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/any_strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// How far ahead the input is fetched while the output is streamed, to cover the latency of memory.
constexpr Index rotary_bytes_ahead = 2048;

/// A row of each operand. `Row` is a pointer to f32, or AnyFloats.
template <class Row>
struct RotatedRow {
  Row x;
  Row y;
  Row cosines;
  Row sines;
  /// From here to the row of the input that is fetched meanwhile.
  Index ahead;
  StoreMode mode;
};

/// Calls `turn(row)` for each row, and copies the rest of it.
template <class Row, class Turn>
HWY_INLINE void for_each_rotated_row(const Rotation& rotation, const Turn& turn) {
  const Index first = 2 * rotation.pairs;
  const Index rows_ahead =
      rotation.streams ? ceil_div(rotary_bytes_ahead, (first + rotation.rest) * rotation.input.data.element_bytes())
                       : 0;
  const auto row_of = [](const AnyMatrix& matrix, Index r) { return as_row<Row>(matrix.data) + r * matrix.row_stride; };
  for (Index r = 0; r < rotation.rows; ++r) {
    const RotatedRow<Row> row{row_of(rotation.input, r),
                              row_of(rotation.output, r),
                              row_of(rotation.cosines, rotation.positions[r]),
                              row_of(rotation.sines, rotation.positions[r]),
                              rows_ahead * rotation.input.row_stride,
                              rotation.streams ? StoreMode::streamed : StoreMode::plain};
    turn(row);
    for_each_strip<1>({first, first + rotation.rest}, [&](const auto strip) RANVIER_INLINED {
      Vector values[1];
      load_strip(strip, row.x, values, row.ahead);
      store_strip(strip, values, row.y, row.mode);
    });
  }
}

template <class Row, int Vectors>
HWY_FLATTEN void turn_halves(const Rotation& given) {
  const Rotation rotation = given;
  const Index pairs = rotation.pairs;
  for_each_rotated_row<Row>(rotation, [&](const RotatedRow<Row>& row) RANVIER_INLINED {
    for_each_strip<Vectors>({0, pairs}, [&](const auto strip) RANVIER_INLINED {
      constexpr int vectors = decltype(strip)::vectors;
      Vector a[vectors];
      Vector b[vectors];
      Vector cosines[vectors];
      Vector sines[vectors];
      load_strip(strip, row.x, a, row.ahead);
      load_strip(strip, row.x + pairs, b, row.ahead);
      load_strip(strip, row.cosines, cosines);
      load_strip(strip, row.sines, sines);
      RANVIER_UNROLL
      for (int v = 0; v < vectors; ++v) {
        const Vector sine = hn::Mul(sines[v], splat(rotation.direction));
        const Vector turned = hn::NegMulAdd(b[v], sine, hn::Mul(a[v], cosines[v]));
        b[v] = hn::MulAdd(a[v], sine, hn::Mul(b[v], cosines[v]));
        a[v] = turned;
      }
      store_strip(strip, a, row.y, row.mode);
      store_strip(strip, b, row.y + pairs, row.mode);
    });
  });
}

/// The angles of a strip of interleaved pairs.
template <int Vectors>
HWY_INLINE auto angles_of(Strip<Vectors> strip) {
  if constexpr (Vectors > 1) {
    return Strip<Vectors / 2>{strip.offset / 2};
  } else {
    return TailStrip(strip.offset / 2, (strip.offset + lanes) / 2);
  }
}
[[maybe_unused]] HWY_INLINE TailStrip angles_of(const TailStrip& strip) {
  return {strip.offset / 2, (strip.offset + strip.count) / 2};
}

/// Each angle is spread over its pair's two lanes, and the lanes of a pair change places for the sine's terms.
template <int Vectors>
HWY_INLINE void turn_neighbours(Vector (&values)[Vectors], const Vector* cosines, const Vector* sines,
                                float direction) {
#if HWY_TARGET == HWY_SCALAR
  const Vector given[] = {values[0], values[Vectors - 1]};
  for (int v = 0; v < Vectors; ++v) {
    const Vector sine = hn::Mul(sines[0], splat(v == 0 ? -direction : direction));
    values[v] = hn::MulAdd(given[1 - v], sine, hn::Mul(given[v], cosines[0]));
  }
#else
  const hn::RebindToSigned<Floats> integers;
  const Vector signs = hn::OddEven(splat(direction), splat(-direction));
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const auto twice = hn::IndicesFromVec(floats, hn::ShiftRight<1>(hn::Iota(integers, v % 2 * lanes)));
    const Vector cosine = hn::TableLookupLanes(cosines[v / 2], twice);
    const Vector sine = hn::Mul(hn::TableLookupLanes(sines[v / 2], twice), signs);
    values[v] = hn::MulAdd(hn::Reverse2(floats, values[v]), sine, hn::Mul(values[v], cosine));
  }
#endif
}

template <class Row, int Vectors>
HWY_FLATTEN void turn_interleaved(const Rotation& given) {
  const Rotation rotation = given;
  for_each_rotated_row<Row>(rotation, [&](const RotatedRow<Row>& row) RANVIER_INLINED {
    for_each_strip<Vectors>({0, 2 * rotation.pairs}, [&](const auto strip) RANVIER_INLINED {
      const auto angles = angles_of(strip);
      Vector values[decltype(strip)::vectors];
      Vector cosines[decltype(angles)::vectors];
      Vector sines[decltype(angles)::vectors];
      load_strip(strip, row.x, values, row.ahead);
      load_strip(angles, row.cosines, cosines);
      load_strip(angles, row.sines, sines);
      turn_neighbours(values, cosines, sines, rotation.direction);
      store_strip(strip, values, row.y, row.mode);
    });
  });
}

void rotate_halves(const Rotation& rotation) {
  (rotation.input.data.narrow() ? turn_halves<AnyFloats, any_strip_vectors> : turn_halves<float*, 2>)(rotation);
}

void rotate_interleaved(const Rotation& rotation) {
  (rotation.input.data.narrow() ? turn_interleaved<AnyFloats, any_strip_vectors>
                                : turn_interleaved<float*, 2>)(rotation);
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

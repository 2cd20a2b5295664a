// The operands of a RowKernel's loop for mixed types. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_MIXED_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_MIXED_ROWS_INL
#undef RANVIER_MIXED_ROWS_INL
#else
#define RANVIER_MIXED_ROWS_INL
#endif

#include "cpu/kernels/any_strips-inl.hpp"
#include "cpu/kernels/rows.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

/// With narrower vectors than AVX2's, arithmetic is the limit, and tiles in L1 cost little beside it. So loops that
/// `run_rows` can do without are not compiled for them.
constexpr bool has_mixed_loops = lanes >= 8;

/// How many elements ahead inputs are fetched, to cover the latency of memory.
constexpr Index mixed_inputs_ahead = 1024;

/// One row of each operand. It is a copy, since vector stores may alias anything whose address is known outside.
template <int Operands>
class MixedRow {
 public:
  HWY_INLINE MixedRow(const AnyMatrix* operands, Index row, StoreMode mode)
      : mode_(mode), ahead_(mode == StoreMode::plain ? 0 : mixed_inputs_ahead) {
    RANVIER_UNROLL
    for (int i = 0; i < Operands; ++i) {
      at_[i] = operands[i].data + row * operands[i].row_stride;
      repeats_[i] = operands[i].column_stride == 0;
    }
  }

  /// For an operand that is known not to repeat.
  template <class AnyStrip>
  HWY_INLINE void load_along(int operand, AnyStrip strip, Vector (&values)[AnyStrip::vectors]) const {
    load_strip(strip, at_[operand], values, ahead_);
  }
  template <class AnyStrip>
  HWY_INLINE void load(int operand, AnyStrip strip, Vector (&values)[AnyStrip::vectors]) const {
    if (HWY_LIKELY(!repeats_[operand])) return load_along(operand, strip, values);
    const Vector value = splat(*at_[operand].template as<float>());
    RANVIER_UNROLL
    for (Vector& each : values) each = value;
  }

  template <class AnyStrip>
  HWY_INLINE void store(int operand, AnyStrip strip, const Vector (&values)[AnyStrip::vectors]) const {
    store_strip(strip, values, at_[operand], mode_);
  }
  /// Over what was just loaded, which is in the cache.
  template <class AnyStrip>
  HWY_INLINE void store_back(int operand, AnyStrip strip, const Vector (&values)[AnyStrip::vectors]) const {
    store_strip(strip, values, at_[operand], StoreMode::plain);
  }

 private:
  AnyFloats at_[Operands];
  bool repeats_[Operands];
  StoreMode mode_;
  Index ahead_;
};

/// Calls `body(row, strip)` for each strip of a rectangle whose rows are whole strips.
template <int Operands, int Vectors = any_strip_vectors, class Body>
HWY_INLINE void for_each_mixed_strip(const AnyRows& rows, const Body& body) {
  const Index columns = rows.columns;
  for (Index r = 0; r < rows.rows; ++r) {
    const MixedRow<Operands> row(rows.operands.data(), r, rows.mode);
    Strip<Vectors> strip{0};
    do {
      body(row, strip);
      strip.offset += Index{Vectors} * lanes;
    } while (strip.offset < columns);
  }
}

/// Stores `function(inputs)` of the vectors of operands 1 on in operand 0.
template <int Inputs, int Vectors = any_strip_vectors, class Function>
HWY_INLINE void map_mixed_strips(const AnyRows& rows, const Function& function) {
  for_each_mixed_strip<1 + Inputs, Vectors>(rows, [&](const auto& row, Strip<Vectors> strip) RANVIER_INLINED {
    Vector inputs[Inputs][Vectors];
    RANVIER_UNROLL
    for (int i = 0; i < Inputs; ++i) row.load(1 + i, strip, inputs[i]);
    Vector results[Vectors];
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      Vector own[Inputs];
      RANVIER_UNROLL
      for (int i = 0; i < Inputs; ++i) own[i] = inputs[i][v];
      results[v] = function(own);
    }
    row.store(0, strip, results);
  });
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

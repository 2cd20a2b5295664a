// Strips of a row whose type is a run-time value. The type is tested once for each strip. That branch is never guessed
// wrong and takes no port from the arithmetic, so one copy of a loop serves every mixture of types at about the speed
// of its own. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_ANY_STRIPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_ANY_STRIPS_INL
#undef RANVIER_ANY_STRIPS_INL
#else
#define RANVIER_ANY_STRIPS_INL
#endif

#include "cpu/kernels/stores-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

/// Enough to pay for the tests. On x86 they are a cache line of narrow floats.
constexpr int any_strip_vectors = HWY_TARGET == HWY_AVX3 || lanes == 1 ? 2 : 4;

/// `with_type` for a hot loop, in which bf16 takes no jump.
template <class Body>
HWY_INLINE void in_own_type(AnyFloats row, const Body& body) {
  if (__builtin_expect_with_probability(row.dtype() == DType::bf16, 1, 0.6)) return body(row.as<Bf16>());
  if (row.dtype() == DType::f16) return body(row.as<F16>());
  body(row.as<float>());
}
template <class T, class Body>
HWY_INLINE void in_own_type(T* row, const Body& body) {
  body(row);
}

/// For a loop that is compiled both for `float*`, which tests nothing, and for AnyFloats.
template <class Row>
HWY_INLINE Row as_row(AnyFloats data) {
  if constexpr (std::is_same_v<Row, AnyFloats>) {
    return data;
  } else {
    return data.as();
  }
}

/// `Row` is a pointer or AnyFloats. If `ahead` is given, the strip that many elements on is fetched too.
template <class AnyStrip, class Row, class... Ahead>
HWY_INLINE void load_strip(AnyStrip strip, Row row, Vector (&values)[AnyStrip::vectors], Ahead... ahead) {
  in_own_type(row, [&](const auto* typed) RANVIER_INLINED {
    if constexpr (std::is_same_v<AnyStrip, TailStrip>) {
      values[0] = strip.load(typed);
    } else {
      // A loop that tests no types is short enough to be slowed by hints that it does not need.
      if (!std::is_pointer_v<Row> || HWY_UNLIKELY(((ahead != 0) || ...))) (prefetch_strip(strip, typed + ahead), ...);
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) values[v] = strip.load(typed, v);
    }
  });
}

template <class AnyStrip>
HWY_INLINE void store_strip(AnyStrip strip, const Vector (&values)[AnyStrip::vectors], AnyFloats row, StoreMode mode) {
  in_own_type(row, [&](auto* typed) RANVIER_INLINED { store_strip(strip, values, typed, mode); });
}

/// Covers `columns` with calls of `body(strip)`, like `for_each_strip`, but with one kind of strip less to compile.
template <int Vectors = any_strip_vectors, class Body>
HWY_INLINE void for_each_any_strip(Index columns, const Body& body) {
  Index at = 0;
  for (; at + Index{Vectors} * lanes <= columns; at += Index{Vectors} * lanes) body(Strip<Vectors>{at});
  for (; at < columns; at += lanes) body(TailStrip(at, HWY_MIN(at + lanes, columns)));
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

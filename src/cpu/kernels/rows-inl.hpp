// The loop of every RowKernel. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_ROWS_INL
#undef RANVIER_ROWS_INL
#else
#define RANVIER_ROWS_INL
#endif

#include "cpu/kernels/rows.hpp"
#include "cpu/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

/// Calls `body(part, at)` for each vector of the rectangle, where `part` is a Whole or a Partial and `at[i]` is operand
/// i's place. An operand that repeats along a row is read from a vector on the stack with a step of 0, so that one copy
/// of the loop serves every way of broadcasting.
template <int Operands, class Body>
HWY_INLINE void for_each_vector(const Rows& given, const Body& body) {
  const Rows rows = given;  // Vector stores may alias anything whose address is known outside.
  const Index whole = rows.columns / lanes;
  const Index rest = rows.columns % lanes;
  const Partial tail(rest);
  HWY_ALIGN float repeated[Operands][lanes];
  for (Index r = 0; r < rows.rows; ++r) {
    float* at[Operands];
    RANVIER_UNROLL
    for (int i = 0; i < Operands; ++i) {
      at[i] = rows.operands[i].data + r * rows.operands[i].row_stride;
      if (i > 0 && rows.operands[i].column_stride == 0) {
        store(splat(*at[i]), repeated[i]);
        at[i] = repeated[i];
      }
    }
    for (Index v = 0; v < whole; ++v) {
      body(Whole{}, at);
      at[0] += lanes;
      RANVIER_UNROLL
      for (int i = 1; i < Operands; ++i) at[i] += lanes * rows.operands[i].column_stride;
    }
    if (rest > 0) body(tail, at);
  }
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// Kernels that are compiled once for each type of float, and how plans pass them operands.
#pragma once

#include <type_traits>

#include "cpu/kernels/any_floats.hpp"

namespace ranvier::detail::cpu {

/// As the element of a view, it leaves the type to run time. A kernel then takes the view `as` its own type.
struct AnyFloat;
template <class T>
using PointerTo = std::conditional_t<std::is_same_v<T, AnyFloat>, AnyFloats, T*>;

/// How many f32 take as much room as these elements.
inline Index in_floats(Index elements, DType dtype) { return is_narrow_float(dtype) ? elements / 2 : elements; }

/// Those of narrow floats may be null. Then a plan stages its tiles in f32.
template <class Kernels>
struct ByType {
  Kernels f32;
  Kernels bf16{};
  Kernels f16{};

  const Kernels& operator[](DType dtype) const { return dtype == DType::bf16 ? bf16 : dtype == DType::f16 ? f16 : f32; }
};

/// Fills one with `make(T{})`. The code for narrow floats is worth having only on targets that are `Fast` enough to
/// wait for memory, which are those that stream.
template <bool Fast, class Make>
constexpr auto by_type(const Make& make) {
  using Kernels = decltype(make(float{}));
  if constexpr (Fast) {
    return ByType<Kernels>{make(float{}), make(Bf16{}), make(F16{})};
  } else {
    return ByType<Kernels>{make(float{})};
  }
}

}  // namespace ranvier::detail::cpu

// Elementary functions, for floating-point tensors of any shape. In f32 each is within 4 ulp, keeps NaN, and treats
// infinities as C does. The output follows the input's layout and may be the input, and each can be an epilogue.
//
// `abs`, `negate`, `sign` and `square` also take integers, and wrap around if the result does not fit.
#pragma once

#include <ranvier/op.hpp>

namespace ranvier {

/// y = eˣ.
struct Exp {
  static constexpr std::string_view op_name = "exp";
};
inline Tensor exp(const Tensor& input) { return call(Exp{}, {input})[0]; }

/// The natural logarithm: −∞ at 0, and NaN below.
struct Log {
  static constexpr std::string_view op_name = "log";
};
inline Tensor log(const Tensor& input) { return call(Log{}, {input})[0]; }

/// y = √x, which is NaN below 0.
struct Sqrt {
  static constexpr std::string_view op_name = "sqrt";
};
inline Tensor sqrt(const Tensor& input) { return call(Sqrt{}, {input})[0]; }

/// y = 1 / √x.
struct Rsqrt {
  static constexpr std::string_view op_name = "rsqrt";
};
inline Tensor rsqrt(const Tensor& input) { return call(Rsqrt{}, {input})[0]; }

/// y = x².
struct Square {
  static constexpr std::string_view op_name = "square";
};
inline Tensor square(const Tensor& input) { return call(Square{}, {input})[0]; }

/// y = |x|.
struct Abs {
  static constexpr std::string_view op_name = "abs";
};
inline Tensor abs(const Tensor& input) { return call(Abs{}, {input})[0]; }

/// y = −x.
struct Negate {
  static constexpr std::string_view op_name = "negate";
};
inline Tensor negate(const Tensor& input) { return call(Negate{}, {input})[0]; }
inline Tensor operator-(const Tensor& input) { return negate(input); }

/// y = −1, 0 or 1 as x is below, at or above 0.
struct Sign {
  static constexpr std::string_view op_name = "sign";
};
inline Tensor sign(const Tensor& input) { return call(Sign{}, {input})[0]; }

/// y = scale·xᵉ. e is the tensor `exponents`, broadcast with x by NumPy's rule, or without one the option `exponent`,
/// which is the form that can be an epilogue. As in C, x⁰ and 1ᵉ are always 1, and a negative x to a fraction is NaN.
struct Pow {
  static constexpr std::string_view op_name = "pow";
  double exponent = 1;
  double scale = 1;
};
inline Tensor pow(const Tensor& input, double exponent) { return call(Pow{.exponent = exponent}, {input})[0]; }
inline Tensor pow(const Tensor& input, const Tensor& exponents) { return call(Pow{}, {input, exponents})[0]; }

/// The nearest integer, or at a tie the even one.
struct Round {
  static constexpr std::string_view op_name = "round";
};
inline Tensor round(const Tensor& input) { return call(Round{}, {input})[0]; }

/// The greatest integer that is not above x.
struct Floor {
  static constexpr std::string_view op_name = "floor";
};
inline Tensor floor(const Tensor& input) { return call(Floor{}, {input})[0]; }

/// The least integer that is not below x.
struct Ceil {
  static constexpr std::string_view op_name = "ceil";
};
inline Tensor ceil(const Tensor& input) { return call(Ceil{}, {input})[0]; }

/// y = sin x, for x in radians, however large.
struct Sin {
  static constexpr std::string_view op_name = "sin";
};
inline Tensor sin(const Tensor& input) { return call(Sin{}, {input})[0]; }

/// y = cos x, for x in radians, however large.
struct Cos {
  static constexpr std::string_view op_name = "cos";
};
inline Tensor cos(const Tensor& input) { return call(Cos{}, {input})[0]; }

/// The error function.
struct Erf {
  static constexpr std::string_view op_name = "erf";
};
inline Tensor erf(const Tensor& input) { return call(Erf{}, {input})[0]; }

}  // namespace ranvier

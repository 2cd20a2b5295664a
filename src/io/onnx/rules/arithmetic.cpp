// Element-wise arithmetic, comparisons, logic and changes of type.
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>

#include "base/element.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

using Binary = Tensor (*)(const Tensor&, const Tensor&);

template <Tensor (*function)(const Tensor&)>
Results unary(Context& node) {
  return {function(node.input(0))};
}

template <Binary function>
Results binary(Context& node) {
  return {function(node.input(0), node.input(1))};
}

Tensor folded(Context& node, Binary function) {
  Tensor result = node.input(0);
  for (int index = 1; index < node.input_count(); ++index) result = function(result, node.input(index));
  return result;
}

Results maximum_of(Context& node) { return {folded(node, maximum)}; }
Results minimum_of(Context& node) { return {folded(node, minimum)}; }
Results sum_of(Context& node) { return {folded(node, add)}; }
Results mean_of(Context& node) { return {folded(node, add) / scalar(node.input_count(), node.input(0).dtype())}; }

Tensor quotient(const Tensor& a, const Tensor& b) {
  return is_floating(a.dtype()) ? a / b : divide(a, b, {RoundingMode::trunc});
}

Tensor reciprocal(const Tensor& x) { return scalar(1, x.dtype()) / x; }
Tensor is_nan(const Tensor& x) { return not_equal(x, x); }

/// By squaring, which is exact. A negative power is 1 / xⁿ, rounded toward 0.
Tensor integer_power(Tensor x, const Tensor& exponents) {
  const Tensor one = scalar(1, x.dtype());
  const Tensor zero = scalar(0, exponents.dtype());
  const Tensor two = scalar(2, exponents.dtype());
  x = where(exponents < zero, quotient(one, x), x);
  Tensor rest = abs(exponents);
  Tensor power = one;
  // Any greater power of anything but 0 and ±1 overflows.
  constexpr int exponent_bits = 6;
  for (int bit = 0; bit < exponent_bits; ++bit) {
    const Tensor half = quotient(rest, two);
    power = where(not_equal(half * two, rest), power * x, power);
    x = x * x;
    rest = half;
  }
  return where(not_equal(rest, zero), power * x, power);
}

Results power(Context& node) {
  const Tensor x = node.input(0);
  const Tensor exponents = node.input(1);
  const bool single = node.is_known(1) && exponents.element_count() == 1 && exponents.rank() <= x.rank();
  if (is_floating(x.dtype())) return {single ? pow(x, node.real(1)) : pow(x, as_type(exponents, x.dtype()))};
  if (single && node.real(1) == 2) return {x * x};
  if (!is_floating(exponents.dtype())) return {integer_power(x, exponents)};
  // f32 would lose the last digits of a whole power.
  const Tensor real = as_type(exponents, DType::f32);
  const Tensor fractional = cast(pow(cast(x, DType::f32), real), x.dtype());
  return {where(equal(floor(real), real), integer_power(x, cast(real, DType::i32)), fractional)};
}

Results choose(Context& node) { return {where(node.input(0), node.input(1), node.input(2))}; }

Results convert(Context& node) {
  const DType dtype = node.dtype("to");
  node.promise(0, {dtype});
  return {as_type(node.input(0), dtype)};
}

Results convert_like(Context& node) { return {as_type(node.input(0), node.input(1).dtype())}; }

}  // namespace

std::span<const Rule> arithmetic_rules() {
  static constexpr Rule rules[] = {
      {"Abs", unary<abs>},
      {"Add", binary<add>},
      {"And", binary<logical_and>},
      {"Cast", convert},
      {"CastLike", convert_like},
      {"Ceil", unary<ceil>},
      {"Cos", unary<cos>},
      {"Div", binary<quotient>},
      {"Equal", binary<equal>},
      {"Erf", unary<erf>},
      {"Exp", unary<exp>},
      {"Floor", unary<floor>},
      {"Greater", binary<greater>},
      {"GreaterOrEqual", binary<greater_equal>},
      {"IsNaN", unary<is_nan>},
      {"Less", binary<less>},
      {"LessOrEqual", binary<less_equal>},
      {"Log", unary<log>},
      {"Max", maximum_of},
      {"Mean", mean_of},
      {"Min", minimum_of},
      {"Mul", binary<multiply>},
      {"Neg", unary<negate>},
      {"Not", unary<logical_not>},
      {"Or", binary<logical_or>},
      {"Pow", power},
      {"Reciprocal", unary<reciprocal>},
      {"Round", unary<round>},
      {"Sign", unary<sign>},
      {"Sin", unary<sin>},
      {"Sqrt", unary<sqrt>},
      {"Sub", binary<subtract>},
      {"Sum", sum_of},
      {"Where", choose},
      {"Xor", binary<logical_xor>},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx

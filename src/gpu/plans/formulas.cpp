#include "gpu/plans/formulas.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace ranvier::detail::gpu {
namespace {

// Options are read by name, since an activation and its gradient have the same ones in different structs.

double real_option(const Op& op, std::string_view name, double if_unset = 0) {
  const OptionValue value = op.get(name);
  return std::holds_alternative<double>(value) ? std::get<double>(value) : if_unset;
}

FormulaNumbers flag_if_chosen(const Op& op, std::string_view name, const char* choice) {
  return {.n = op.get(name) == OptionValue(std::string(choice)) ? 1 : 0};
}

FormulaNumbers alpha_numbers(const Op& op) { return {real_option(op, "alpha")}; }
FormulaNumbers leak_numbers(const Op& op) { return {real_option(op, "negative_slope")}; }
FormulaNumbers softplus_numbers(const Op& op) { return {real_option(op, "beta"), 1 / real_option(op, "beta")}; }
FormulaNumbers gelu_numbers(const Op& op) { return flag_if_chosen(op, "approximate", "tanh"); }
FormulaNumbers divide_numbers(const Op& op) { return flag_if_chosen(op, "rounding_mode", "floor"); }
FormulaNumbers unit_scale_numbers(const Op& /*op*/) { return {1}; }

FormulaNumbers clip_numbers(const Op& op) {
  constexpr double unbounded = std::numeric_limits<double>::infinity();
  return {real_option(op, "min", -unbounded), real_option(op, "max", unbounded)};
}

/// Near a corner, alpha·x + beta may round to the wrong side of it, so slopes compare x itself with the ramp's ends.
FormulaNumbers ramp_numbers(const Op& op) {
  const double alpha = real_option(op, "alpha");
  const double beta = real_option(op, "beta");
  const double foot = -beta / alpha;
  const double top = (1 - beta) / alpha;
  return {alpha, beta, std::min(foot, top), std::max(foot, top)};
}

/// Adding −0 changes nothing, not even the sign of a zero.
FormulaNumbers scale_numbers(const Op& op) {
  const double bias = real_option(op, "bias");
  const bool after = std::get<bool>(op.get("bias_after_scale"));
  return {real_option(op, "scale"), after ? -0.0 : bias, after ? bias : -0.0};
}

FormulaNumbers pow_numbers(const Op& op) {
  // All exponents too small for a float give the same results, but not those of 0.
  constexpr double least = std::numeric_limits<float>::min();
  double exponent = real_option(op, "exponent");
  if (exponent != 0 && std::abs(exponent) < least) exponent = std::copysign(least, exponent);
  const double rounded = static_cast<float>(exponent);
  const double remainder = std::abs(std::fmod(exponent, 2));
  return {rounded, std::isfinite(rounded) ? exponent - rounded : 0, remainder == 0 || remainder == 1 ? remainder : 0.5,
          real_option(op, "scale")};
}

constexpr Formula formula_table[] = {
    {"copy", "a", "a"},
    {"cast", "a", "a"},
    {"where", "a != 0.0f ? b : c", "a != 0 ? b : c"},
    {"quantize", "whole_steps(a / b) + c", {}, unit_scale_numbers},
    {"dequantize", "(a - c) * b", {}, unit_scale_numbers},

    {"add", "a + b", "wrapping_sum(a, b)"},
    {"subtract", "a - b", "wrapping_difference(a, b)"},
    {"multiply", "a * b", "wrapping_product(a, b)"},
    {"divide", "a / b", "integer_quotient(a, b, n != 0)", divide_numbers},
    {"minimum", "b < a || isnan(b) ? b : a", "min(a, b)"},
    {"maximum", "b > a || isnan(b) ? b : a", "max(a, b)"},
    {"scale", "fma(b, a + q, r)", {}, scale_numbers},
    {"equal", "a == b", "a == b"},
    {"not_equal", "a != b", "a != b"},
    {"less", "a < b", "a < b"},
    {"less_equal", "a <= b", "a <= b"},
    {"greater", "a > b", "a > b"},
    {"greater_equal", "a >= b", "a >= b"},
    {"logical_and", {}, "a & b"},
    {"logical_or", {}, "a | b"},
    {"logical_xor", {}, "a ^ b"},
    {"logical_not", {}, "a ^ 1"},

    {"abs", "fabs(a)", "a < 0 ? wrapping_difference(0, a) : a"},
    {"negate", "-a", "wrapping_difference(0, a)"},
    {"sign", "fabs(a) > 0.0f ? copysign(1.0f, a) : a", "(a > 0) - (a < 0)"},
    {"square", "a * a", "wrapping_product(a, a)"},
    {"round", "rint(a)"},
    {"floor", "floor(a)"},
    {"ceil", "ceil(a)"},
    {"sqrt", "sqrt(a)"},
    {"rsqrt", "1.0f / sqrt(a)"},
    {"exp", "exp(a)"},
    {"log", "log(a)"},
    {"sin", "sin(a)"},
    {"cos", "cos(a)"},
    {"erf", "erf(a)"},
    {"pow", "s * power(a, b, second.type == NONE ? q : 0.0f, r)", {}, pow_numbers},

    // For a gradient, `a` is dy, and `b` is what was kept of the forward op.
    {"relu", "at_least(a, 0.0f)"},
    {"relu_backward", "b <= 0.0f ? 0.0f : a"},
    {"leaky_relu", "a < 0.0f ? gated(a, p) : a", {}, leak_numbers},
    {"leaky_relu_backward", "b > 0.0f ? a : gated(a, p)", {}, leak_numbers},
    {"prelu", "a > 0.0f ? a : b * a"},
    {"elu", "a > 0.0f ? a : p * expm1(a)", {}, alpha_numbers},
    {"elu_backward", "b > 0.0f ? a : gated(a, p * exp(b))", {}, alpha_numbers},
    {"gelu", "n != 0 ? tanh_gelu(a) : exact_gelu(a)", {}, gelu_numbers},
    {"gelu_backward", "gated(a, n != 0 ? tanh_gelu_slope(b) : exact_gelu_slope(b))", {}, gelu_numbers},
    {"sigmoid", "logistic(a)"},
    {"sigmoid_backward", "gated(a, b * (1.0f - b))"},
    {"hard_sigmoid", "hard_gate(a, p, q)", {}, ramp_numbers},
    {"hard_sigmoid_backward", "b > r && b < s ? gated(a, p) : 0.0f", {}, ramp_numbers},
    {"swish", "times_logistic(a, p * a)", {}, alpha_numbers},
    {"swish_backward", "gated(a, swish_slope(p * b))", {}, alpha_numbers},
    {"hard_swish", "gated(a, hard_gate(a, p, q))", {}, ramp_numbers},
    {"hard_swish_backward", "gated(a, hard_swish_slope(b, p, q, r, s))", {}, ramp_numbers},
    {"mish", "mish(a)"},
    {"mish_backward", "gated(a, mish_slope(b))"},
    {"softplus", "softplus(a, p, q)", {}, softplus_numbers},
    {"softplus_backward", "gated(a, logistic(p * b))", {}, softplus_numbers},
    {"tanh", "tanh(a)"},
    {"tanh_backward", "gated(a, (1.0f - b) * (1.0f + b))"},
    {"clip", "limited(a, p, q)", {}, clip_numbers},
    {"clip_backward", "b >= p && b <= q ? a : 0.0f", {}, clip_numbers},

    // Parts of other ops. No op has a space in its name.
    {"fill bits", {}, "n"},
    {"first term", "p * a"},
    {"next term", "fma(p, b, a)"},
    {"prelu's dx", "b > 0.0f ? a : c * a"},
    {"prelu's terms", "b > 0.0f ? 0.0f : a * b"},
};

}  // namespace

std::span<const Formula> formulas() { return formula_table; }

const Formula* find_formula(std::string_view name) {
  const Formula* found = std::ranges::find(formula_table, name, &Formula::name);
  return found == std::end(formula_table) ? nullptr : found;
}

}  // namespace ranvier::detail::gpu

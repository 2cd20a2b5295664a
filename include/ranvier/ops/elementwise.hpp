// Arithmetic, comparisons, logic and changes of type. Inputs are broadcast by NumPy's rule and are never converted to a
// common type. The output follows the layout of the first input that has its shape.
//
// Arithmetic takes floats and integers, and can be an epilogue. Its output may be any input of that shape. Integers
// wrap around if a result does not fit.
#pragma once

#include <optional>
#include <ranvier/op.hpp>

namespace ranvier {

/// y = a + b.
struct Add {
  static constexpr std::string_view op_name = "add";
};
inline Tensor add(const Tensor& a, const Tensor& b) { return call(Add{}, {a, b})[0]; }
inline Tensor operator+(const Tensor& a, const Tensor& b) { return add(a, b); }

/// y = a − b.
struct Subtract {
  static constexpr std::string_view op_name = "subtract";
};
inline Tensor subtract(const Tensor& a, const Tensor& b) { return call(Subtract{}, {a, b})[0]; }
inline Tensor operator-(const Tensor& a, const Tensor& b) { return subtract(a, b); }

/// y = a · b.
struct Multiply {
  static constexpr std::string_view op_name = "multiply";
};
inline Tensor multiply(const Tensor& a, const Tensor& b) { return call(Multiply{}, {a, b})[0]; }
inline Tensor operator*(const Tensor& a, const Tensor& b) { return multiply(a, b); }

enum class RoundingMode { trunc, floor };

/// y = a / b. Integers, and only they, need a `rounding_mode`. An integer divided by 0 is 0, and the least integer
/// divided by −1 is itself.
struct Divide {
  static constexpr std::string_view op_name = "divide";
  std::optional<RoundingMode> rounding_mode{};
};
inline Tensor divide(const Tensor& a, const Tensor& b, const Divide& options = {}) { return call(options, {a, b})[0]; }
inline Tensor operator/(const Tensor& a, const Tensor& b) { return divide(a, b); }

/// The lesser of a and b, or NaN if either is.
struct Minimum {
  static constexpr std::string_view op_name = "minimum";
};
inline Tensor minimum(const Tensor& a, const Tensor& b) { return call(Minimum{}, {a, b})[0]; }

/// The greater of a and b, or NaN if either is.
struct Maximum {
  static constexpr std::string_view op_name = "maximum";
};
inline Tensor maximum(const Tensor& a, const Tensor& b) { return call(Maximum{}, {a, b})[0]; }

/// y = s·x + bias, or s·(x + bias) if not `bias_after_scale`. s is the one-element tensor `factor`, read when the op
/// runs, or without one the option `scale`.
struct Scale {
  static constexpr std::string_view op_name = "scale";
  double scale = 1;
  double bias = 0;
  bool bias_after_scale = true;
};
inline Tensor scale(const Tensor& input, const Scale& options) { return call(options, {input})[0]; }
inline Tensor scale(const Tensor& input, const Tensor& factor, const Scale& options = {}) {
  return call(options, {input, factor})[0];
}

// A floating-point tensor with a number. Adding −0 changes nothing, whereas adding +0 would lose the sign of a zero.
inline Tensor operator+(const Tensor& a, double b) { return scale(a, Scale{.bias = b}); }
inline Tensor operator+(double a, const Tensor& b) { return b + a; }
inline Tensor operator-(const Tensor& a, double b) { return a + -b; }
inline Tensor operator-(double a, const Tensor& b) { return scale(b, Scale{.scale = -1, .bias = a}); }
inline Tensor operator*(const Tensor& a, double b) { return scale(a, Scale{.scale = b, .bias = -0.0}); }
inline Tensor operator*(double a, const Tensor& b) { return b * a; }

/// y = Σ weights[i]·inputs[i], for one or more floating-point tensors. The output may be the first of them.
struct WeightedSum {
  static constexpr std::string_view op_name = "weighted_sum";
  /// One for each input, or none for a plain sum.
  std::vector<double> weights{};
};
inline Tensor weighted_sum(TensorList inputs, const WeightedSum& options = {}) { return call(options, inputs)[0]; }

// Comparisons take two tensors of any one type and give booleans. With a NaN, all but `not_equal` are false.

/// a = b.
struct Equal {
  static constexpr std::string_view op_name = "equal";
};
inline Tensor equal(const Tensor& a, const Tensor& b) { return call(Equal{}, {a, b})[0]; }
inline Tensor operator==(const Tensor& a, const Tensor& b) { return equal(a, b); }

/// a ≠ b.
struct NotEqual {
  static constexpr std::string_view op_name = "not_equal";
};
inline Tensor not_equal(const Tensor& a, const Tensor& b) { return call(NotEqual{}, {a, b})[0]; }
inline Tensor operator!=(const Tensor& a, const Tensor& b) { return not_equal(a, b); }

/// a < b.
struct Less {
  static constexpr std::string_view op_name = "less";
};
inline Tensor less(const Tensor& a, const Tensor& b) { return call(Less{}, {a, b})[0]; }
inline Tensor operator<(const Tensor& a, const Tensor& b) { return less(a, b); }

/// a ≤ b.
struct LessEqual {
  static constexpr std::string_view op_name = "less_equal";
};
inline Tensor less_equal(const Tensor& a, const Tensor& b) { return call(LessEqual{}, {a, b})[0]; }
inline Tensor operator<=(const Tensor& a, const Tensor& b) { return less_equal(a, b); }

/// a > b.
struct Greater {
  static constexpr std::string_view op_name = "greater";
};
inline Tensor greater(const Tensor& a, const Tensor& b) { return call(Greater{}, {a, b})[0]; }
inline Tensor operator>(const Tensor& a, const Tensor& b) { return greater(a, b); }

/// a ≥ b.
struct GreaterEqual {
  static constexpr std::string_view op_name = "greater_equal";
};
inline Tensor greater_equal(const Tensor& a, const Tensor& b) { return call(GreaterEqual{}, {a, b})[0]; }
inline Tensor operator>=(const Tensor& a, const Tensor& b) { return greater_equal(a, b); }

// Logic takes booleans, and its output may be an input.

/// Both a and b.
struct LogicalAnd {
  static constexpr std::string_view op_name = "logical_and";
};
inline Tensor logical_and(const Tensor& a, const Tensor& b) { return call(LogicalAnd{}, {a, b})[0]; }
inline Tensor operator&(const Tensor& a, const Tensor& b) { return logical_and(a, b); }

/// a, b or both.
struct LogicalOr {
  static constexpr std::string_view op_name = "logical_or";
};
inline Tensor logical_or(const Tensor& a, const Tensor& b) { return call(LogicalOr{}, {a, b})[0]; }
inline Tensor operator|(const Tensor& a, const Tensor& b) { return logical_or(a, b); }

/// a or b, but not both.
struct LogicalXor {
  static constexpr std::string_view op_name = "logical_xor";
};
inline Tensor logical_xor(const Tensor& a, const Tensor& b) { return call(LogicalXor{}, {a, b})[0]; }
inline Tensor operator^(const Tensor& a, const Tensor& b) { return logical_xor(a, b); }

/// The opposite of x.
struct LogicalNot {
  static constexpr std::string_view op_name = "logical_not";
};
inline Tensor logical_not(const Tensor& input) { return call(LogicalNot{}, {input})[0]; }
inline Tensor operator~(const Tensor& input) { return logical_not(input); }

/// a where the boolean `condition` holds, else b. They have any one type, and the output may be either.
struct Where {
  static constexpr std::string_view op_name = "where";
};
inline Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  return call(Where{}, {condition, a, b})[0];
}

/// x as another type.
/// - To a float: the nearest value, at a tie the even one, and infinity if it is too large. NaN stays NaN.
/// - From a float to an integer: rounded toward 0, and then limited to the integer's range. NaN gives 0.
/// - Between integers: the low bits.
/// - To a boolean: whether it differs from 0, as NaN does.
struct Cast {
  static constexpr std::string_view op_name = "cast";
  DType dtype = DType::f32;
};
inline Tensor cast(const Tensor& input, DType dtype) { return call(Cast{dtype}, {input})[0]; }

}  // namespace ranvier

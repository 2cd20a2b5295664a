// Mathematics that networks seldom use. What cannot be put together from ops is a loop over the elements.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/movement.hpp>

#include "base/element.hpp"
#include "base/shape.hpp"
#include "io/onnx/rules/elements.hpp"
#include "io/onnx/rules/families.hpp"

namespace ranvier::detail::onnx {
namespace {

/// The node's one or two inputs, broadcast and as T, through a function. The result has their type.
template <class T>
Tensor mapped(Context& node, T (*function)(T, T)) {
  const Tensor a = node.input(0);
  const Tensor b = node.has(1) ? node.input(1) : a;
  if (a.dtype() != b.dtype() || is_floating(a.dtype()) != std::is_floating_point_v<T>) {
    fail(ErrorCode::invalid_type, "it needs {} of one type, but has {} and {}",
         std::is_floating_point_v<T> ? "floats" : "integers", a.dtype(), b.dtype());
  }
  const Dims shape = broadcast_together(a.shape(), b.shape());
  node.promise(0, a.dtype(), shape);
  node.need_data();
  const Elements<T> left(a.broadcast_to(shape));
  const Elements<T> right = node.has(1) ? Elements<T>(b.broadcast_to(shape)) : left;
  const Tensor result = Tensor::empty(shape, dtype_of<T>);
  std::transform(left.begin(), left.end(), right.begin(), result.data<T>(), function);
  return as_type(result, a.dtype());
}

template <double (*Function)(double)>
Results of_reals(Context& node) {
  return {mapped<double>(node, [](double x, double) { return Function(x); })};
}

template <class Function>
Results of_bits(Context& node) {
  return {mapped<Index>(node, [](Index a, Index b) { return Function()(a, b); })};
}

Results bitwise_not(Context& node) {
  const Tensor x = node.input(0);
  return {scalar(x.dtype() == DType::u8 ? 255 : -1, x.dtype()) - x};
}

Results bit_shift(Context& node) {
  const DType dtype = node.input(0).dtype();
  if (dtype != DType::u8) fail(ErrorCode::invalid_type, "input is {}, but must be unsigned", dtype);
  if (node.choice("direction", {"LEFT", "RIGHT"}) == 0) {
    return {mapped<Index>(node, [](Index x, Index bits) { return x << std::min<Index>(bits, 8); })};
  }
  return {mapped<Index>(node, [](Index x, Index bits) { return x >> std::min<Index>(bits, 8); })};
}

Results bit_cast(Context& node) {
  const Tensor x = node.input(0);
  const DType dtype = node.dtype("to");
  if (bits_of(dtype) != bits_of(x.dtype())) fail(ErrorCode::invalid_type, "{} is not as wide as {}", dtype, x.dtype());
  node.promise(0, dtype, x.shape());
  node.need_real_tensors();
  const Tensor result = Tensor::empty(x.shape(), dtype);
  copy_into(reinterpreted(result, {x.dtype(), x.shape()}), x);
  return {result};
}

Results mod(Context& node) {
  const Tensor a = node.input(0);
  const Tensor b = node.input(1);
  const bool truncates = node.flag("fmod");
  if (!is_floating(a.dtype())) return {a - divide(a, b, {truncates ? RoundingMode::trunc : RoundingMode::floor}) * b};
  require(truncates, "fmod is 0, but must be 1 for {}", a.dtype());
  return {mapped<double>(node, [](double x, double y) { return std::fmod(x, y); })};
}

Results is_infinite(Context& node) {
  const Tensor x = node.input(0);
  const bool positive = node.flag("detect_positive", true);
  const bool negative = node.flag("detect_negative", true);
  // Nothing equals NaN.
  const double sought = positive || negative ? std::numeric_limits<double>::infinity() : std::nan("");
  return {(positive && negative ? abs(x) : x) == scalar(positive ? sought : -sought, x.dtype())};
}

/// By elimination with partial pivoting, which overwrites the matrix.
double determinant_of(double* matrix, Index n) {
  double product = 1;
  for (Index k = 0; k < n && product != 0; ++k) {
    double* row = matrix + k * n;
    double* pivot = row;
    for (double* other = row; other != matrix + n * n; other += n) {
      if (std::abs(other[k]) > std::abs(pivot[k]) || std::isnan(other[k])) pivot = other;
    }
    if (pivot != row) std::swap_ranges(row, row + n, pivot);
    product *= pivot == row ? row[k] : -row[k];
    for (double* other = row + n; other != matrix + n * n; other += n) {
      const double factor = other[k] / row[k];
      for (Index i = k + 1; i < n; ++i) other[i] -= factor * row[i];
    }
  }
  return product;
}

Results determinant(Context& node) {
  const Tensor x = node.input(0);
  const Dims shape = with_open_dims(x.shape());
  require(x.rank() >= 2 && may_equal(shape[x.rank() - 2], shape.back()), "input {} must hold square matrices", shape);
  const Dims batch = part_of(x.shape(), 0, x.rank() - 2);
  node.promise(0, x.dtype(), batch);
  node.need_data();
  const Tensor matrices = copy(as_type(x, DType::f64), {Layout::contiguous});
  const Index n = shape.back();
  std::vector<double> results;
  for (Index i = 0; i < element_count(batch); ++i) {
    results.push_back(determinant_of(matrices.data<double>() + i * n * n, n));
  }
  return {as_type(Tensor::from_values(results, batch), x.dtype())};
}

}  // namespace

std::span<const Rule> elementary_rules() {
  static constexpr Rule rules[] = {
      {"Acos", of_reals<::acos>},
      {"Acosh", of_reals<::acosh>},
      {"Asin", of_reals<::asin>},
      {"Asinh", of_reals<::asinh>},
      {"Atan", of_reals<::atan>},
      {"Atanh", of_reals<::atanh>},
      {"BitCast", bit_cast},
      {"BitShift", bit_shift},
      {"BitwiseAnd", of_bits<std::bit_and<Index>>},
      {"BitwiseNot", bitwise_not},
      {"BitwiseOr", of_bits<std::bit_or<Index>>},
      {"BitwiseXor", of_bits<std::bit_xor<Index>>},
      {"Cosh", of_reals<::cosh>},
      {"Det", determinant},
      {"IsInf", is_infinite},
      {"Mod", mod},
      {"Sinh", of_reals<::sinh>},
      {"Tan", of_reals<::tan>},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx

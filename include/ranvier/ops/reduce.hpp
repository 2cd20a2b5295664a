// Reductions, selections, and running sums and products. A reduction is over `axes`, or over all axes if there are
// none; with `keep_dims` they stay in the result, with size 1. An output follows its input's layout. Narrow floats are
// reduced in f32 or f64, and only the result is rounded to its type.
#pragma once

#include <cstdint>
#include <ranvier/op.hpp>
#include <vector>

namespace ranvier {

/// Σ x, which is 0 for nothing. Integers and booleans give i64, which wraps around.
struct Sum {
  static constexpr std::string_view op_name = "sum";
  Dims axes{};
  bool keep_dims = false;
  /// For an input of f32, bf16 or f16, any of those. By default it is the input's.
  DType output_dtype = DType::none;
};
inline Tensor sum(const Tensor& input, const Sum& options = {}) { return call(options, {input})[0]; }

/// Undoes a broadcast from `shape` by summing: the gradient of a broadcast input. The result has the input's type
/// unless another is given, as for Sum. It is a view if nothing is summed or converted.
RANVIER_API Tensor sum_to(const Tensor& input, const Dims& shape, DType output_dtype = DType::none);

/// Σ x / n, which is NaN for nothing.
struct Mean {
  static constexpr std::string_view op_name = "mean";
  Dims axes{};
  bool keep_dims = false;
  /// For an input of f32, bf16 or f16, any of those. By default it is the input's.
  DType output_dtype = DType::none;
};
inline Tensor mean(const Tensor& input, const Mean& options = {}) { return call(options, {input})[0]; }

/// Π x, which is 1 for nothing. Integers and booleans give i64, which wraps around.
struct Product {
  static constexpr std::string_view op_name = "product";
  Dims axes{};
  bool keep_dims = false;
};
inline Tensor product(const Tensor& input, const Product& options = {}) { return call(options, {input})[0]; }

/// The smallest value, of any type, or NaN if there is one. An empty axis is an error. Equals share the gradient.
struct Min {
  static constexpr std::string_view op_name = "min";
  Dims axes{};
  bool keep_dims = false;
};
inline Tensor min(const Tensor& input, const Min& options = {}) { return call(options, {input})[0]; }

/// The largest value, by the rules of Min.
struct Max {
  static constexpr std::string_view op_name = "max";
  Dims axes{};
  bool keep_dims = false;
};
inline Tensor max(const Tensor& input, const Max& options = {}) { return call(options, {input})[0]; }

/// Min and Max in one pass.
struct MinMax {
  static constexpr std::string_view op_name = "min_max";
  Dims axes{};
  bool keep_dims = false;
};
struct MinMaxResult {
  Tensor min;
  Tensor max;
};
inline MinMaxResult min_max(const Tensor& input, const MinMax& options = {}) {
  const std::vector<Tensor> outputs = call(options, {input});
  return {outputs[0], outputs[1]};
}

/// The largest |x|, which is 0 for nothing, or NaN if there is one.
struct AbsMax {
  static constexpr std::string_view op_name = "abs_max";
  Dims axes{};
  bool keep_dims = false;
};
inline Tensor abs_max(const Tensor& input, const AbsMax& options = {}) { return call(options, {input})[0]; }

/// s^(1/p), where p is `order` and s = max(Σ |x|^p + epsilon, min_sum). The powers have the range of f64. At order 0
/// the sum counts the elements that are not 0, at ±infinity it is the largest or smallest |x|, and no root is taken.
struct VectorNorm {
  static constexpr std::string_view op_name = "vector_norm";
  Dims axes{};
  bool keep_dims = false;
  double order = 2;
  double epsilon = 0;
  double min_sum = 0;
  /// If false, the result is s.
  bool root = true;
};
inline Tensor vector_norm(const Tensor& input, const VectorNorm& options = {}) { return call(options, {input})[0]; }

/// Σ (x − mean)² / max(n − correction, 0). A large mean costs no precision.
struct Variance {
  static constexpr std::string_view op_name = "variance";
  Dims axes{};
  bool keep_dims = false;
  double correction = 1;
};
inline Tensor variance(const Tensor& input, const Variance& options = {}) { return call(options, {input})[0]; }

/// Where the first smallest value or the first NaN is, as i64. Several axes count as one, flattened in the tensor's
/// order. An empty axis is an error.
struct Argmin {
  static constexpr std::string_view op_name = "argmin";
  Dims axes{};
  bool keep_dims = false;
};
inline Tensor argmin(const Tensor& input, const Argmin& options = {}) { return call(options, {input})[0]; }

/// Where the first largest value or the first NaN is, by the rules of Argmin.
struct Argmax {
  static constexpr std::string_view op_name = "argmax";
  Dims axes{};
  bool keep_dims = false;
};
inline Tensor argmax(const Tensor& input, const Argmax& options = {}) { return call(options, {input})[0]; }

/// Whether any element, of any type, is not 0. False for nothing.
struct Any {
  static constexpr std::string_view op_name = "any";
  Dims axes{};
  bool keep_dims = false;
};
inline Tensor any(const Tensor& input, const Any& options = {}) { return call(options, {input})[0]; }

/// Whether no element, of any type, is 0. True for nothing.
struct All {
  static constexpr std::string_view op_name = "all";
  Dims axes{};
  bool keep_dims = false;
};
inline Tensor all(const Tensor& input, const All& options = {}) { return call(options, {input})[0]; }

/// The `k` largest values along an axis, from the largest down, or the smallest from the smallest up, and their i64
/// indices. NaN counts as largest, and equals keep their order. With `k` the axis's size, this is a stable sort.
struct TopK {
  static constexpr std::string_view op_name = "top_k";
  std::int64_t k = 1;
  std::int64_t axis = -1;
  bool largest = true;
};
struct TopKResult {
  Tensor values;
  Tensor indices;
};
inline TopKResult top_k(const Tensor& input, const TopK& options = {}) {
  const std::vector<Tensor> outputs = call(options, {input});
  return {outputs[0], outputs[1]};
}

/// y[i] = Σ x[j] over j ≤ i along an axis. Floats are summed in f64. Integers and booleans give i64, which wraps
/// around.
struct CumulativeSum {
  static constexpr std::string_view op_name = "cumulative_sum";
  std::int64_t axis = -1;
  /// Whether x[i] itself is left out.
  bool exclusive = false;
  /// Whether the sum is over j ≥ i instead.
  bool reverse = false;
};
inline Tensor cumulative_sum(const Tensor& input, const CumulativeSum& options = {}) {
  return call(options, {input})[0];
}

/// y[i] = Π x[j] over j ≤ i along an axis. Floats are multiplied with the range of f64; once a product has left that,
/// the later ones depend on the engine. Integers and booleans give i64, which wraps around.
struct CumulativeProduct {
  static constexpr std::string_view op_name = "cumulative_product";
  std::int64_t axis = -1;
  /// Whether x[i] itself is left out.
  bool exclusive = false;
  /// Whether the product is over j ≥ i instead.
  bool reverse = false;
};
inline Tensor cumulative_product(const Tensor& input, const CumulativeProduct& options = {}) {
  return call(options, {input})[0];
}

}  // namespace ranvier

// Ops that read or add at places which a tensor names. Indices are i32 or i64 and count from 0. One that is out of
// range is an error that gives its position and value; an op that works in place has then changed nothing. Terms that
// meet at a repeated index are summed with the same bits on any number of threads.
#pragma once

#include <optional>
#include <ranvier/op.hpp>

namespace ranvier {

/// For axis 1: y[i][j][k] = x[i][indices[i][j][k]][k]. The indices have the input's rank, are no longer than it on the
/// other axes, and give the output its shape. Its gradient is `scatter_add` into zeros.
struct Gather {
  static constexpr std::string_view op_name = "gather";
  std::int64_t axis = 0;
};
inline Tensor gather(const Tensor& input, const Tensor& indices, const Gather& options = {}) {
  return call(options, {input, indices})[0];
}

/// y = x, and then for axis 1: y[i][indices[i][j][k]][k] += source[i][j][k]. The indices are as for Gather, and no
/// longer than the source on any axis. The output may be the input.
struct ScatterAdd {
  static constexpr std::string_view op_name = "scatter_add";
  std::int64_t axis = 0;
};
inline Tensor scatter_add(const Tensor& input, const Tensor& indices, const Tensor& source,
                          const ScatterAdd& options = {}) {
  return call(options, {input, indices, source})[0];
}

/// For axis 1: y[i][j][k] = x[i][indices[j]][k], with a vector of indices. Its gradient is `index_add` into zeros.
struct IndexSelect {
  static constexpr std::string_view op_name = "index_select";
  std::int64_t axis = 0;
};
inline Tensor index_select(const Tensor& input, const Tensor& indices, const IndexSelect& options = {}) {
  return call(options, {input, indices})[0];
}

/// y = x, and then for axis 1: y[i][indices[j]][k] += alpha · source[i][j][k]. The output may be the input, and then
/// the work does not depend on the length of the axis.
struct IndexAdd {
  static constexpr std::string_view op_name = "index_add";
  std::int64_t axis = 0;
  double alpha = 1;
};
inline Tensor index_add(const Tensor& input, const Tensor& indices, const Tensor& source,
                        const IndexAdd& options = {}) {
  return call(options, {input, indices, source})[0];
}

/// The rows of weight [V,D] that the indices [...] name, as [...,D].
struct Embedding {
  static constexpr std::string_view op_name = "embedding";
  /// A row that is looked up like any other, but gets no gradient. A negative one counts from the end.
  std::optional<std::int64_t> padding_index{};
};
inline Tensor embedding(const Tensor& indices, const Tensor& weight, const Embedding& options = {}) {
  return call(options, {indices, weight})[0];
}

/// The gradient of `forward` with respect to the whole weight, which gives only the result's shape and layout.
struct EmbeddingBackward {
  static constexpr std::string_view op_name = "embedding_backward";
  Embedding forward{};
};
inline Tensor embedding_backward(const Tensor& grad_output, const Tensor& indices, const Tensor& weight,
                                 const Embedding& forward = {}) {
  return call(EmbeddingBackward{forward}, {grad_output, indices, weight})[0];
}

/// A weight's gradient without its zeros: `rows` [n,D] are to be added at the i64 `indices` [n], which may repeat.
/// There is a row for each lookup, in order; those of the padding index, and of lookups in no bag, are zeros.
struct RowSparseGradient {
  Tensor indices;
  Tensor rows;
};

/// The same gradient, row-sparse.
struct EmbeddingBackwardSparse {
  static constexpr std::string_view op_name = "embedding_backward_sparse";
  Embedding forward{};
};
inline RowSparseGradient embedding_backward_sparse(const Tensor& grad_output, const Tensor& indices,
                                                   const Tensor& weight, const Embedding& forward = {}) {
  const std::vector<Tensor> results = call(EmbeddingBackwardSparse{forward}, {grad_output, indices, weight});
  return {results[0], results[1]};
}

enum class BagMode { sum, mean, max };

/// The sum, mean or maximum of each bag of rows of weight [V,D], as [B,D]. Either the indices are [B,L], or they are a
/// vector and bag b runs from offsets[b] to the next offset or the end; offsets must not descend. An empty bag gives
/// zeros, and NaN counts as largest. `per_sample_weights` have the indices' shape, and scale the terms of a sum.
struct EmbeddingBag {
  static constexpr std::string_view op_name = "embedding_bag";
  BagMode mode = BagMode::mean;
  /// A row that is left out of every bag, and not counted in a mean. A negative one counts from the end.
  std::optional<std::int64_t> padding_index{};
  /// Whether there are B + 1 offsets, of which the last ends the last bag.
  bool include_last_offset = false;
};
inline Tensor embedding_bag(const Tensor& indices, const Tensor& weight, const Tensor& offsets = {},
                            const Tensor& per_sample_weights = {}, const EmbeddingBag& options = {}) {
  return call(options, {indices, weight, offsets, per_sample_weights})[0];
}

/// `per_sample_weights` is absent if the forward op had none.
template <class WeightGradient>
struct EmbeddingBagGradients {
  WeightGradient weight;
  Tensor per_sample_weights;
};

/// The gradients of `forward`. That of a maximum goes to the first of the largest elements, or to the first NaN.
struct EmbeddingBagBackward {
  static constexpr std::string_view op_name = "embedding_bag_backward";
  EmbeddingBag forward{};
};
inline EmbeddingBagGradients<Tensor> embedding_bag_backward(const Tensor& grad_output, const Tensor& indices,
                                                            const Tensor& weight, const Tensor& offsets = {},
                                                            const Tensor& per_sample_weights = {},
                                                            const EmbeddingBag& forward = {}) {
  const std::vector<Tensor> results =
      call(EmbeddingBagBackward{forward}, {grad_output, indices, weight, offsets, per_sample_weights});
  return {results[0], results.size() > 1 ? results[1] : Tensor()};
}

/// The same gradients, with the weight's row-sparse.
struct EmbeddingBagBackwardSparse {
  static constexpr std::string_view op_name = "embedding_bag_backward_sparse";
  EmbeddingBag forward{};
};
inline EmbeddingBagGradients<RowSparseGradient> embedding_bag_backward_sparse(
    const Tensor& grad_output, const Tensor& indices, const Tensor& weight, const Tensor& offsets = {},
    const Tensor& per_sample_weights = {}, const EmbeddingBag& forward = {}) {
  const std::vector<Tensor> results =
      call(EmbeddingBagBackwardSparse{forward}, {grad_output, indices, weight, offsets, per_sample_weights});
  return {{results[0], results[1]}, results.size() > 2 ? results[2] : Tensor()};
}

}  // namespace ranvier

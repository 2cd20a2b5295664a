// What many rules do to tensors and sizes. All of it works on real and traced tensors, and on numbers and tokens.
#pragma once

#include <ranvier/size.hpp>
#include <ranvier/tensor.hpp>
#include <span>
#include <vector>

#include "base/math.hpp"

namespace ranvier::detail::onnx {

/// Throws if there are more than a tensor has axes.
inline Dims dims_of(const std::vector<Index>& values) { return Dims(std::span<const Index>(values)); }
/// The sizes from `begin` up to `end`.
Dims part_of(const Dims& shape, int begin, int end);
Dims joined(const Dims& first, const Dims& second);
Size product_of(const Dims& sizes);
/// The shape that both broadcast to.
Dims broadcast_together(const Dims& a, const Dims& b);
/// Whether a size is certainly 0 or more.
bool never_negative(Index size);
/// a / b, rounded toward 0, for a b that is never negative.
Size truncated_quotient(Size a, Size b);

/// A real tensor without axes.
Tensor scalar(double value, DType dtype);
/// A size, known or open, as a tensor without axes.
Tensor size_tensor(Index size, DType dtype = DType::i64);
/// Sizes as an i64 tensor with one axis.
Tensor size_list(std::vector<Index> sizes);
/// 0, 1 and so on, as i64.
Tensor iota(Index count);
/// `cast`, unless it has that type already.
Tensor as_type(const Tensor& tensor, DType dtype);
/// New memory that a rule can fill with numbers of its own, and then the same in this type, where ops can use it.
Tensor empty_table(const Dims& shape, DType dtype);
Tensor from_table(const Tensor& table, DType dtype);
/// The memory of a real tensor, from so many bytes after its first element, as a contiguous tensor of any type.
Tensor reinterpreted(const Tensor& tensor, const TensorSpec& spec, Index byte_offset = 0, bool read_only = false);
/// Whether a real tensor has a large shape with little memory behind it, being broadcast or empty. A few bytes of a
/// model can make one of any size, so no loop goes over one while the model loads.
bool is_inflated(const Tensor& tensor);
/// The indices, with `length` added to the negative ones.
Tensor from_front(const Tensor& indices, Index length);
/// Views of consecutive parts of an axis, whose lengths must add up to its own.
std::vector<Tensor> parts_of(const Tensor& tensor, int axis, const std::vector<Index>& lengths);
/// A view with an axis running backwards.
Tensor reversed(const Tensor& tensor, int axis);
/// For an op with open options, whose outputs' sizes are all new open ones: the tensor, with those sizes of `shape`
/// that are not `open_dim`, which it must have.
Tensor restated(const Tensor& tensor, const Dims& shape);

}  // namespace ranvier::detail::onnx

#include "ops/open_sizes.hpp"

#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/reduce.hpp>

#include "base/format.hpp"

namespace ranvier::detail {

Index open_count(const Dims& sizes) {
  Size count(1);
  for (const Index size : sizes) count = count * size;
  return count;
}

Tensor count_tensor(const Dims& sizes, const Tensor& model) {
  const Tensor one = Tensor::full({}, 1, DType::i64, Layout::contiguous, model.engine());
  return cast(sum(one.broadcast_to(sizes)), model.dtype() == DType::f64 ? DType::f64 : DType::f32);
}

Tensor divided_by_count(const Tensor& tensor, const Dims& sizes) {
  if (!has_token(sizes)) return tensor * (1 / static_cast<double>(open_count(sizes)));
  const Tensor count = count_tensor(sizes, tensor);
  return cast(cast(tensor, count.dtype()) / count, tensor.dtype());
}

Index known_size(Index size, std::string_view what) {
  if (is_token(size)) fail(ErrorCode::unsupported, "{} must be known when it is traced", what);
  return size;
}

}  // namespace ranvier::detail

// In a trace a gradient rule may meet open sizes, on which plain arithmetic gives nonsense. It computes with `Size` and
// these instead.
#pragma once

#include <ranvier/size.hpp>
#include <ranvier/tensor.hpp>

#include "base/open_size.hpp"

namespace ranvier::detail {

/// The product of the sizes.
Index open_count(const Dims& sizes);
/// The same as a tensor of rank 0: f64 beside an f64 `model`, else f32.
Tensor count_tensor(const Dims& sizes, const Tensor& model);
Tensor divided_by_count(const Tensor& tensor, const Dims& sizes);
/// Throws `unsupported` if the size is open.
Index known_size(Index size, std::string_view what);

}  // namespace ranvier::detail

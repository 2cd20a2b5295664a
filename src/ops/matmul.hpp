#pragma once

#include "base/shape.hpp"

namespace ranvier::detail {

/// The sizes of a product, with any vector taken as a matrix.
struct MatmulShape {
  Dims batch;
  Index m;
  Index k;
  Index n;
  /// `batch`, then m and n, less those that came from a vector.
  Dims output;
};

/// Throws unless the two shapes can be multiplied.
MatmulShape matmul_shape(const Dims& a, const Dims& b);

}  // namespace ranvier::detail

// While a graph is traced, a size that is not known yet is a token: a negative number that names an entry of that
// graph's table of sizes. Tokens are sparse, so that plain arithmetic on one gives a number that is seen to be none.
#pragma once

#include <algorithm>
#include <ranvier/dims.hpp>

#include "base/math.hpp"

namespace ranvier::detail {

constexpr Index first_token = -(Index{1} << 52);

/// True also of what a careless sum or product has made of a token, but not of the −2⁶³ that means "from the start".
constexpr bool is_token(Index size) { return size <= first_token / 16 && size > first_token * 1024; }
inline bool has_token(const Dims& shape) { return std::ranges::any_of(shape, is_token); }

/// As shape rules take it.
inline Dims with_open_dims(Dims shape) {
  std::ranges::replace_if(shape, is_token, open_dim);
  return shape;
}

}  // namespace ranvier::detail

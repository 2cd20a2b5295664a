// Integer arithmetic on sizes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ranvier::detail {

/// Every size, index, stride and offset.
using Index = std::int64_t;

constexpr Index cache_line_bytes = 64;
/// Floats in a cache line, and in the widest vector.
constexpr Index line_floats = cache_line_bytes / sizeof(float);

/// Division that rounds towards minus or plus infinity, for a positive divisor.
constexpr Index floor_div(Index a, Index b) { return (a >= 0 ? a : a - b + 1) / b; }
constexpr Index ceil_div(Index a, Index b) { return (a > 0 ? a + b - 1 : a) / b; }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

/// The integers from `begin` up to, but without, `end`.
struct Range {
  Index begin = 0;
  Index end = 0;
  constexpr Index size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
};

/// Part `part` of `total` items cut into `parts` whose sizes differ by at most one.
constexpr Range even_part(Index total, Index parts, Index part) {
  const Index size = total / parts;
  const Index larger = total % parts;
  const Index begin = part * size + (part < larger ? part : larger);
  return {begin, begin + size + (part < larger ? 1 : 0)};
}

/// Block `block` of `total` items cut into blocks of `size`, of which the last may be short.
constexpr Range block_of(Index total, Index size, Index block) {
  const Index begin = block * size;
  return {begin, begin + size < total ? begin + size : total};
}

/// These throw if the result does not fit in 64 bits.
Index checked_multiply(Index a, Index b);
Index checked_add(Index a, Index b);

}  // namespace ranvier::detail

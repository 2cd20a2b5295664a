// Scratch memory that each worker writes and reads over and over.
//
// A core's prefetcher runs a dozen strides or more past the end of a buffer. If another worker's buffer lies there, its
// lines are taken away on every pass, and where the cores share no cache that can double the time of a thin layer. So
// each buffer is followed by a gap that nothing touches.
#pragma once

#include <algorithm>

#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

/// The elements to leave after a buffer of `count`.
template <class T = float>
constexpr Index gap_after(Index count) {
  // A stride is at most a fraction of its buffer. On Zen 3, gaps stop gaining at about this size.
  constexpr Index widest = (Index{64} << 10) / Index{sizeof(T)};
  return 4 * std::min(count, widest / 4);
}

/// `count` elements for each of `workers`.
template <class T = float>
ScratchLayout::Piece<T> add_worker_buffers(ScratchLayout& scratch, Index count, int workers) {
  return scratch.add<T>(checked_add(count, workers > 1 ? gap_after<T>(count) : 0), workers);
}

}  // namespace ranvier::detail::cpu

// Keeping memory busy while tensors that overflow the caches are read.
#pragma once

#include <algorithm>

#include "base/math.hpp"

namespace ranvier::detail::cpu {

constexpr Index page_floats = 1024;
/// Memory delivers this many streams, each in a page of its own, about a quarter faster than one.
constexpr int read_streams = 8;
/// How many floats ahead each of those is fetched into L1, so that memory does not wait for the arithmetic.
constexpr Index stream_lookahead = 8 * line_floats;

/// Adjacent floats that will be read soon. They need not exist.
struct FloatsAhead {
  const float* data = nullptr;
  Index count = 0;

  /// Removes the first `wanted`, and returns them.
  FloatsAhead take(Index wanted) {
    const FloatsAhead first{data, wanted};
    *this = {data + wanted, count - wanted};
    return first;
  }
};

/// Fetches upcoming floats into L2, as several streams, evenly over the steps of a loop that works on others.
class ReadAhead {
 public:
  ReadAhead(FloatsAhead upcoming, Index steps)
      : data_(upcoming.data),
        part_(ceil_div(upcoming.count, streams)),
        per_step_(part_ == 0 ? 0 : ceil_div(part_, std::max<Index>(steps, 1))) {}

  [[gnu::always_inline]] void step() {
    if (fetched_ >= part_) [[likely]]
      return;
    for (due_ += per_step_; fetched_ < due_; fetched_ += line_floats) {
      for (int stream = 0; stream < streams; ++stream) __builtin_prefetch(data_ + stream * part_ + fetched_, 0, 2);
    }
  }

 private:
  /// A tile has too few pages for more.
  static constexpr int streams = read_streams / 2;

  const float* data_;
  Index part_;
  Index per_step_;
  Index due_ = 0;
  Index fetched_ = 0;
};

}  // namespace ranvier::detail::cpu

// A box of an image in small portions, for the products that come before its use to draw into L2. A pass that only
// moves data would otherwise wait for memory while the multipliers idle, and the other way round.
#pragma once

#include <algorithm>
#include <utility>

#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/image.hpp"

namespace ranvier::detail::cpu {

class Lookahead {
 public:
  Lookahead() = default;
  /// Some channels of a box, in up to so many portions. It has none unless those channels are half of a pixel or more.
  Lookahead(const Image& image, const void* data, const Box& box, Range channels, Index portions)
      : strides_(image.strides), runs_(sizes_of(box)), run_floats_(channels.size()) {
    if (image.channel_stride != 1 || std::ranges::any_of(box, &Range::empty)) return;
    for (int axis = width_axis; axis >= 0; --axis) {
      if (runs_[axis] > 1 && (strides_[axis] < run_floats_ || strides_[axis] > 2 * run_floats_)) break;
      run_floats_ += (std::exchange(runs_[axis], 1) - 1) * strides_[axis];
    }
    if (volume(runs_) > portions) return;
    data_ = image.at(data, image.offset(box, channels.begin));
    portion_ = ceil_div(run_floats_, portions / volume(runs_));
  }

  bool done() const { return portion_ == 0 || at_[0] == runs_[0]; }
  Upcoming next() {
    if (done()) return {};
    AnyFloats run = data_;
    for (int axis = 0; axis < pixel_axes; ++axis) run += at_[axis] * strides_[axis];
    const Index count = std::min(portion_, run_floats_ - taken_);
    const Upcoming portion = upcoming_floats(run + taken_, count);
    taken_ += count;
    if (taken_ == run_floats_) {
      taken_ = 0;
      for (int axis = width_axis; ++at_[axis] == runs_[axis] && axis > 0; --axis) at_[axis] = 0;
    }
    return portion;
  }

 private:
  AnyFloats data_;
  PerAxis strides_{};
  /// The box as runs of nearly contiguous memory.
  PerAxis runs_{};
  Index run_floats_ = 0;
  Index portion_ = 0;
  PerAxis at_{};
  Index taken_ = 0;
};

/// Two boxes, one after the other.
struct Lookaheads {
  Lookahead first;
  Lookahead second;

  Upcoming next() { return first.done() ? second.next() : first.next(); }
};

}  // namespace ranvier::detail::cpu

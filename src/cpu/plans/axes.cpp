#include "cpu/plans/axes.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace ranvier::detail::cpu {
namespace {

/// An axis that repeats its elements goes outermost.
Index outwardness(const Axis& axis) {
  return axis.strides[0] == 0 ? std::numeric_limits<Index>::max() : std::abs(axis.strides[0]);
}

bool continues(const Axis& inner, const Axis& outer) {
  for (std::size_t i = 0; i < inner.strides.size(); ++i) {
    if (outer.strides[i] != inner.strides[i] * inner.size) return false;
  }
  return true;
}

}  // namespace

Axes coalesce_axes(std::span<const TensorSpec* const> operands) {
  const Dims& shape = operands[0]->shape;
  std::array<Axis, max_rank> sorted;
  std::size_t count = 0;
  for (int from_end = 1; from_end <= shape.size(); ++from_end) {
    Axis axis{shape[shape.size() - from_end], {}};
    if (axis.size == 1) continue;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const int own = operands[i]->rank() - from_end;
      if (own >= 0 && operands[i]->shape[own] != 1) axis.strides[i] = operands[i]->strides[own];
    }
    std::size_t place = count++;
    for (; place > 0 && outwardness(axis) < outwardness(sorted[place - 1]); --place) sorted[place] = sorted[place - 1];
    sorted[place] = axis;
  }
  Axes axes;
  for (std::size_t i = 0; i < count; ++i) {
    if (i > 0 && continues(axes.back(), sorted[i])) {
      axes.back().size *= sorted[i].size;
    } else {
      axes.push_back(sorted[i]);
    }
  }
  return axes;
}

Axis take_axis(Axes& axes, std::size_t position) {
  if (position >= axes.size()) return unit_axis;
  const Axis taken = axes[position];
  std::copy(axes.begin() + position + 1, axes.end(), axes.begin() + position);
  axes.pop_back();
  return taken;
}

std::size_t longest_axis(const Axes& axes) {
  const auto shorter = [](const Axis& a, const Axis& b) { return a.size < b.size; };
  return static_cast<std::size_t>(std::max_element(axes.begin(), axes.end(), shorter) - axes.begin());
}

}  // namespace ranvier::detail::cpu

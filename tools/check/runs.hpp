// A tensor's elements as stretches of adjacent bytes. Walking them by index would take most of a check's time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <ranvier/tensor.hpp>
#include <utility>
#include <vector>

#include "base/shape.hpp"

namespace ranvier::check {

/// Calls `visit(offset, bytes)` for stretches that cover the elements and nothing else, in an order that the strides
/// decide. Offsets are in bytes from the first element.
template <class Visit>
void for_each_run(const TensorSpec& spec, const Visit& visit) {
  using detail::Index;
  if (detail::element_count(spec.shape) == 0) return;
  const Index width = detail::bytes_of(spec.dtype);
  std::vector<std::pair<Index, Index>> axes;
  for (int axis = 0; axis < spec.rank(); ++axis) {
    const Index step = std::abs(spec.strides[axis]) * width;
    if (spec.shape[axis] > 1 && step != 0) axes.emplace_back(step, spec.shape[axis]);
  }
  std::ranges::sort(axes);
  Index bytes = width;
  std::size_t merged = 0;
  for (; merged < axes.size() && axes[merged].first == bytes; ++merged) bytes *= axes[merged].second;

  const auto walk = [&](const auto& self, std::size_t left, Index offset) -> void {
    if (left == merged) return visit(offset, bytes);
    const auto [step, size] = axes[left - 1];
    for (Index i = 0; i < size; ++i) self(self, left - 1, offset + i * step);
  };
  walk(walk, axes.size(), detail::offset_range(spec).begin * width);
}

/// Cuts a stretch into the widest unsigned integers that fit, and calls `visit(offset, zero)` with a zero of each one's
/// type.
template <class Visit>
void in_words(detail::Index bytes, const Visit& visit) {
  detail::Index at = 0;
  for (; at + 8 <= bytes; at += 8) visit(at, std::uint64_t{});
  if (bytes & 4) visit(std::exchange(at, at + 4), std::uint32_t{});
  if (bytes & 2) visit(std::exchange(at, at + 2), std::uint16_t{});
  if (bytes & 1) visit(at, std::uint8_t{});
}

}  // namespace ranvier::check

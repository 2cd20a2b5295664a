#include "cpu/plans/quantized/copy_along.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace ranvier::detail::cpu {
namespace {

/// Moves the axis with the least stride on one side to `place`, from among those after it.
void bring_densest(std::span<CopyAxis> axes, std::size_t place, Index CopyAxis::* side) {
  for (std::size_t i = place + 1; i < axes.size(); ++i) {
    if (std::abs(axes[i].*side) < std::abs(axes[place].*side)) std::swap(axes[i], axes[place]);
  }
}

/// Whether the first axis is four neighbouring bytes that can be moved as one element.
bool moves_quads(const void* from, const void* to, std::span<const CopyAxis> axes) {
  if (axes.empty() || axes[0].size != 4 || axes[0].from != 1 || axes[0].to != 1) return false;
  auto offsets = static_cast<Index>(reinterpret_cast<std::uintptr_t>(from) | reinterpret_cast<std::uintptr_t>(to));
  for (const CopyAxis& axis : axes.subspan(1)) offsets |= axis.from | axis.to;
  return offsets % 4 == 0;
}

}  // namespace

void copy_along(Isa isa, const void* from, void* to, CopyAxes axes, Index element_bytes) {
  std::size_t count = 0;
  for (const CopyAxis axis : axes) {
    if (axis.size <= 0) return;
    if (axis.size > 1) axes[count++] = axis;
  }
  const auto remove = [&](std::size_t i) { axes[i] = axes[--count]; };
  for (std::size_t inner = 0; inner < count; ++inner) {
    bring_densest({axes.data(), count}, inner, &CopyAxis::to);
    CopyAxis& axis = axes[inner];
    for (std::size_t outer = inner + 1; outer < count; ++outer) {
      if (axes[outer].from != axis.size * axis.from || axes[outer].to != axis.size * axis.to) continue;
      axis.size *= axes[outer].size;
      remove(outer);
      outer = inner;
    }
  }
  if (element_bytes == 1 && moves_quads(from, to, {axes.data(), count})) {
    element_bytes = 4;
    remove(0);
    for (CopyAxis& axis : axes) axis = {axis.size, axis.from / 4, axis.to / 4};
    bring_densest({axes.data(), count}, 0, &CopyAxis::to);
  }
  bring_densest({axes.data(), count}, 1, &CopyAxis::from);
  std::fill(axes.begin() + count, axes.end(), CopyAxis{});

  const BoxKernels::Kernel copy = box_kernels(isa).copy[std::countr_zero(static_cast<unsigned>(element_bytes))];
  for (Index i = 0; i < axes[4].size; ++i) {
    copy(static_cast<const std::byte*>(from) + i * axes[4].from * element_bytes,
         static_cast<std::byte*>(to) + i * axes[4].to * element_bytes, {axes[0], axes[1], axes[2], axes[3]});
  }
}

}  // namespace ranvier::detail::cpu

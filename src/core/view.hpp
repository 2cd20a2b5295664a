// Views as values, so that they can be recorded, and applied to a spec that has no data.
#pragma once

#include <optional>
#include <ranvier/tensor.hpp>

#include "base/math.hpp"

namespace ranvier::detail {

/// One call of the Tensor method of the same name. `to_layout` is `Tensor::to`.
struct View {
  enum class Kind { view, reshape, to_layout, permute, slice, select, broadcast_to };
  Kind kind = Kind::view;
  /// The shape, or the axes of `permute`.
  Dims dims{};
  int axis = 0;
  /// `select` has its index here.
  std::optional<Index> start{};
  std::optional<Index> stop{};
  Index step = 1;
  Layout layout = Layout::contiguous;

  friend bool operator==(const View&, const View&) = default;
};

/// Where a view lies. `offset` counts elements from the first of the tensor that it was taken of.
struct Window {
  TensorSpec spec;
  Index offset = 0;
};

/// Throws if the arguments are wrong. It is empty if the view can be taken only of a copy in `view.layout`.
std::optional<Window> window_of(const View& view, const TensorSpec& spec);

}  // namespace ranvier::detail

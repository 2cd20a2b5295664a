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

  /// The arguments that may be open sizes.
  template <class Self, class Visit>
  static void for_each_size(Self& view, const Visit& visit) {
    for (auto& size : view.dims) visit(size);
    if (view.start) visit(*view.start);
    if (view.stop) visit(*view.stop);
    visit(view.step);
  }
  friend bool operator==(const View&, const View&) = default;
};

/// Where a view lies. `offset` counts elements from the first of the tensor that it was taken of.
struct Window {
  TensorSpec spec;
  Index offset = 0;
};

/// Throws if the arguments are wrong. It is empty if the view can be taken only of a copy in `view.layout`.
std::optional<Window> window_of(const View& view, const TensorSpec& spec);

/// The view of a real tensor, or the recorded one of a traced tensor. It never copies.
Tensor take_view(const Tensor& tensor, const View& view);
/// Whether it goes to the recorder.
bool is_recorded(const Tensor& tensor, const View& view);

Dims without_axis(const Dims& dims, int axis);

}  // namespace ranvier::detail

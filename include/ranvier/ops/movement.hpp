// Ops that move elements of any type without changing them.
#pragma once

#include <optional>
#include <ranvier/op.hpp>

namespace ranvier {

/// y = x, between any two layouts.
struct Copy {
  static constexpr std::string_view op_name = "copy";
  /// The layout of an output that is allocated. By default it follows the input.
  std::optional<Layout> layout{};
};
inline Tensor copy(const Tensor& input, const Copy& options = {}) { return call(options, {input})[0]; }
/// Writes `source`, broadcast to the shape of `destination`, into it.
inline void copy_into(const Tensor& destination, const Tensor& source) {
  call(Copy{}, {source.broadcast_to(destination.shape())}, {destination});
}

/// Joins tensors whose shapes differ only along `axis`. The output follows the layout of the inputs.
struct Concat {
  static constexpr std::string_view op_name = "concat";
  std::int64_t axis = 0;
};
inline Tensor concat(TensorList inputs, const Concat& options = {}) { return call(options, inputs)[0]; }

}  // namespace ranvier

// What the kernels of batch norm, group norm and softmax work on: pieces of a tensor that is seen as planes of channels
// by pixels. Statistics are taken over the planes and pixels of each channel.
#pragma once

#include "base/math.hpp"
#include "cpu/kernels/by_type.hpp"
#include "cpu/kernels/stores.hpp"

namespace ranvier::detail::cpu {

/// A plane's rows are channels, and vectors run along its pixels; or, if `across`, its rows are pixels, and each lane
/// of a vector has a channel of its own.
struct PieceShape {
  Index planes;
  Index channels;
  Index pixels;
  bool across;
};

/// Planes of rows of adjacent floats. An absent operand has null data and strides of 0.
template <class T>
struct PieceRows {
  PointerTo<T> data{};
  Index plane_stride = 0;
  Index row_stride = 0;

  PointerTo<T> row(Index plane, Index number) const { return data + (plane * plane_stride + number * row_stride); }
  PieceRows from_channel(Index channel, bool across) const {
    return {data ? data + channel * (across ? 1 : row_stride) : data, plane_stride, row_stride};
  }
  template <class Typed>
  PieceRows<Typed> as() const {
    return {data.template as<Typed>(), plane_stride, row_stride};
  }
};

}  // namespace ranvier::detail::cpu

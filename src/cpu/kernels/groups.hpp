// What the kernels of layer norm and softmax work on: groups of equally many elements, each normalised on its own.
#pragma once

#include "base/math.hpp"
#include "cpu/kernels/by_type.hpp"

namespace ranvier::detail::cpu {

/// The shape of a tile. Its rows are groups, and vectors run along a group; or, if `across`, each row holds one element
/// of every group, and each lane of a vector has a group of its own.
struct Groups {
  Index count;
  Index length;
  bool across;
};

/// Rows of adjacent floats.
template <class T>
struct GroupRows {
  PointerTo<T> data;
  Index stride;

  template <class Typed>
  GroupRows<Typed> as() const {
    return {data.template as<Typed>(), stride};
  }
};

}  // namespace ranvier::detail::cpu

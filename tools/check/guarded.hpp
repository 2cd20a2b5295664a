// Tensors in memory where a stray read or write shows.
#pragma once

#include <ranvier/tensor.hpp>

namespace ranvier::check {

enum class Placement {
  /// The engine's own memory, with no guard.
  engine,
  /// The lowest address follows an unmapped page.
  after_guard,
  /// The highest address is followed by an unmapped page.
  before_guard,
  /// One element past `after_guard`, so that no vector is aligned.
  unaligned,
};

/// A tensor whose elements and gaps are poison: NaN in every floating type, and an unlikely integer.
Tensor poisoned_tensor(const TensorSpec& spec, Placement placement, const Engine& engine);

/// Poisons the elements of such a tensor again.
void poison(const Tensor& tensor);

/// Whether the gaps between the elements of such a tensor, and the bytes around it, are still poison.
bool surroundings_untouched(const Tensor& tensor, Placement placement);

}  // namespace ranvier::check

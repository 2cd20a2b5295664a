// A tensor as a planner sees it: a spec, and a place among the call's inputs, outputs and scratch.
#pragma once

#include <optional>

#include "base/shape.hpp"

namespace ranvier::detail::gpu {

struct Place {
  enum class Base { nowhere, input, output, scratch };
  Base base = Base::nowhere;
  std::size_t index = 0;
  /// In bytes.
  Index offset = 0;
  friend bool operator==(const Place&, const Place&) = default;
};

/// The default is absent. Views of an absent operand are absent, so optional inputs need no special care.
struct Operand {
  TensorSpec spec{};
  Place place{};

  bool defined() const { return spec.defined(); }
  DType dtype() const { return spec.dtype; }
  int rank() const { return spec.rank(); }
  const Dims& shape() const { return spec.shape; }
  const Dims& strides() const { return spec.strides; }
  /// A negative axis counts from the end.
  Index size(int axis) const { return spec.shape[checked_axis(axis, rank())]; }
  Index stride(int axis) const { return spec.strides[checked_axis(axis, rank())]; }
  Index count() const { return element_count(spec.shape); }

  // As Tensor's, but `slice` takes ends within the axis.

  Operand as_strided(const Dims& shape, const Dims& strides, Index offset = 0) const;
  Operand permute(const Dims& axes) const;
  Operand transpose(int axis_a = -2, int axis_b = -1) const;
  Operand slice(int axis, Index begin, Index end) const;
  Operand select(int axis, Index index) const;
  Operand unsqueeze(int axis) const;
  Operand broadcast_to(const Dims& shape) const;
  std::optional<Operand> view(const Dims& shape) const;
  /// With axes of size 1 inserted before `axis` until it has this rank, so that one kernel serves all ranks.
  Operand padded(int new_rank, int axis = 0) const;
  /// The same elements as integers of their width, for kernels that only move them.
  Operand bits() const;

  friend bool operator==(const Operand&, const Operand&) = default;
};

}  // namespace ranvier::detail::gpu

// Random bits as one more operand of a RowKernel. An element's bits follow from its place in contiguous order, so they
// are generated in that order, a tile at a time, and are then like any other strided operand.
#pragma once

#include "cpu/kernels/rows.hpp"
#include "ops/random.hpp"

namespace ranvier::detail::cpu {

inline RandomState random_state_at(const void* tensor, Index stride) {
  const auto* const given = static_cast<const std::uint64_t*>(tensor);
  return {given[0], given[stride]};
}

/// The bits of a rectangle, whose columns are at successive places.
struct RandomBits {
  RandomState state;
  /// The block of place 0.
  std::uint64_t first_block;
  /// What they travel as: f32 for a word each, or bf16 for half of one, which is the high half when it is loaded.
  DType dtype;
  Index place;
  Index row_stride;
};

/// `run_rows`, with the bits as the kernel's last operand.
void run_random_rows(const RowKernel& kernel, const void* parameters, const AnyRows& rows, const RandomBits& bits,
                     Isa isa);

}  // namespace ranvier::detail::cpu

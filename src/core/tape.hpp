// The seam through which calls and views are remembered for their gradients. src/autograd defines these functions.
#pragma once

#include <ranvier/op.hpp>
#include <vector>

#include "core/storage.hpp"
#include "core/view.hpp"

namespace ranvier::detail {

struct TapeMode {
  bool remembers = true;
  bool checks_nans = false;
};
/// This thread's.
TapeMode& tape_mode() noexcept;

/// Whether what is done with it now has to be remembered. For most tensors this costs two tests.
inline bool is_on_tape(const Tensor& tensor) noexcept {
  const TensorState* state = Access::impl(tensor).get();
  return state && (state->history || (state->base && state->base->history)) && tape_mode().remembers &&
         tensor.requires_grad();
}

/// Runs or records an op into new outputs, and remembers it.
std::vector<Tensor> call_on_tape(const Op& op, TensorList inputs);

/// Gives a new view its history. `how` is null for one that only its strides describe.
void remember_view(const Tensor& view, const Tensor& of, const View* how);

/// The same for a copy on another engine.
void remember_transfer(const Tensor& copy, const Tensor& of);

/// Throws if any holds a NaN.
void check_for_nans(const Op& op, TensorList written);

}  // namespace ranvier::detail

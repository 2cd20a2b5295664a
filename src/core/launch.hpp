// Running a plan on tensors.
#pragma once

#include <span>
#include <utility>

#include "base/format.hpp"
#include "core/device.hpp"

namespace ranvier::detail {

using TensorRefs = SmallVector<const Tensor*, 12>;

/// A planned call with its tensors, none of which it owns.
struct Launch {
  const Op& op;
  const Plan& plan;
  /// The op's own inputs, of which there are `own_inputs`, then the epilogue's operands.
  std::span<const Tensor* const> inputs;
  std::size_t own_inputs;
  std::span<const Tensor> outputs;
  /// The places of the outputs that were allocated for this call.
  std::span<const std::size_t> new_outputs;
  const Tensor& scratch;
};

/// Runs it now, on this thread and the device's pool. On an accelerator, that puts its kernels in `queue`.
void execute(Device& device, const Launch& launch, Queue* queue = nullptr);

/// Calls `body`, and puts the op's name before the message of any Error that it throws.
template <class Body>
decltype(auto) naming_errors(const Op& op, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", op.name(), error.what());
  }
}

}  // namespace ranvier::detail

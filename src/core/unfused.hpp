#pragma once

#include "core/device.hpp"

namespace ranvier::detail {

/// An epilogue and accumulation for any op: the op alone, then each step as an op of its own over the result.
std::unique_ptr<Plan> plan_unfused(Device& device, const Problem& problem, DeclinedList* declined);

}  // namespace ranvier::detail

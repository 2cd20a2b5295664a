// The address of memory that has no bytes.
//
// Plans add strides to a pointer before they find that there is nothing to do, and pass it to memset. Neither is
// defined for null, which also stands for an absent operand. So on the host, whatever is present but empty is given
// this address.
#pragma once

#include <cstddef>

#include "base/math.hpp"

namespace ranvier::detail {

inline std::byte* or_nowhere(std::byte* data) {
  alignas(cache_line_bytes) static constexpr std::byte nowhere{};
  return data != nullptr ? data : const_cast<std::byte*>(&nowhere);
}

}  // namespace ranvier::detail

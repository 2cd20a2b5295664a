// What plans need to know about kernels that take 8-bit values a whole vector at a time.
#pragma once

#include <cstdint>
#include <ranvier/dtype.hpp>

#include "base/math.hpp"

namespace ranvier::detail::cpu {

/// A block is the bytes of one vector, which widen to four vectors of 32 bits. No target's is longer than this.
constexpr Index widest_block = 64;

/// Kernels work on unsigned bytes. XOR with this turns a value of either type into one, in order, and back.
constexpr std::uint8_t sign_flip(DType dtype) { return dtype == DType::i8 ? 0x80 : 0; }

}  // namespace ranvier::detail::cpu

#pragma once

#include <cstdint>

namespace ranvier::detail {

/// The CRC-32 of gzip and PNG. `crc` is that of the bytes before these.
std::uint32_t crc32_of(const void* bytes, std::uint64_t count, std::uint32_t crc = 0);

}  // namespace ranvier::detail

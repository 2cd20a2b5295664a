#include "io/crc32.hpp"

#include <array>

namespace ranvier::detail {
namespace {

constexpr std::uint32_t reflected_polynomial = 0xEDB88320;
/// So many bytes are looked up independently, in tables that take half of L1.
constexpr std::size_t crc_stride = 16;

/// Table n has the remainder of each byte with n zeros after it.
constexpr auto crc_tables = [] {
  std::array<std::array<std::uint32_t, 256>, crc_stride> tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1) * reflected_polynomial;
      table[byte] = remainder;
    }
  }
  return tables;
}();

}  // namespace

std::uint32_t crc32_of(const void* bytes, std::uint64_t count, std::uint32_t crc) {
  const auto* next = static_cast<const std::uint8_t*>(bytes);
  crc = ~crc;
  for (; count >= crc_stride; count -= crc_stride, next += crc_stride) {
    std::uint32_t sum = 0;
#pragma GCC unroll 16
    for (std::size_t i = crc_stride; i-- > 0;) {
      sum ^= crc_tables[crc_stride - 1 - i][next[i] ^ (i < sizeof crc ? crc >> 8 * i & 0xff : 0)];
    }
    crc = sum;
  }
  for (; count > 0; --count) crc = crc >> 8 ^ crc_tables[0][(crc ^ *next++) & 0xff];
  return ~crc;
}

}  // namespace ranvier::detail

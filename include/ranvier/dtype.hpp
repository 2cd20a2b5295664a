#pragma once

#include <ranvier/export.h>

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace ranvier {

/// The type of a tensor's elements. `none` is the type of an absent tensor. The numbers never change.
enum class DType : std::uint8_t { none = 0, f32, f64, f16, bf16, i8, u8, i16, i32, i64, boolean };

/// The enumerator's own name, such as "bf16".
RANVIER_API std::string_view to_string(DType dtype) noexcept;

/// The width of one element in memory.
RANVIER_API int bits_of(DType dtype) noexcept;

/// The DType of a C++ type, or `none` if it has no counterpart.
template <class T>
inline constexpr DType dtype_of = [] {
  using U = std::remove_cv_t<T>;
  if (std::is_same_v<U, float>) return DType::f32;
  if (std::is_same_v<U, double>) return DType::f64;
  if (std::is_same_v<U, bool>) return DType::boolean;
  if (std::is_same_v<U, std::int8_t>) return DType::i8;
  if (std::is_same_v<U, std::uint8_t>) return DType::u8;
  if (std::is_same_v<U, std::int16_t>) return DType::i16;
  if (std::is_same_v<U, std::int32_t>) return DType::i32;
  if (std::is_same_v<U, std::int64_t> || std::is_same_v<U, long long>) return DType::i64;
  return DType::none;
}();

/// A C++ type that can be a tensor's element.
template <class T>
concept Element = (dtype_of<T> != DType::none);

}  // namespace ranvier

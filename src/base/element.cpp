#include "base/element.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace ranvier {
namespace {

struct TypeFacts {
  std::string_view name;
  int bits;
};

TypeFacts facts_of(DType dtype) {
  static constexpr auto facts = std::to_array<TypeFacts>({{"none", 0},
                                                          {"f32", 32},
                                                          {"f64", 64},
                                                          {"f16", 16},
                                                          {"bf16", 16},
                                                          {"i8", 8},
                                                          {"u8", 8},
                                                          {"i16", 16},
                                                          {"i32", 32},
                                                          {"i64", 64},
                                                          {"boolean", 8}});
  const auto number = static_cast<std::size_t>(dtype);
  return number < facts.size() ? facts[number] : TypeFacts{"unknown", 0};
}

/// A 16-bit IEEE-style float with this many stored bits of mantissa.
template <int MantissaBits>
struct NarrowFloat {
  static constexpr int one = 1 << MantissaBits;
  static constexpr int infinity = 0x8000 - one;
  static constexpr int bias = infinity >> (MantissaBits + 1);

  static double decode(std::uint16_t bits) {
    const int magnitude = bits & 0x7fff;
    if (magnitude > infinity) return std::numeric_limits<double>::quiet_NaN();
    const int exponent = std::max(magnitude >> MantissaBits, 1);
    const double value = magnitude == infinity
                             ? std::numeric_limits<double>::infinity()
                             : std::ldexp(magnitude - (exponent - 1) * one, exponent - bias - MantissaBits);
    return bits & 0x8000 ? -value : value;
  }

  static std::uint16_t encode(double value) {
    if (std::isnan(value)) return infinity | one / 2;
    int magnitude = value == 0 ? 0 : infinity;
    if (value != 0 && std::isfinite(value)) {
      const int exponent = std::max(std::ilogb(value) + bias, 1);
      // A mantissa that rounds up to the next power of two carries into the exponent.
      const double mantissa = std::nearbyint(std::ldexp(std::abs(value), MantissaBits + bias - exponent));
      magnitude = std::min((exponent - 1) * one + static_cast<int>(mantissa), infinity);
    }
    return static_cast<std::uint16_t>(magnitude | (std::signbit(value) ? 0x8000 : 0));
  }
};
using Half = NarrowFloat<10>;
using Brain = NarrowFloat<7>;

template <class Integer>
Integer saturate(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  return static_cast<Integer>(std::nearbyint(value));
}

}  // namespace

std::string_view to_string(DType dtype) noexcept { return facts_of(dtype).name; }
int bits_of(DType dtype) noexcept { return facts_of(dtype).bits; }

namespace detail {

double load_element(const void* data, DType dtype, Index offset) {
  const auto as = [&]<class T>(T /*type*/) { return static_cast<const T*>(data)[offset]; };
  switch (dtype) {
    case DType::f32: return as(float{});
    case DType::f64: return as(double{});
    case DType::f16: return Half::decode(as(std::uint16_t{}));
    case DType::bf16: return Brain::decode(as(std::uint16_t{}));
    case DType::i8: return as(std::int8_t{});
    case DType::u8: return as(std::uint8_t{});
    case DType::i16: return as(std::int16_t{});
    case DType::i32: return as(std::int32_t{});
    case DType::i64: return static_cast<double>(as(std::int64_t{}));
    case DType::boolean: return as(std::uint8_t{}) != 0 ? 1 : 0;
    case DType::none: break;
  }
  return 0;
}

void store_element(void* data, DType dtype, Index offset, double value) {
  const auto put = [&]<class T>(T converted) { static_cast<T*>(data)[offset] = converted; };
  switch (dtype) {
    case DType::f32: return put(static_cast<float>(value));
    case DType::f64: return put(value);
    case DType::f16: return put(Half::encode(value));
    case DType::bf16: return put(Brain::encode(value));
    case DType::i8: return put(saturate<std::int8_t>(value));
    case DType::u8: return put(saturate<std::uint8_t>(value));
    case DType::i16: return put(saturate<std::int16_t>(value));
    case DType::i32: return put(saturate<std::int32_t>(value));
    case DType::i64: return put(saturate<std::int64_t>(value));
    case DType::boolean: return put(value != 0);
    case DType::none: break;
  }
}

}  // namespace detail
}  // namespace ranvier

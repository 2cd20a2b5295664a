// Formatting and errors. fmt is compiled into format.cpp alone, so that no other file pays for it and nothing links it.
#pragma once

#include <fmt/core.h>

#include <ranvier/error.hpp>
#include <string>
#include <string_view>
#include <type_traits>

namespace ranvier::detail {

std::string format_arguments(std::string_view pattern, fmt::format_args arguments);

/// The value itself, or its `to_string` if it is one of the library's types.
template <class T>
decltype(auto) printable(const T& value) {
  // An integer converts to Dims, and would be printed as a list.
  if constexpr (!std::is_arithmetic_v<T> && requires { to_string(value); }) {
    return to_string(value);
  } else {
    return value;
  }
}

/// Not called `format`, because an argument from namespace std would bring in `std::format` too.
template <class... Values>
std::string formatted(std::string_view pattern, const Values&... values) {
  return [&](const auto&... printed) {
    return format_arguments(pattern, fmt::make_format_args(printed...));
  }(printable(values)...);
}

template <class... Values>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, std::string_view pattern, const Values&... values) {
  throw Error(code, formatted(pattern, values...));
}

/// Throws `invalid_argument` unless `condition` holds. The op's name is put before the message by whoever applies it.
template <class... Values>
void require(bool condition, std::string_view pattern, const Values&... values) {
  if (!condition) fail(ErrorCode::invalid_argument, pattern, values...);
}

}  // namespace ranvier::detail

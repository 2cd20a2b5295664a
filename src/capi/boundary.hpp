// What every function of the C interface does at the boundary: checking pointers, and turning exceptions into codes.
#pragma once

#include <ranvier/ranvier.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/function_ref.hpp"

namespace ranvier::detail::capi {

/// Runs `body`. If it throws, the message goes to `rv_last_error`, after the function's name.
rv_status guarded(const char* function, FunctionRef<void()> body) noexcept;

/// How many calls have failed on this thread.
std::uint64_t failure_count() noexcept;

[[noreturn]] void fail_null(const char* name);

template <class T>
T* given(T* pointer, const char* name) {
  if (!pointer) fail_null(name);
  return pointer;
}

template <class T>
std::span<T> given(T* items, std::size_t count, const char* name) {
  return {count == 0 ? items : given(items, name), count};
}

/// Stores a result that the caller need not have asked for.
template <class T, class Value>
void offer(T* result, const Value& value) noexcept {
  if (result) *result = static_cast<T>(value);
}

/// A terminated copy that is never freed. For the library's own names and docs only, whose number is bounded.
const char* lasting(std::string_view text);

void write_text(std::string_view text, char* buffer, std::size_t capacity, std::size_t* length);

}  // namespace ranvier::detail::capi

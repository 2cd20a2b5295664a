#include "capi/boundary.hpp"

#include <cstdio>
#include <memory>
#include <new>
#include <set>
#include <stdexcept>
#include <string>

#include "base/format.hpp"
#include "base/lasting.hpp"
#include "base/mutex.hpp"
#include "base/version.hpp"

namespace ranvier::detail::capi {
namespace {

static_assert(RV_INVALID_ARGUMENT == static_cast<int>(ErrorCode::invalid_argument) &&
              RV_INVALID_TYPE == static_cast<int>(ErrorCode::invalid_type) &&
              RV_INVALID_DATA == static_cast<int>(ErrorCode::invalid_data) &&
              RV_UNSUPPORTED == static_cast<int>(ErrorCode::unsupported) &&
              RV_OUT_OF_MEMORY == static_cast<int>(ErrorCode::out_of_memory) &&
              RV_INTERNAL == static_cast<int>(ErrorCode::internal) &&
              RV_CANCELLED == static_cast<int>(ErrorCode::cancelled));

// A plain array can report that memory has run out, and still works while its thread is exiting.
thread_local char last_message[4096];
thread_local std::uint64_t failures = 0;

rv_status failed(rv_status status, const char* function, const char* message) noexcept {
  std::snprintf(last_message, sizeof last_message, "%s: %s", function, message);
  ++failures;
  return status;
}

}  // namespace

rv_status guarded(const char* function, FunctionRef<void()> body) noexcept {
  try {
    body();
    return RV_OK;
  } catch (const Error& error) {
    return failed(static_cast<rv_status>(error.code()), function, error.what());
  } catch (const std::bad_alloc&) {
    return failed(RV_OUT_OF_MEMORY, function, "out of memory");
  } catch (const std::length_error&) {
    return failed(RV_OUT_OF_MEMORY, function, "out of memory");
  } catch (const std::exception& error) {
    return failed(RV_INTERNAL, function, error.what());
  } catch (...) {
    return failed(RV_INTERNAL, function, "an exception of an unknown type was thrown");
  }
}

std::uint64_t failure_count() noexcept { return failures; }

void fail_null(const char* name) { fail(ErrorCode::invalid_argument, "{} is null", name); }

const char* lasting(std::string_view text) {
  static constinit BriefMutex mutex;
  const auto& copies = lasting_value([] { return std::make_unique<std::set<std::string, std::less<>>>(); });
  const std::lock_guard lock(mutex);
  return copies->emplace(text).first->c_str();
}

void write_text(std::string_view text, char* buffer, std::size_t capacity, std::size_t* length) {
  given(buffer, capacity, "buffer");
  *given(length, "length") = text.size();
  if (capacity > 0) buffer[text.copy(buffer, capacity - 1)] = '\0';
}

}  // namespace ranvier::detail::capi

const char* rv_last_error() { return ranvier::detail::capi::last_message; }
const char* rv_version() { return ranvier::detail::version_text; }

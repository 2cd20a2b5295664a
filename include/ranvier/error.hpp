#pragma once

#include <ranvier/export.h>

#include <stdexcept>
#include <string>

namespace ranvier {

/// What kind of thing went wrong. The numbers never change.
enum class ErrorCode {
  invalid_argument = 1,  ///< A wrong shape, stride, option value or name, or outputs that overlap.
  invalid_type = 2,      ///< A tensor or an option of the wrong type.
  invalid_data = 3,      ///< A wrong value inside a tensor or a file, such as a label out of range.
  unsupported = 4,       ///< A valid request that this engine has no kernel for.
  out_of_memory = 5,     ///< An allocation failed, or would pass the engine's limit.
  internal = 6,          ///< The system refused something, or the library has a bug.
  cancelled = 7,         ///< The caller stopped a program between two ops.
};

/// The library's one exception. Its message names the op, the argument, what was found and what was expected.
class RANVIER_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace ranvier

#define FMT_HEADER_ONLY
#include "base/format.hpp"

#include <fmt/format.h>

namespace ranvier::detail {

std::string format_arguments(std::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(fmt::string_view(pattern.data(), pattern.size()), arguments);
}

}  // namespace ranvier::detail

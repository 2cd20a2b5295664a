// Text that comes from a user's file, such as the names in a model.
#pragma once

#include <string>
#include <string_view>

namespace ranvier::detail {

/// Valid UTF-8 on one line, safe to print: control characters and stray bytes become such as `\x1b`.
std::string plain_text(std::string_view text);

}  // namespace ranvier::detail

#pragma once

#include <ranvier/export.h>

namespace ranvier::detail {

#define RANVIER_DOTTED(major, minor, patch) #major "." #minor "." #patch
#define RANVIER_EXPANDED_AND_DOTTED(...) RANVIER_DOTTED(__VA_ARGS__)
/// A literal, since the functions that give it have no way to report a failure.
inline constexpr const char* version_text =
    RANVIER_EXPANDED_AND_DOTTED(RANVIER_VERSION_MAJOR, RANVIER_VERSION_MINOR, RANVIER_VERSION_PATCH);

}  // namespace ranvier::detail

// What the system says of the CPU, beyond what the library needs to know.
#pragma once

#include <cstdint>
#include <string>

namespace ranvier::tools {

/// "unknown" if the system does not say.
std::string cpu_name();

/// The level-3 cache, or 0 if the system reports none.
std::int64_t last_level_cache_bytes();

}  // namespace ranvier::tools

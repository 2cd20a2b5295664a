#include "machine/host.hpp"

#include <fstream>

namespace ranvier::tools {

std::string cpu_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "unknown";
}

std::int64_t last_level_cache_bytes() {
  static const std::int64_t bytes = [] {
    std::int64_t kibibytes = 0;
    std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kibibytes;
    return kibibytes * 1024;
  }();
  return bytes;
}

}  // namespace ranvier::tools

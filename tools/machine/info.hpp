// `ranvier info`.
#pragma once

#include <iosfwd>
#include <span>
#include <string>
#include <string_view>

namespace ranvier::tools {

inline constexpr std::string_view info_help = R"(Usage: ranvier info [--engine=cpu|opencl|cuda]

Prints the version, the CPU, the instruction sets, threads, engines and caches, and measures how fast this machine can
multiply and add, read and copy. RANVIER_NUM_THREADS and RANVIER_MAX_ISA apply. For a GPU engine it prints the device and
measures its rate of copying, or says why the engine cannot be made.
)";

int run_info(std::span<const std::string> arguments, std::ostream& out, std::ostream& errors);

}  // namespace ranvier::tools

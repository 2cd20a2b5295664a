// `ranvier bench`.
#pragma once

#include <iosfwd>
#include <span>
#include <string>

namespace ranvier::tools {

std::string bench_help();

int run_bench(std::span<const std::string> arguments, std::ostream& out, std::ostream& errors);

}  // namespace ranvier::tools

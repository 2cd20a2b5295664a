// `ranvier run`.
#pragma once

#include <iosfwd>
#include <span>
#include <string>

namespace ranvier::tools {

std::string run_help();
int run_model(std::span<const std::string> arguments, std::ostream& out, std::ostream& errors);

}  // namespace ranvier::tools

// The `ranvier` command, as a function.
#pragma once

#include <iosfwd>
#include <span>
#include <string>

namespace ranvier::tools {

enum ExitStatus : int {
  succeeded = 0,
  /// A problem could not be run, failed its check or disagreed with the peer.
  problem_failed = 1,
  /// The arguments or a file that they name were refused, and nothing was run.
  bad_usage = 2,
};

/// `arguments` are those after the program's name. Errors are written to `errors`, never thrown.
int run_command(std::span<const std::string> arguments, std::ostream& out, std::ostream& errors);

/// As `main`, on the standard streams.
int run_command(int argc, char** argv);

}  // namespace ranvier::tools

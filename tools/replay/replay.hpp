// `ranvier replay`.
#pragma once

#include <iosfwd>
#include <span>
#include <string>
#include <string_view>

namespace ranvier::tools {

inline constexpr std::string_view replay_help = R"(Usage: ranvier replay LOG [--json] [--max-ms-per-prb=MS]

Reads what a program printed under ONEDNN_VERBOSE=1, times each of its problems with Ranvier, and prints the log's time
against Ranvier's, by problem and in total, with the time that the log spent on reorders. What cannot be run is listed
with its reason and its time. Use the machine and the number of threads (RANVIER_NUM_THREADS) that made the log.

  --max-ms-per-prb=MS        the time to spend on each distinct problem (100)
  --json                     one line of JSON per problem and one for the totals, in place of the table

The exit status is 2 if the arguments or the log are refused, and otherwise 0, even if some problems cannot be run.
)";

int run_replay(std::span<const std::string> arguments, std::ostream& out, std::ostream& errors);

}  // namespace ranvier::tools

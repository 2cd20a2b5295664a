// benchdnn's arguments: drivers, options and problems, read from left to right.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "bench/job.hpp"

namespace ranvier::tools {

/// What `ranvier bench` was asked to do. The settings beside the jobs hold for all of them.
struct Request {
  /// One for each problem and each combination of its options' values.
  std::vector<Job> jobs;
  /// Empty if there is none.
  std::string peer;
  std::string engine = "cpu";
  bool json = false;
  /// Whether the problems are only listed.
  bool list = false;
};

/// Reads everything, batch files included, so that a mistake anywhere is reported before anything runs.
Request parse_request(std::span<const std::string> arguments);

}  // namespace ranvier::tools

// benchdnn's batch files, which hold more arguments.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace ranvier::tools {

struct Argument {
  std::string text;
  /// What to put before a message about it, such as "shapes/conv:12: ". Empty on the command line.
  std::string place;
};

/// The arguments, with each `--batch=FILE` replaced by what the file holds.
std::vector<Argument> expand_batch_files(std::span<const std::string> arguments);

}  // namespace ranvier::tools

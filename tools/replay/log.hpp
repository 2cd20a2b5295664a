// What oneDNN prints under ONEDNN_VERBOSE, in any of its releases.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace ranvier::tools {

/// One `exec` line, with its columns as they were printed.
struct LoggedCall {
  /// Counted from 1.
  std::size_t line = 0;
  /// A partition of the graph API, whose time includes that of the primitives which it logs too.
  bool is_partition = false;
  std::string engine{};
  std::string primitive{};
  std::string implementation{};
  std::string direction{};
  std::string tensors{};
  std::string attributes{};
  std::string auxiliary{};
  std::string problem{};
  double seconds = 0;
  /// Why the line could not be read, in which case `problem` is the whole of it and it has no time.
  std::string fault{};
};

struct Log {
  /// Each is empty if the log does not say.
  std::string version;
  std::string isa;
  std::string threads;
  std::vector<LoggedCall> calls;
};

/// Skips whatever precedes oneDNN's prefix on a line, the program's own output, and oneDNN's lines of other kinds.
Log parse_log(std::span<const std::string> lines);

/// Whether it is a reorder to or from a layout that is private to oneDNN, for which Ranvier has no need.
bool is_needless_reorder(const LoggedCall& call);

/// The arguments of `ranvier bench` for the same problem. Throws, with the reason, if there are none.
std::vector<std::string> bench_arguments(const LoggedCall& call);

}  // namespace ranvier::tools

// The outcome of a replay, as a table for people or as JSON for scripts.
#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "replay/log.hpp"

namespace ranvier::tools {

/// All of a log's calls of one problem.
struct ReplayRow {
  LoggedCall first;
  /// The options of `ranvier bench` that repeat it, and its problem as that takes it.
  std::string options{};
  std::string problem{};
  /// Why it was not replayed. Empty if it was.
  std::string reason{};
  std::string kernel{};
  std::size_t calls = 0;
  /// Over all the calls.
  double log_seconds = 0;
  double seconds = 0;
};

struct ReplayTotal {
  std::size_t calls = 0;
  double log_seconds = 0;
  double seconds = 0;
};

struct ReplaySummary {
  /// What the log was made with, and what we ran with.
  std::string log_setting;
  std::string setting;
  /// The longest in the log come first.
  std::vector<ReplayRow> rows{};
  ReplayTotal replayed{};
  ReplayTotal not_replayed{};
  ReplayTotal reorders{};
};

void print_table(const ReplaySummary& summary, std::ostream& out);
void print_json(const ReplaySummary& summary, std::ostream& out);

}  // namespace ranvier::tools

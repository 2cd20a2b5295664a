#include "replay/replay.hpp"

#include <algorithm>
#include <map>

#include "base/format.hpp"
#include "bench/measure.hpp"
#include "bench/options.hpp"
#include "bench/text.hpp"
#include "command.hpp"
#include "replay/summary.hpp"

namespace ranvier::tools {
namespace {

using detail::formatted;
using detail::require;

struct Settings {
  std::string path;
  bool json = false;
  double budget_seconds = 0.1;
};

Settings parse_settings(std::span<const std::string> arguments) {
  constexpr std::string_view budget_option = "--max-ms-per-prb=";
  Settings settings;
  for (const std::string& argument : arguments) {
    if (argument == "--json") {
      settings.json = true;
    } else if (argument.starts_with(budget_option)) {
      settings.budget_seconds = parse_real(argument.substr(budget_option.size())) / 1000;
      require(settings.budget_seconds > 0, "{}: the time must be above 0", argument);
    } else {
      require(!argument.starts_with("--"), "{}: there is no such option; `ranvier replay --help` lists them", argument);
      require(settings.path.empty(), "replay takes one log, but was given {} and {}", settings.path, argument);
      settings.path = argument;
    }
  }
  require(!settings.path.empty(), "no log was given; try `ranvier replay onednn.log`");
  return settings;
}

std::string setting_of(const Log& log) {
  return formatted("{}, {}, threads: {}", log.version.empty() ? "oneDNN" : log.version,
                   log.isa.empty() ? "instruction set unknown" : log.isa,
                   log.threads.empty() ? "unknown" : log.threads);
}

/// Gathers calls into rows, and times each distinct problem when it first comes.
class Replayer {
 public:
  Replayer(const Engine& engine, double budget_seconds) : bench_(engine, nullptr), budget_seconds_(budget_seconds) {}

  void add(const LoggedCall& call, ReplaySummary& summary) {
    if (is_needless_reorder(call)) return count(call, 0, summary.reorders);
    const std::string columns = formatted("{},{},{},{},{},{},{}", call.engine, call.primitive, call.direction,
                                          call.tensors, call.attributes, call.auxiliary, call.problem);
    auto known = by_columns_.find(columns);
    if (known == by_columns_.end()) known = by_columns_.emplace(columns, find_row(call, summary.rows)).first;
    const auto [index, seconds] = known->second;
    ReplayRow& row = summary.rows[index];
    ++row.calls;
    row.log_seconds += call.seconds;
    row.seconds += seconds;
    if (call.is_partition) return;
    count(call, seconds,
          call.primitive == "reorder" ? summary.reorders
          : row.reason.empty()        ? summary.replayed
                                      : summary.not_replayed);
  }

 private:
  struct Known {
    std::size_t row = 0;
    /// Of one call.
    double seconds = 0;
  };

  static void count(const LoggedCall& call, double seconds, ReplayTotal& total) {
    ++total.calls;
    total.log_seconds += call.seconds;
    total.seconds += seconds;
  }

  /// Lines that differ only in oneDNN's private layouts are one problem to us.
  Known find_row(const LoggedCall& call, std::vector<ReplayRow>& rows) {
    ReplayRow row{.first = call, .problem = call.problem};
    Job job;
    try {
      job = parse_request(bench_arguments(call)).jobs.at(0);
      job.budget_seconds = budget_seconds_;
      row.options = job.options;
      row.problem = job.text;
    } catch (const Error& error) {
      row.reason = error.what();
    }
    const std::string key =
        formatted("{},{},{},{},{}", call.primitive, call.direction, row.options, row.problem, row.reason);
    const auto [known, is_new] = by_problem_.try_emplace(key, Known{.row = rows.size()});
    if (!is_new) return known->second;
    if (row.reason.empty()) {
      const Result result = bench_.run(job);
      row.kernel = result.kernel;
      row.reason = result.failure;
      if (result.timing) known->second.seconds = result.timing->seconds;
    }
    rows.push_back(std::move(row));
    return known->second;
  }

  Bench bench_;
  double budget_seconds_;
  std::map<std::string, Known> by_columns_;
  std::map<std::string, Known> by_problem_;
};

}  // namespace

int run_replay(std::span<const std::string> arguments, std::ostream& out, std::ostream& /*errors*/) {
  const Settings settings = parse_settings(arguments);
  const Log log = parse_log(read_lines(settings.path));
  require(!log.calls.empty(),
          "{} has none of oneDNN's exec lines; run the program with ONEDNN_VERBOSE=1 and save what it prints",
          settings.path);

  const Engine engine;
  ReplaySummary summary{.log_setting = setting_of(log),
                        .setting = formatted("Ranvier {}, {}, threads: {}", version(), engine.isa(), engine.threads())};
  Replayer replayer(engine, settings.budget_seconds);
  for (const LoggedCall& call : log.calls) replayer.add(call, summary);
  std::ranges::stable_sort(summary.rows, std::greater(), &ReplayRow::log_seconds);
  (settings.json ? print_json : print_table)(summary, out);
  return succeeded;
}

}  // namespace ranvier::tools

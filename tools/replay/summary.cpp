#include "replay/summary.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ostream>

#include "base/format.hpp"

namespace ranvier::tools {
namespace {

using detail::formatted;

/// A log is ASCII, so any other byte is shown by its number, and none can steer a terminal.
std::string printable(std::string_view text) {
  std::string shown;
  for (const char letter : text) {
    const bool is_plain = letter >= ' ' && letter <= '~';
    shown += is_plain ? std::string(1, letter) : formatted("\\x{:02x}", unsigned{static_cast<unsigned char>(letter)});
  }
  return shown;
}

std::string label_of(const ReplayRow& row) {
  const LoggedCall& call = row.first;
  if (!call.fault.empty()) return formatted("line {}: {}", call.line, call.problem);
  const bool has_direction = !call.direction.empty() && call.direction != "undef";
  return formatted("{} {}{}", call.primitive, has_direction ? call.direction + " " : "", call.problem);
}

}  // namespace

void print_table(const ReplaySummary& summary, std::ostream& out) {
  const auto line = [&](const std::string& text) { out << printable(text) << '\n'; };
  const auto heading = [&](std::string_view last) {
    line(formatted("{:>7}{:>12}{:>12}{:>10}  {}", "calls", "log ms", "Ranvier ms", "speed-up", last));
  };
  const auto figures = [&](const ReplayTotal& total, const std::string& label) {
    const bool ran = total.seconds > 0;
    line(formatted("{:>7}{:>12.3f}{:>12}{:>10}  {}", total.calls, total.log_seconds * 1e3,
                   ran ? formatted("{:.3f}", total.seconds * 1e3) : "-",
                   ran ? formatted("{:.2f}", total.log_seconds / total.seconds) : "-", label));
  };
  line("Log:    " + summary.log_setting);
  line("Replay: " + summary.setting);
  for (const bool replayed : {true, false}) {
    const auto belongs = [&](const ReplayRow& row) { return row.reason.empty() == replayed; };
    if (std::ranges::none_of(summary.rows, belongs)) continue;
    out << '\n';
    heading(replayed ? "replayed" : "not replayed");
    for (const ReplayRow& row : summary.rows) {
      if (!belongs(row)) continue;
      figures({row.calls, row.log_seconds, row.seconds},
              replayed ? formatted("{} {}  [{}]", row.options, row.problem, row.kernel)
                       : label_of(row) + ": " + row.reason);
    }
  }
  out << '\n';
  heading("total");
  figures(summary.replayed, "replayed");
  figures(summary.reorders, "reorders");
  figures(summary.not_replayed, "not replayed");
  figures({summary.replayed.calls + summary.reorders.calls + summary.not_replayed.calls,
           summary.replayed.log_seconds + summary.reorders.log_seconds + summary.not_replayed.log_seconds},
          "the whole log");
}

void print_json(const ReplaySummary& summary, std::ostream& out) {
  using Json = nlohmann::ordered_json;
  const auto print = [&](const Json& line) { out << line.dump(-1, ' ', true, Json::error_handler_t::replace) << '\n'; };
  const auto add_figures = [](const ReplayTotal& total, Json& line) {
    line["calls"] = total.calls;
    line["log_seconds"] = total.log_seconds;
    if (total.seconds <= 0) return;
    line["seconds"] = total.seconds;
    line["speedup"] = total.log_seconds / total.seconds;
  };
  for (const ReplayRow& row : summary.rows) {
    Json line;
    line["kind"] = row.first.primitive == "reorder" ? "reorder" : row.reason.empty() ? "replayed" : "not_replayed";
    line["line"] = row.first.line;
    line["primitive"] = row.first.primitive;
    line["problem"] = row.problem;
    if (!row.options.empty()) line["options"] = row.options;
    line["log_kernel"] = row.first.implementation;
    if (row.reason.empty()) {
      line["kernel"] = row.kernel;
    } else {
      line["reason"] = row.reason;
    }
    add_figures({row.calls, row.log_seconds, row.seconds}, line);
    print(line);
  }
  Json line;
  line["kind"] = "total";
  line["log"] = summary.log_setting;
  line["replay"] = summary.setting;
  add_figures(summary.replayed, line["replayed"]);
  add_figures(summary.reorders, line["reorders"]);
  add_figures(summary.not_replayed, line["not_replayed"]);
  print(line);
}

}  // namespace ranvier::tools

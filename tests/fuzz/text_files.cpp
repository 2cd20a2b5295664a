// The harnesses for what the command reads. They make each problem's calls ready, and run none.
#include <algorithm>
#include <sstream>

#include "bench/options.hpp"
#include "bench/report.hpp"
#include "bench/text.hpp"
#include "drivers/driver.hpp"
#include "fuzz/harness.hpp"
#include "replay/summary.hpp"

namespace ranvier::fuzz {
namespace {

void prepare_some(const tools::Request& request) {
  constexpr std::size_t most_jobs = 8;
  for (const tools::Job& job : std::span(request.jobs).first(std::min(request.jobs.size(), most_jobs))) {
    tools::json_line(job);
    is_taken([&] { tools::workload_of(job); });
    is_taken([&] { tools::workload_of(tools::in_f32(job)); });
  }
}

/// Whether a `--batch` in it could name a file outside the current folder, even over joined lines.
bool may_name_a_path(const std::string& file) {
  std::string text;
  is_taken([&] {
    for (const std::string& line : tools::read_lines(file)) text += line;
  });
  std::erase_if(text, [](char letter) { return letter == '\\' || letter == ' ' || letter == '\t'; });
  return text.find('/', text.find("batch=")) != std::string::npos;
}

}  // namespace

/// The input is the files a, b and c, with a byte of 1 between them.
void read_batch(std::string_view input) {
  std::vector<std::string_view> parts = tools::split(input, '\1');
  parts.resize(3);
  for (char name = 'a'; name <= 'c'; ++name) {
    write_file({name}, parts[static_cast<std::size_t>(name - 'a')]);
    if (may_name_a_path({name})) return;
  }
  prepare_some(tools::parse_request(std::vector<std::string>{"--batch=a"}));
}

void read_log(std::string_view input) {
  write_file("input", input);
  const tools::Log log = tools::parse_log(tools::read_lines("input"));
  tools::ReplaySummary summary{log.version, log.isa};
  for (const tools::LoggedCall& call : log.calls) {
    tools::is_needless_reorder(call);
    const bool taken = is_taken([&] { prepare_some(tools::parse_request(tools::bench_arguments(call))); });
    summary.rows.push_back(
        {.first = call, .problem = call.problem, .reason = taken ? "" : "refused", .log_seconds = call.seconds});
  }
  std::ostringstream out;
  tools::print_table(summary, out);
  tools::print_json(summary, out);
}

}  // namespace ranvier::fuzz

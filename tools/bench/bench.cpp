#include "bench/bench.hpp"

#include <algorithm>
#include <ostream>
#include <utility>

#include "base/format.hpp"
#include "bench/options.hpp"
#include "bench/report.hpp"
#include "bench/text.hpp"
#include "command.hpp"
#include "cpu/runtime/isa.hpp"
#include "drivers/driver.hpp"
#include "machine/engines.hpp"

namespace ranvier::tools {
namespace {

/// A list of values goes on to another line once it has passed this column.
constexpr std::size_t help_width = 96;

/// With the engine's threads, and its instruction set if that has been held back.
std::unique_ptr<Peer> peer_for(const Request& request, const Engine& engine) {
  const std::string isa(engine.isa());
  const bool is_limited = isa != detail::cpu::choose_level("").name;
  return load_peer(request.peer, engine.threads(), is_limited ? isa.c_str() : nullptr);
}

}  // namespace

std::string bench_help() {
  std::string help = R"(Usage: ranvier bench DRIVER [OPTION | PROBLEM]...

Times or checks problems written as for oneDNN's benchdnn. Arguments are read from left to right. An option holds until
it is set again or until --reset, and a comma list runs every combination.

Drivers, each with a problem and its own options, where the first of several values is the default:
)";
  for (const Driver& driver : drivers()) {
    help += detail::formatted("  --{:<12}{}\n", driver.name, driver.example);
    for (const Option& option : driver.options) {
      if (option.values.empty()) continue;
      std::string line = detail::formatted("{:16}--{}=", "", option.name);
      for (const std::string_view spellings : split(option.values, ' ')) {
        if (line.size() > help_width) help += std::exchange(line, std::string(18, ' ')) + '\n';
        line += detail::formatted("{}|", split(spellings, '|')[0]);
      }
      line.back() = '\n';
      help += line;
    }
  }
  return help + R"(
Options of all drivers but --op:
  --dt=TYPE[:TYPE:TYPE]      one type, source:destination or source:weights:destination
  --sdt=TYPE[:TYPE]...       each source's type; --ddt is the destination's
  --stag=TAG[:TAG]...        any, abx, axb, or axes from outermost to innermost, such as acdb; --dtag likewise
  --tag=TAG[:TAG]            the source's tag, and the destination's
  --mb=N                     replaces each problem's batch size

Options of a run:
  --mode=P|C|L               time (the default), check against the reference, or only list the problems
  --max-ms-per-prb=MS        the time to spend on each problem (250)
  --batch=FILE               more arguments, from a file
  --engine=cpu|opencl|cuda   where to run
  --vs=onednn                also run oneDNN, and compare the results and any times
  --vs=copy                  also time a copy that moves as many bytes
  --vs=f32                   also time the same problem in f32
  --json                     one line of JSON per problem, in place of the table

A post-op is sum, FUNCTION[:ALPHA[:BETA]] for an algorithm of --eltwise, OP:f32[:MASK] for one of --binary, or
prelu[:MASK].

The exit status is 1 if a problem cannot run, fails its check or disagrees with the peer, and 2 for bad arguments.
)";
}

int run_bench(std::span<const std::string> arguments, std::ostream& out, std::ostream& errors) {
  const Request request = parse_request(arguments);
  if (request.list) {
    for (const Job& job : request.jobs) out << (request.json ? json_line(job) : job.options + " " + job.text) << '\n';
    return succeeded;
  }
  const Engine engine = engine_of_kind(request.engine);
  const bool against_copy = request.peer == "copy";
  const bool only_timed = against_copy || request.peer == "f32";
  detail::require(!only_timed || !std::ranges::all_of(request.jobs, &Job::check),
                  "--vs={} is for timed runs, but --mode=C checks against the reference; drop one of them",
                  request.peer);
  const std::unique_ptr<Peer> peer = request.peer.empty() || only_timed ? nullptr : peer_for(request, engine);
  const std::string peer_name = peer ? peer->name() : against_copy ? "a copy" : request.peer;
  const std::string against = peer_name.empty() ? "" : " against " + peer_name;
  std::optional<Table> table;
  if (!request.json) {
    const std::string cpu =
        detail::formatted("{}, {} thread{}", engine.isa(), engine.threads(), engine.threads() == 1 ? "" : "s");
    out << detail::formatted("Ranvier {}{}, {}\n", version(), against,
                             request.engine == "cpu" ? cpu : gpu_text(engine));
    table.emplace(out, request.jobs, !request.peer.empty());
  }

  Copier copier(engine);
  Bench bench(engine, peer.get(), against_copy ? &copier : nullptr);
  int status = succeeded;
  for (const Job& job : request.jobs) {
    const Result result = bench.run(job);
    if (table) {
      table->add(job, result);
    } else {
      out << json_line(job, result) << '\n' << std::flush;
    }
    if (!result.failure.empty()) {
      errors << detail::formatted("ranvier: {} {}: {}\n", job.options, job.text, result.failure);
      status = problem_failed;
    }
  }
  if (table) table->finish();
  return status;
}

}  // namespace ranvier::tools

#include "bench/bench.hpp"

#include <algorithm>
#include <ostream>

#include "base/format.hpp"
#include "bench/options.hpp"
#include "bench/report.hpp"
#include "command.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::tools {
namespace {

/// With the engine's threads, and its instruction set if that has been held back.
std::unique_ptr<Peer> peer_for(const Request& request, const Engine& engine) {
  if (request.peer.empty()) return nullptr;
  detail::require(!std::ranges::all_of(request.jobs, &Job::check),
                  "--vs compares timed runs, but --mode=C checks against the reference; drop one of them");
  const std::string isa(engine.isa());
  const bool is_limited = isa != to_string(detail::cpu::available_isas().back());
  return load_peer(request.peer, engine.threads(), is_limited ? isa.c_str() : nullptr);
}

}  // namespace

int run_bench(std::span<const std::string> arguments, std::ostream& out, std::ostream& errors) {
  const Request request = parse_request(arguments);
  const Engine engine;
  const std::unique_ptr<Peer> peer = peer_for(request, engine);
  std::optional<Table> table;
  if (!request.json) {
    out << detail::format("Ranvier {}{}, {}, {} thread{}\n", version(), peer ? " against " + peer->name() : "",
                          engine.isa(), engine.threads(), engine.threads() == 1 ? "" : "s");
    table.emplace(out, request.jobs, peer != nullptr);
  }

  Bench bench(engine, peer.get());
  int status = succeeded;
  for (const Job& job : request.jobs) {
    const Result result = bench.run(job);
    if (table) {
      table->add(job, result);
    } else {
      out << json_line(job, result) << '\n' << std::flush;
    }
    if (!result.failure.empty()) {
      errors << detail::format("ranvier: {} {}: {}\n", job.options, job.text, result.failure);
      status = problem_failed;
    }
  }
  if (table) table->finish();
  return status;
}

}  // namespace ranvier::tools

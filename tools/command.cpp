#include "command.hpp"

#include <algorithm>
#include <array>
#include <iostream>
#include <ranvier/engine.hpp>
#include <vector>

#include "base/format.hpp"
#include "bench/bench.hpp"
#include "machine/info.hpp"
#include "replay/replay.hpp"
#include "run/run.hpp"

namespace ranvier::tools {
namespace {

struct Subcommand {
  std::string_view name;
  std::string_view summary;
  std::string (*help)();
  int (*run)(std::span<const std::string> arguments, std::ostream& out, std::ostream& errors);
};

constexpr std::array subcommands{
    Subcommand{"info", "Describes this machine and measures its ceilings", [] { return std::string(info_help); },
               run_info},
    Subcommand{"bench", "Times or checks problems written in benchdnn's notation", bench_help, run_bench},
    Subcommand{"replay", "Runs the problems of an ONEDNN_VERBOSE log and compares the times",
               [] { return std::string(replay_help); }, run_replay},
    Subcommand{"run", "Runs an ONNX model, writes its outputs and prints its latency", run_help, run_model},
};

bool asks_for_help(std::string_view argument) { return argument == "--help" || argument == "-h"; }

void print_usage(std::ostream& out) {
  out << "Usage: ranvier COMMAND [ARGUMENT]...\n\n";
  for (const Subcommand& subcommand : subcommands) {
    out << detail::formatted("  {:<8}{}\n", subcommand.name, subcommand.summary);
  }
  out << "\n`ranvier COMMAND --help` lists a command's arguments, and `ranvier --version` prints the version.\n";
}

int dispatch(std::span<const std::string> arguments, std::ostream& out, std::ostream& errors) {
  if (arguments.empty()) {
    print_usage(errors);
    return bad_usage;
  }
  if (asks_for_help(arguments[0]) || arguments[0] == "help") {
    print_usage(out);
    return succeeded;
  }
  if (arguments[0] == "--version") {
    out << "ranvier " << version() << '\n';
    return succeeded;
  }
  const auto* found = std::ranges::find(subcommands, arguments[0], &Subcommand::name);
  detail::require(found != subcommands.end(), "there is no command '{}'; `ranvier --help` lists them", arguments[0]);
  if (std::ranges::any_of(arguments, asks_for_help)) {
    out << found->help();
    return succeeded;
  }
  return found->run(arguments.subspan(1), out, errors);
}

}  // namespace

int run_command(std::span<const std::string> arguments, std::ostream& out, std::ostream& errors) {
  try {
    const int status = dispatch(arguments, out, errors);
    if (out.flush()) return status;
    errors << "ranvier: the output could not be written\n";
    return problem_failed;
  } catch (const std::exception& error) {
    errors << "ranvier: " << error.what() << '\n';
    return bad_usage;
  }
}

int run_command(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  return run_command(arguments, std::cout, std::cerr);
}

}  // namespace ranvier::tools

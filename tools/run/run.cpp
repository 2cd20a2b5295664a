#include "run/run.hpp"

#include <algorithm>
#include <ostream>
#include <ranvier/onnx.hpp>
#include <ranvier/stream.hpp>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bench/text.hpp"
#include "bench/timing.hpp"
#include "command.hpp"
#include "machine/engines.hpp"
#include "run/inputs.hpp"
#include "run/outputs.hpp"
#include "run/profile.hpp"

namespace ranvier::tools {
namespace {

namespace fs = std::filesystem;
using detail::formatted;
using detail::plain_text;

/// A profile holds every step of every run, and its medians gain nothing from more.
constexpr std::int64_t most_profiled_runs = 25;

/// Calls `run` as often as was asked, or else for a second, and returns the times from the shortest up.
std::vector<double> repeat(std::optional<std::int64_t> count, std::int64_t most, detail::FunctionRef<void()> run) {
  std::vector<double> times;
  const double end = now_seconds() + 1;
  while (std::ssize(times) < count.value_or(most) && (count || times.empty() || now_seconds() < end)) {
    const double start = now_seconds();
    run();
    times.push_back(now_seconds() - start);
  }
  std::ranges::sort(times);
  return times;
}

/// Before any work is spent on them.
void check_destinations(const RunRequest& request, std::vector<fs::path> in_use, std::size_t outputs) {
  if (!request.output.empty()) require_room_for_outputs(request.output, outputs);
  if (!request.trace.empty()) detail::require_replaceable(request.trace);
  in_use.push_back(request.model);
  for (const fs::path& written : {request.output, request.trace}) {
    if (written.empty()) continue;
    for (const fs::path& other : in_use) {
      detail::require(fs::weakly_canonical(fs::absolute(written)) != fs::weakly_canonical(fs::absolute(other)),
                      "{} is in use by this run, and would be overwritten", plain_text(written.string()));
    }
    in_use.push_back(written);
  }
}

void print_tensors(std::ostream& out, std::string_view role, const std::vector<Port>& ports,
                   const std::vector<Tensor>& tensors, const std::vector<std::string>& remarks) {
  for (std::size_t i = 0; i < ports.size(); ++i) {
    out << formatted("{:<9}{}: {}{}{}\n", role, plain_text(ports[i].name), tensors[i].dtype(), tensors[i].shape(),
                     remarks[i].empty() ? "" : ", " + remarks[i]);
  }
  out.flush();
}

std::vector<Tensor> run_to_the_end(const Program& program, TensorList inputs) {
  std::vector<Tensor> outputs = program(inputs);
  Stream::default_for(program.engine()).wait();
  return outputs;
}

std::vector<Tensor> all_on(const Engine& engine, std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) tensor = tensor.to(engine);
  return tensors;
}

/// Writes the outputs, and returns how long they took.
double run_first(const RunRequest& request, const Program& program, TensorList inputs, std::ostream& out) {
  const double start = now_seconds();
  const std::vector<Tensor> results = run_to_the_end(program, inputs);
  const double seconds = now_seconds() - start;
  const std::vector<Tensor> outputs = all_on(Engine(), results);
  const bool writes = !request.output.empty();
  print_tensors(
      out, "output", program.outputs(), outputs,
      writes ? write_outputs(request.output, program.outputs(), outputs) : std::vector<std::string>(outputs.size()));
  if (writes) out << formatted("{:<9}{}\n", "wrote", plain_text(request.output.string()));
  return seconds;
}

void print_latency(const RunRequest& request, const Program& program, TensorList inputs, double first_seconds,
                   std::ostream& out) {
  const std::vector<double> times = repeat(request.runs, 100'000, [&] { run_to_the_end(program, inputs); });
  const ProgramMemory memory = program.memory_usage();
  out << formatted("{:<9}{:.1f} MB of weights, {:.1f} MB for a run\n", "memory",
                   static_cast<double>(memory.constants) / 1e6, static_cast<double>(memory.arenas) / 1e6);
  if (times.empty()) {
    out << formatted("{:<9}{} for the first run, which packs the weights\n", "latency", duration_text(first_seconds));
    return;
  }
  out << formatted("{:<9}{}, the median of {} (from {} to {}), after a first run of {}\n", "latency",
                   duration_text(times[times.size() / 2]), times.size(), duration_text(times.front()),
                   duration_text(times.back()), duration_text(first_seconds));
}

void profile(const RunRequest& request, const Program& program, TensorList inputs, std::ostream& out) {
  std::optional<std::int64_t> count;
  if (request.runs) count = std::clamp<std::int64_t>(*request.runs, 1, most_profiled_runs);
  std::vector<ProfiledRun> runs;
  repeat(count, most_profiled_runs, [&] { runs.push_back(profile_run(program, inputs)); });
  if (!request.trace.empty()) {
    std::ranges::sort(runs, {}, [](const ProfiledRun& run) { return run.ends.empty() ? 0 : run.ends.back(); });
    write_trace(request.trace, runs[runs.size() / 2]);
    out << formatted("{:<9}{}\n", "wrote", plain_text(request.trace.string()));
  }
  print_profile(out, runs, program.engine());
}

}  // namespace

int run_model(std::span<const std::string> arguments, std::ostream& out, std::ostream& errors) {
  const RunRequest request = parse_run_request(arguments);
  const Engine engine = engine_of_kind(request.engine);
  const double start = now_seconds();
  const Program program = onnx::load(request.model).compile(engine, request.compile);
  engine.release_cached_memory();
  const double load_seconds = now_seconds() - start;
  if (request.print != RunRequest::Print::nothing) {
    const std::string text = request.print == RunRequest::Print::text ? to_string(program) : to_graphviz(program);
    out << text << (text.ends_with('\n') ? "" : "\n");
    return succeeded;
  }

  const ModelInputs inputs = gather_inputs(program.inputs(), request.inputs);
  check_destinations(request, inputs.files_read, program.outputs().size());
  out << formatted(
      "{:<9}{}, loaded in {} ({})\n", "model", plain_text(request.model.string()), duration_text(load_seconds),
      request.engine == "cpu" ? formatted("{}, threads: {}", engine.isa(), engine.threads()) : gpu_text(engine));
  print_tensors(out, "input", program.inputs(), inputs.tensors, inputs.origins);
  try {
    const std::vector<Tensor> tensors = all_on(engine, inputs.tensors);
    print_latency(request, program, tensors, run_first(request, program, tensors, out), out);
    if (request.profile) profile(request, program, tensors, out);
  } catch (const Error& error) {
    errors << "ranvier: " << error.what() << '\n';
    if (inputs.has_guessed_sizes && error.code() == ErrorCode::invalid_argument) {
      errors << "Some open sizes were guessed; --size and --shape set them.\n";
    }
    return problem_failed;
  }
  return succeeded;
}

}  // namespace ranvier::tools

#include "run/request.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/format.hpp"
#include "bench/text.hpp"
#include "machine/engines.hpp"
#include "run/outputs.hpp"
#include "run/run.hpp"

namespace ranvier::tools {
namespace {

using detail::require;

std::int64_t parse_count(std::string_view text) {
  const std::int64_t count = parse_integer(text);
  require(count >= 0, "{} is negative", count);
  return count;
}

std::vector<double> parse_reals(std::string_view list) {
  std::vector<double> values;
  for (const std::string_view item : split(list, ',')) {
    values.push_back(parse_real(item));
    require(std::isfinite(values.back()), "{} is not finite", item);
  }
  return values;
}

/// A model's name may have an equals sign of its own, so the last one counts.
std::pair<std::string, std::string_view> name_and_value(std::string_view text, std::string_view example) {
  const std::size_t sign = text.rfind('=');
  require(sign != std::string_view::npos, "it needs a name and a value, such as {}", example);
  return {std::string(text.substr(0, sign)), text.substr(sign + 1)};
}

void set_size(RunRequest& request, std::string_view text) {
  const auto [name, size] = name_and_value(text, "--size=batch=4");
  request.inputs.sizes[name] = parse_count(size);
}

void set_shape(RunRequest& request, std::string_view text) {
  const auto [name, sizes] = name_and_value(text, "--shape=image=1x3x224x224");
  Dims& shape = request.inputs.shapes[name] = {};
  if (sizes.empty()) return;
  for (const std::string_view size : split(sizes, 'x')) shape.push_back(parse_count(size));
}

void set_deviation(RunRequest& request, std::string_view list) {
  request.inputs.scaling.deviation = parse_reals(list);
  require(std::ranges::count(request.inputs.scaling.deviation, 0.0) == 0, "a deviation cannot be 0");
}

void set_output(RunRequest& request, std::string_view file) {
  require_output_format(file);
  request.output = file;
}

void set_trace(RunRequest& request, std::string_view file) {
  request.trace = file;
  request.profile = true;
}

void disable_passes(RunRequest& request, std::string_view list) {
  for (const std::string_view pass : split(list, ',')) {
    require(pass == "all" || std::ranges::count(pass_names(), pass) > 0,
            "there is no pass '{}'; `ranvier run --help` lists them", pass);
    request.compile.disabled_passes.emplace_back(pass);
  }
}

void set_algorithm(RunRequest& request, std::string_view name) {
  require(name == "auto" || name == "direct", "it must be auto or direct");
  request.compile.conv_algorithm = name == "direct" ? ConvAlgorithm::direct : ConvAlgorithm::automatic;
}

void set_print(RunRequest& request, std::string_view form) {
  require(form == "text" || form == "graphviz", "it must be text or graphviz");
  request.print = form == "text" ? RunRequest::Print::text : RunRequest::Print::graphviz;
}

struct RunOption {
  std::string_view name;
  /// Empty if it takes none.
  std::string_view value;
  std::string_view help;
  void (*apply)(RunRequest& request, std::string_view value);
};

using Text = std::string_view;
constexpr std::array<RunOption, 14> run_options{{
    {"--engine", "KIND", "where to run: cpu (the default), opencl or cuda",
     [](RunRequest& request, Text kind) { request.engine = checked_engine_kind(kind); }},
    {"--size", "NAME=N", "an open size that the model names, such as batch=4", set_size},
    {"--shape", "NAME=1x3x...", "the shape of an input that is random or an image", set_shape},
    {"--seed", "N", "for random inputs (0)",
     [](RunRequest& request, Text seed) { request.inputs.seed = parse_count(seed); }},
    {"--mean", "R,G,B", "subtracted from an image's values, which run from 0 to 1 (0)",
     [](RunRequest& request, Text list) { request.inputs.scaling.mean = parse_reals(list); }},
    {"--std", "R,G,B", "what they are then divided by (1)", set_deviation},
    {"--output", "FILE", "a .npz, .safetensors or .npy file (the model's name with .outputs.npz, in this folder)",
     set_output},
    {"--no-output", "", "writes no outputs", [](RunRequest& request, Text) { request.output.clear(); }},
    {"--runs", "N", "how many runs to time after the first (as many as take a second)",
     [](RunRequest& request, Text count) { request.runs = parse_count(count); }},
    {"--profile", "", "prints each op's time, kernel and share of the ceiling",
     [](RunRequest& request, Text) { request.profile = true; }},
    {"--trace", "FILE", "also writes one profiled run as a Chrome trace", set_trace},
    {"--alg", "auto|direct", "for convolutions; direct needs less memory for weights", set_algorithm},
    {"--disable", "PASS,...", "switches off these passes, or all", disable_passes},
    {"--print", "text|graphviz", "prints the graph after its passes, and runs nothing", set_print},
}};

}  // namespace

std::string run_help() {
  std::string help = R"(Usage: ranvier run MODEL.onnx [[NAME=]FILE]... [OPTION]...

Runs a model, writes its outputs and prints its latency. A FILE is a .npy array, a PNG or a JPEG, for the input NAME or
else for the next input, or a .npz or .safetensors file of inputs by name. The other inputs are random.

)";
  for (const RunOption& option : run_options) {
    const std::string usage = detail::formatted("{}{}{}", option.name, option.value.empty() ? "" : "=", option.value);
    help += detail::formatted("  {:<23}{}\n", usage, option.help);
  }
  help += "\nThe passes:\n";
  for (const std::string_view pass : pass_names()) help += detail::formatted("  {}\n", pass);
  return help + "\nThe exit status is 2 if an argument, the model or an input is refused, and 1 if the run fails.\n";
}

RunRequest parse_run_request(std::span<const std::string> arguments) {
  const std::filesystem::path unset = "/";  // No option gives this, which has no extension.
  RunRequest request{.output = unset};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    if (!argument.starts_with("--")) {
      if (request.model.empty()) {
        request.model = argument;
      } else {
        request.inputs.files.emplace_back(argument);
      }
      continue;
    }
    const std::string_view name = argument.substr(0, argument.find('='));
    const auto* option = std::ranges::find(run_options, name, &RunOption::name);
    require(option != run_options.end(), "{}: there is no such option; `ranvier run --help` lists them", argument);
    std::string_view value = without_prefix(argument.substr(name.size()), "=");
    if (!option->value.empty() && name == argument && i + 1 < arguments.size() && !arguments[i + 1].starts_with("--")) {
      value = arguments[++i];
    }
    require(option->value.empty() == value.empty(), "{} takes {}", name,
            option->value.empty() ? "no value" : option->value);
    try {
      option->apply(request, value);
    } catch (const Error& error) {
      detail::fail(error.code(), "{}={}: {}", name, value, error.what());
    }
  }
  require(!request.model.empty(), "no model was given; try `ranvier run model.onnx`");
  if (request.output == unset) request.output = request.model.stem() += ".outputs.npz";
  return request;
}

}  // namespace ranvier::tools

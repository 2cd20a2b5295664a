// What the arguments of `ranvier run` ask for.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <ranvier/graph.hpp>
#include <span>
#include <string>
#include <vector>

#include "run/image.hpp"

namespace ranvier::tools {

struct InputRequest {
  /// Each is FILE or NAME=FILE, which only the model's names can tell apart.
  std::vector<std::string> files;
  /// By the name of an open size, and by the name of an input.
  std::map<std::string, std::int64_t> sizes;
  std::map<std::string, Dims> shapes;
  PixelScaling scaling;
  std::int64_t seed = 0;
};

struct RunRequest {
  enum class Print { nothing, text, graphviz };

  std::filesystem::path model;
  std::string engine = "cpu";
  InputRequest inputs;
  CompileOptions compile;
  /// These are empty if there is to be no such file.
  std::filesystem::path output;
  std::filesystem::path trace;
  /// After the first. By default, as many as take a second.
  std::optional<std::int64_t> runs;
  bool profile = false;
  Print print = Print::nothing;
};

RunRequest parse_run_request(std::span<const std::string> arguments);

}  // namespace ranvier::tools

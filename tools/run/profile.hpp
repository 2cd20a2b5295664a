// Where a program's time goes.
#pragma once

#include <filesystem>
#include <iosfwd>
#include <ranvier/graph.hpp>
#include <vector>

namespace ranvier::tools {

struct ProfiledRun {
  std::vector<StepProfile> steps;
  /// When each step was over, in seconds from the start of the run.
  std::vector<double> ends;
};

ProfiledRun profile_run(const Program& program, TensorList inputs);

/// A row for each op with its median time over the runs, then a sum for each kernel. It measures the ceilings.
void print_profile(std::ostream& out, const std::vector<ProfiledRun>& runs, const Engine& engine);

/// In the JSON that chrome://tracing and Perfetto read.
void write_trace(const std::filesystem::path& file, const ProfiledRun& run);

}  // namespace ranvier::tools

// A job in Ranvier's terms: the calls that together do what one oneDNN primitive does.
#pragma once

#include <vector>

#include "bench/job.hpp"
#include "check/case.hpp"

namespace ranvier::tools {

/// Which of the job's tensors an input or an output is.
struct Binding {
  Role role;
  /// The call sees it with its last two axes swapped.
  bool transposed = false;
};

struct Step {
  check::Case call;
  /// Both are empty for `--op`, whose tensors have no roles.
  std::vector<Binding> inputs{};
  std::vector<Binding> outputs{};
};

/// One step, or two where a bias gradient goes with a weight gradient. Throws if the library would refuse one.
std::vector<Step> steps_of(const Job& job);

/// Whether the weights are known beforehand, so that either side may pack them outside the clock.
bool has_constant_weights(const Job& job);

}  // namespace ranvier::tools

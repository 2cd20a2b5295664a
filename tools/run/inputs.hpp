// A model's inputs, from files or else at random.
#pragma once

#include "run/request.hpp"

namespace ranvier::tools {

struct ModelInputs {
  /// One for each port.
  std::vector<Tensor> tensors;
  /// For people: where each came from.
  std::vector<std::string> origins;
  std::vector<std::filesystem::path> files_read;
  /// Whether neither the request nor a file gave some open size.
  bool has_guessed_sizes = false;
};

/// Each tensor has its port's type, and the sizes that the port fixes.
ModelInputs gather_inputs(const std::vector<Port>& ports, const InputRequest& request);

}  // namespace ranvier::tools

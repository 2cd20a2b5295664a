// A model's outputs, in one file. Their names never reach the file system.
#pragma once

#include <filesystem>
#include <ranvier/graph.hpp>
#include <string>
#include <vector>

namespace ranvier::tools {

/// Throws unless the file's extension is that of a format.
void require_output_format(const std::filesystem::path& file);
/// Throws if the file could not be written, or its format cannot hold that many.
void require_room_for_outputs(const std::filesystem::path& file, std::size_t count);

/// Returns a remark for each output whose name or type in the file is not its own, and "" for the others.
std::vector<std::string> write_outputs(const std::filesystem::path& file, const std::vector<Port>& ports,
                                       const std::vector<Tensor>& tensors);

}  // namespace ranvier::tools

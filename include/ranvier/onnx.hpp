// Models in the ONNX format. docs/onnx.md lists the ops, the types and the limits.
#pragma once

#include <ranvier/export.h>

#include <cstddef>
#include <filesystem>
#include <ranvier/graph.hpp>
#include <span>
#include <string_view>

namespace ranvier::onnx {

/// Reads a model and its weights into the current engine's memory; the files are not needed afterwards. External data
/// must lie in the model's folder or below it. A damaged model is `ErrorCode::invalid_data`, and one that needs ops or
/// types which Ranvier lacks is `ErrorCode::unsupported`, with all such ops named in the message.
///
/// The graph's inputs are those that have no initializer. Its metadata has "producer_name", "producer_version",
/// "domain", "model_version", "description", "graph_name" and "graph_description", and each of the model's own
/// properties with "custom." before its key.
RANVIER_API Graph load(const std::filesystem::path& file);

/// The same from memory, which is not needed afterwards. Without a `folder`, external data is an error.
RANVIER_API Graph load(std::span<const std::byte> model, const std::filesystem::path& folder = {});

/// The ops that can be imported, in alphabetical order. One of another domain has that before its name, as in
/// "com.microsoft.MatMulNBits".
RANVIER_API std::span<const std::string_view> supported_ops();

}  // namespace ranvier::onnx

#include <algorithm>
#include <ranvier/onnx.hpp>
#include <unordered_set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "core/placement.hpp"
#include "graph/tracer.hpp"
#include "io/onnx/scope.hpp"
#include "io/onnx/source.hpp"

namespace ranvier::detail::onnx {
namespace {

void require_tensor(std::string_view role, const ValueInfo& info) {
  if (info.lacking.empty()) return;
  fail(ErrorCode::unsupported, "{} '{}' has {}, which Ranvier lacks", role, plain_text(info.port.name), info.lacking);
}

/// The declared shape is often wrong, so only its names are kept, and the rest where nothing else is known.
Port output_port(const Port& declared, const Item& item) {
  const Outline found = outline_of(item);
  const std::string name = plain_text(declared.name);
  require(item.kind != Item::Kind::absent && !found.sequence, "output '{}' is not a tensor", name);
  require(found.dtype == declared.dtype || found.dtype == DType::none || declared.dtype == DType::none,
          "output '{}' is declared as {}, but is {}", name, declared.dtype, found.dtype);
  Port port = declared;
  if (found.shape && found.shape->size() != declared.shape.size()) port.size_names.clear();
  return port;
}

Graph import_model(Source& source, Folder folder) {
  // Whatever is being traced around this call has no part in it.
  const RecorderScope apart(nullptr);
  const HostScope on_the_host;  // Rules read weights. Compiling takes them to a GPU.
  Model model = parse_model(source, folder);
  check_model(model);
  const GraphProto& graph = model.graph;
  for (const ValueInfo& output : graph.outputs) require_tensor("output", output);

  Tracer tracer(TraceMode::import);
  tracer.metadata() = std::move(model.metadata);
  std::unordered_set<std::string_view> initialized;
  for (const TensorProto& initializer : graph.initializers) initialized.insert(initializer.name);
  std::vector<Item> inputs;
  for (const ValueInfo& input : graph.inputs) {
    if (initialized.contains(input.port.name)) continue;
    require_tensor("input", input);
    require(input.port.dtype != DType::none, "input '{}' has no type", plain_text(input.port.name));
    inputs.emplace_back(tracer.input(input.port));
  }

  Index nodes = 0;
  const std::vector<Item> results = Scope(model, nodes).inline_graph(graph, std::move(inputs));
  std::vector<Tensor> outputs;
  std::vector<Port> ports;
  for (std::size_t i = 0; i < results.size(); ++i) {
    ports.push_back(output_port(graph.outputs[i].port, results[i]));
    outputs.push_back(results[i].carrier());
  }
  return tracer.finish(outputs, std::move(ports));
}

/// An argument that an op refuses here is a fault of the model.
Graph blaming(const std::string& name, FunctionRef<Graph()> load) {
  try {
    return load();
  } catch (const Error& error) {
    const bool refused = error.code() == ErrorCode::invalid_argument || error.code() == ErrorCode::invalid_type;
    fail(refused ? ErrorCode::invalid_data : error.code(), "{}: {}", plain_text(name), error.what());
  }
}

}  // namespace
}  // namespace ranvier::detail::onnx

namespace ranvier::onnx {

using namespace detail::onnx;

Graph load(const std::filesystem::path& file) {
  return blaming(file.string(), [&] {
    Source source(file);
    return import_model(source, {file.has_parent_path() ? file.parent_path() : ".", file});
  });
}

Graph load(std::span<const std::byte> model, const std::filesystem::path& folder) {
  return blaming("onnx", [&] {
    Source source(model);
    return import_model(source, {folder, {}});
  });
}

}  // namespace ranvier::onnx

#include <algorithm>
#include <ranvier/graph.hpp>

#include "base/format.hpp"
#include "base/overlap.hpp"
#include "base/text.hpp"
#include "graph/analysis.hpp"
#include "graph/tracer.hpp"

namespace ranvier {

using namespace detail;

namespace {

/// Whatever shares memory with a variable, or with a tensor that is written or trained, stays the caller's. The rest is
/// copied.
void settle_constants(Ir& ir, const TraceOptions& options) {
  const Analysis analysis(ir);
  for (Node& node : ir.nodes) {
    auto* constant = std::get_if<Constant>(&node.what);
    if (!constant) continue;
    Tensor& tensor = constant->tensor;
    constant->variable = constant->variable || analysis.changes(node.outputs[0]) ||
                         (state_of(tensor).storage->is_trained() && !options.freeze) ||
                         std::ranges::any_of(options.variables, [&](const Tensor& other) {
                           return may_overlap(raw_data(tensor), tensor.spec(), raw_data(other), other.spec());
                         });
    if (!constant->variable) tensor = snapshot_of(tensor, tensor.engine());
  }
}

}  // namespace

Graph Graph::trace(const std::vector<Port>& inputs, const std::function<std::vector<Tensor>(TensorList)>& function,
                   const TraceOptions& options) {
  require(function != nullptr, "trace: the function is empty");
  for (const Tensor& variable : options.variables) {
    require(variable.defined() && !is_traced(variable), "trace: a variable is absent, or is itself being traced");
  }
  Tracer tracer(TraceMode::user);
  std::vector<Tensor> arguments;
  for (Port port : inputs) {
    if (port.name.empty()) port.name = formatted("input_{}", arguments.size());
    require(!port.any_rank, "trace: input '{}' needs a rank", plain_text(port.name));
    arguments.push_back(tracer.input(port));
  }
  const std::vector<Tensor> results = function(arguments);
  const std::vector<std::string>& names = options.output_names;
  require(names.empty() || names.size() == results.size(), "trace: there are {} output names, but {} outputs",
          names.size(), results.size());
  std::vector<Port> ports;
  for (std::size_t i = 0; i < results.size(); ++i) {
    ports.push_back({names.empty() ? formatted("output_{}", i) : names[i]});
  }
  Graph graph = tracer.finish(results, std::move(ports));
  settle_constants(*graph.impl_, options);
  return graph;
}

const std::vector<Port>& Graph::inputs() const noexcept { return impl_->input_ports; }
const std::vector<Port>& Graph::outputs() const noexcept { return impl_->output_ports; }
const std::map<std::string, std::string>& Graph::metadata() const noexcept { return impl_->metadata; }

}  // namespace ranvier

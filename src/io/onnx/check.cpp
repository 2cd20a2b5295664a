// All that can be told of a model before any rule runs.
#include <algorithm>
#include <queue>
#include <set>
#include <unordered_map>

#include "base/text.hpp"
#include "io/onnx/model.hpp"
#include "io/onnx/rule.hpp"

namespace ranvier::detail::onnx {
namespace {

/// Ops that meant something else before a version. All others mean in any older opset what they do in `oldest_opset`.
constexpr std::pair<std::string_view, int> redefined_ops[] = {
    {"Add", 7},     {"And", 7},          {"BatchNormalization", 7},
    {"Cast", 6},    {"Concat", 4},       {"Div", 7},
    {"Dropout", 7}, {"Equal", 7},        {"GRU", 7},
    {"Gemm", 7},    {"GlobalLpPool", 2}, {"Greater", 7},
    {"LSTM", 7},    {"Less", 7},         {"LpPool", 2},
    {"Mul", 7},     {"Or", 7},           {"PRelu", 7},
    {"Pad", 2},     {"Pow", 7},          {"RNN", 7},
    {"Reshape", 5}, {"Split", 2},        {"Sub", 7},
    {"Tile", 6},    {"Upsample", 7},     {"Xor", 7}};

/// Its inputs, and what its bodies capture.
std::vector<std::string_view> names_used_by(const NodeProto& node) {
  std::vector<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const Attribute& attribute : node.attributes) {
    if (attribute.graph) names.insert(names.end(), attribute.graph->captures.begin(), attribute.graph->captures.end());
  }
  std::erase(names, "");
  return names;
}

/// Sorts the nodes, which keep the file's order as far as that is valid, and finds the captures.
void order(GraphProto& graph) {
  constexpr std::size_t given = SIZE_MAX;
  std::unordered_map<std::string_view, std::size_t> makers;
  const auto define = [&](const std::string& name, std::size_t maker) {
    require(name.empty() || makers.emplace(name, maker).second, "'{}' is defined twice", plain_text(name));
  };
  for (const ValueInfo& input : graph.inputs) define(input.port.name, given);
  for (const TensorProto& initializer : graph.initializers) makers.emplace(initializer.name, given);
  const std::size_t count = graph.nodes.size();
  for (std::size_t i = 0; i < count; ++i) {
    for (const std::string& output : graph.nodes[i].outputs) define(output, i);
    for (const Attribute& attribute : graph.nodes[i].attributes) {
      if (attribute.graph) order(*attribute.graph);
    }
  }

  std::set<std::string_view> captures;
  std::vector<std::vector<std::size_t>> users(count);
  std::vector<int> awaited(count);
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < count; ++i) {
    for (const std::string_view name : names_used_by(graph.nodes[i])) {
      const auto maker = makers.find(name);
      if (maker == makers.end()) {
        captures.insert(name);
      } else if (maker->second != given) {
        users[maker->second].push_back(i);
        ++awaited[i];
      }
    }
    if (awaited[i] == 0) ready.push(i);
  }
  for (const ValueInfo& output : graph.outputs) {
    if (!makers.contains(output.port.name)) captures.insert(output.port.name);
  }
  graph.captures = {captures.begin(), captures.end()};

  std::vector<std::size_t> sorted;
  while (!ready.empty()) {
    sorted.push_back(ready.top());
    ready.pop();
    for (const std::size_t user : users[sorted.back()]) {
      if (--awaited[user] == 0) ready.push(user);
    }
  }
  if (sorted.size() < count) {
    // Each node that is left waits for another, so walking back as many steps as there are nodes ends on a cycle.
    std::vector<std::size_t> waits_for(count);
    std::size_t node = 0;
    for (std::size_t i = 0; i < count; ++i) {
      if (awaited[i] == 0) continue;
      node = i;
      for (const std::size_t user : users[i]) waits_for[user] = i;
    }
    for (std::size_t step = 0; step < count; ++step) node = waits_for[node];
    fail(ErrorCode::invalid_data, "the graph has a cycle through {}", describe(graph.nodes[node]));
  }
  std::vector<NodeProto> nodes;
  for (const std::size_t i : sorted) nodes.push_back(std::move(graph.nodes[i]));
  graph.nodes = std::move(nodes);
}

void order_outermost(GraphProto& graph) {
  order(graph);
  if (!graph.captures.empty())
    fail(ErrorCode::invalid_data, "'{}' is used, but never defined", plain_text(graph.captures[0]));
}

/// Walks the graph, its bodies and, once each, the functions that they call.
class Survey {
 public:
  explicit Survey(Model& model) : model_(model) {}

  void run() {
    walk(model_.graph, model_.opsets, 0);
    if (missing_.empty()) return;
    std::string list;
    for (const std::string& op : missing_) list += (list.empty() ? "" : ", ") + op;
    fail(ErrorCode::unsupported, "the model uses ops that Ranvier does not import: {}", plain_text(list));
  }

 private:
  /// Of a graph with all that it contains and calls.
  struct Extent {
    Index nodes = 0;
    int depth = 0;
  };

  static void require_shallow(int depth) {
    if (depth > max_nesting)
      fail(ErrorCode::unsupported, "graphs and functions are nested more than {} deep", max_nesting);
  }

  Extent walk(const GraphProto& graph, const Opsets& opsets, int depth) {
    require_shallow(depth);
    Extent extent{std::ssize(graph.nodes)};
    const auto contain = [&](Extent inner) {
      extent = {extent.nodes + inner.nodes, std::max(extent.depth, inner.depth + 1)};
      require_shallow(depth + extent.depth);
      if (extent.nodes > max_nodes)
        fail(ErrorCode::unsupported, "the model's functions expand to more than {} nodes", max_nodes);
    };
    for (const NodeProto& node : graph.nodes) {
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph) contain(walk(*attribute.graph, opsets, depth + 1));
      }
      if (model_.functions.contains(node.op)) {
        contain(call(node.op, depth + 1));
      } else {
        find(node, opsets);
      }
    }
    return extent;
  }

  Extent call(const std::string& name, int depth) {
    const auto [entry, first] = functions_.try_emplace(name);
    if (first) {
      FunctionProto& function = model_.functions.at(name);
      function.opsets.insert(model_.opsets.begin(), model_.opsets.end());
      order_outermost(function.body);
      entry->second = walk(function.body, function.opsets, depth);
    }
    require(entry->second.has_value(), "function {} calls itself", plain_text(name));
    return *entry->second;
  }

  void find(const NodeProto& node, const Opsets& opsets) {
    if (!find_rule(node.op)) {
      missing_.insert(node.op);
      return;
    }
    const auto opset = opsets.find(node.domain);
    if (opset == opsets.end())
      fail(ErrorCode::invalid_data, "{}: the model names no opset for its domain", describe(node));
    if (!node.domain.empty()) return;
    if (opset->second > newest_opset) {
      fail(ErrorCode::unsupported, "the model has opset {}, but Ranvier imports {} to {}", opset->second, oldest_opset,
           newest_opset);
    }
    for (const auto& [op, since] : redefined_ops) {
      if (opset->second < since && node.op == op) missing_.insert(formatted("{} of opset {}", op, opset->second));
    }
  }

  Model& model_;
  std::set<std::string> missing_;
  /// Empty while one is being walked.
  std::map<std::string, std::optional<Extent>> functions_;
};

}  // namespace

void check_model(Model& model) {
  require(!model.graph.outputs.empty(), "the graph has no outputs");
  order_outermost(model.graph);
  Survey(model).run();
}

}  // namespace ranvier::detail::onnx

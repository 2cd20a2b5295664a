// Graphs as text and as Graphviz.
#include <algorithm>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "graph/program.hpp"

namespace ranvier {

using namespace detail;

namespace {

/// A graph, or the compiled graph of `program`, whose bodies are then programs too.
struct Printed {
  const Ir& ir;
  const ProgramState* program = nullptr;

  static Printed of(const Graph& graph) { return {*Access::impl(graph)}; }
  static Printed of(const Program& compiled) {
    return {Access::impl(compiled)->graph().ir, Access::impl(compiled).get()};
  }

  std::vector<Printed> bodies_of(std::size_t node) const {
    std::vector<Printed> bodies;
    if (program) {
      for (const Program& body : program->bodies_of(node)) bodies.push_back(of(body));
    } else if (const Host* host = ir.nodes[node].as<Host>()) {
      for (const Graph& body : host->bodies) bodies.push_back(of(body));
    }
    return bodies;
  }
};

template <class List, class Text>
std::string joined(const List& list, std::string_view between, const Text& text_of) {
  std::string text;
  for (std::string_view before; const auto& item : list)
    text += std::string(std::exchange(before, between)) + text_of(item);
  return text;
}

/// A number, the name that an input gives it, or a name of its own.
std::string size_text(const Ir& ir, Index size) {
  if (!is_token(size)) return std::to_string(size);
  const SizeExpression& parts = ir.sizes[size];
  if (parts.op == SizeOp::length && parts.a < std::ssize(ir.input_ports)) {
    const std::vector<std::string>& names = ir.input_ports[static_cast<std::size_t>(parts.a)].size_names;
    const auto axis = static_cast<std::size_t>(parts.b);
    if (!names.empty() && !names[axis].empty()) return plain_text(names[axis]);
  }
  return formatted("s{}", ir.sizes.number_of(size));
}

/// A line for each computed size that this one needs, unless it has had one.
std::string size_definitions(const Ir& ir, Index size, const std::string& indent, std::set<Index>& defined) {
  if (!is_token(size) || ir.sizes[size].op == SizeOp::length || !defined.insert(size).second) return {};
  constexpr std::string_view patterns[] = {"",        "{} + {}",     "{} - {}",     "{} * {}",
                                           "{} / {}", "min({}, {})", "max({}, {})", "broadcast({}, {})"};
  const SizeExpression& parts = ir.sizes[size];
  std::string text = size_definitions(ir, parts.a, indent, defined);
  text += size_definitions(ir, parts.b, indent, defined) + indent + size_text(ir, size) + " = ";
  return text +
         formatted(patterns[static_cast<std::size_t>(parts.op)], size_text(ir, parts.a), size_text(ir, parts.b)) + '\n';
}

template <class Sizes>
std::string sizes_text(const Ir& ir, const Sizes& sizes) {
  return '[' + joined(sizes, ",", [&](Index size) { return size_text(ir, size); }) + ']';
}

std::string type_text(const Ir& ir, ValueId id) {
  const Value& value = ir.value(id);
  if (!value.spec.defined()) return "?";
  return std::string(to_string(value.spec.dtype)) + (value.opaque ? "[...]" : sizes_text(ir, value.spec.shape));
}

std::string view_text(const Ir& ir, const View& view) {
  const auto end_text = [&](const std::optional<Index>& end) { return end ? size_text(ir, *end) : ""; };
  switch (view.kind) {
    case View::Kind::view: return "view";
    case View::Kind::reshape: return "reshape";
    case View::Kind::to_layout: return view.layout == Layout::contiguous ? "to(contiguous)" : "to(channels_last)";
    case View::Kind::permute: return formatted("permute({})", view.dims);
    case View::Kind::slice:
      return formatted("slice({}, {}:{}:{})", view.axis, end_text(view.start), end_text(view.stop),
                       size_text(ir, view.step));
    case View::Kind::select: return formatted("select({}, {})", view.axis, end_text(view.start));
    case View::Kind::broadcast_to: break;
  }
  return "broadcast_to";
}

std::string call_text(const Ir& ir, const Call& call) {
  std::string text = describe_call(call.op, call.epilogue);
  for (const Index token : call.open_options) {
    const std::string number = std::to_string(token);
    const std::size_t place = text.find(number);
    if (place != std::string::npos) text.replace(place, number.size(), size_text(ir, token));
  }
  return text;
}

std::string node_text(const Ir& ir, std::size_t n) {
  const Node& node = ir.nodes[n];
  if (node.as<Input>()) return "input " + plain_text(ir.input_ports[n].name);
  if (const Constant* constant = node.as<Constant>()) return constant->variable ? "variable" : "constant";
  if (const Call* call = node.as<Call>()) {
    return call_text(ir, *call) + (call->layout == Layout::channels_last ? " into channels-last" : "");
  }
  if (const View* view = node.as<View>()) return view_text(ir, *view);
  if (const SizeList* list = node.as<SizeList>()) return "sizes " + sizes_text(ir, list->sizes);
  return "host " + plain_text(node.as<Host>()->name);
}

std::string text_of(const Printed& graph, const std::string& indent) {
  const Ir& ir = graph.ir;
  const Analysis analysis(ir);
  const auto name = [&](ValueId value) {
    if (value == no_value) return std::string("_");
    const Constant* constant = ir.producer(value).as<Constant>();
    return constant && !constant->variable ? type_text(ir, value) : formatted("%{}", value);
  };
  std::string text;
  std::set<Index> defined;
  for (std::size_t n = 0; n < ir.nodes.size(); ++n) {
    const Node& node = ir.nodes[n];
    const Constant* constant = node.as<Constant>();
    if ((analysis.need(n) == Need::none && !node.as<Input>()) || (constant && !constant->variable)) continue;
    std::vector<ValueId> outputs = node.outputs;
    while (outputs.size() > 1 && analysis.uses(outputs.back()) == 0) outputs.pop_back();
    const auto define = [&](Index size) { text += size_definitions(ir, size, indent, defined); };
    node.for_each_token(define);
    for (const ValueId output : outputs) std::ranges::for_each(ir.spec(output).shape, define);
    text += indent + joined(outputs, ", ", [&](ValueId value) { return name(value) + ": " + type_text(ir, value); });
    text += (node.outputs.empty() ? "" : " = ") + node_text(ir, n);
    std::vector<ValueId> inputs = node.inputs;
    while (!inputs.empty() && inputs.back() == no_value) inputs.pop_back();
    if (!inputs.empty()) text += " <- " + joined(inputs, ", ", name);
    if (analysis.need(n) == Need::shape && !node.as<Input>()) text += " (for its shape)";
    text += (node.label.empty() ? "" : "  # " + plain_text(node.label)) + '\n';
    for (const Printed& body : graph.bodies_of(n)) text += text_of(body, indent + "    ");
  }
  for (std::size_t i = 0; i < ir.outputs.size(); ++i) {
    text += formatted("{}output {} <- {}\n", indent, plain_text(ir.output_ports[i].name), name(ir.outputs[i]));
  }
  return text;
}

/// The inside of a DOT string, where a backslash begins an escape and an ampersand an entity.
std::string escaped(std::string_view plain) {
  std::string text;
  for (const char letter : plain) {
    if (letter == '"' || letter == '\\') text += '\\';
    text += letter == '&' ? "&amp;" : std::string(1, letter);
  }
  return text;
}

/// Constants are left out, as they would fill the picture.
std::string dot_statements(const Printed& graph, const std::string& prefix) {
  const Ir& ir = graph.ir;
  const Analysis analysis(ir);
  const auto is_drawn = [&](std::size_t n) {
    const Constant* constant = ir.nodes[n].as<Constant>();
    return ir.nodes[n].as<Input>() || (analysis.need(n) != Need::none && (!constant || constant->variable));
  };
  const auto edge = [&](ValueId from, const std::string& to) {
    if (from == no_value || !is_drawn(static_cast<std::size_t>(ir.value(from).node))) return std::string();
    return formatted("  {}{} -> {} [label=\"{}\"];\n", prefix, ir.value(from).node, to, escaped(type_text(ir, from)));
  };
  std::string text;
  for (std::size_t n = 0; n < ir.nodes.size(); ++n) {
    if (!is_drawn(n)) continue;
    const Node& node = ir.nodes[n];
    const std::string id = prefix + std::to_string(n);
    text += formatted("  {} [label=\"{}{}\"{}];\n", id, escaped(node_text(ir, n)),
                      node.label.empty() ? "" : "\\n" + escaped(plain_text(node.label)),
                      node.as<Input>()  ? ", shape=ellipse"
                      : node.as<View>() ? ", style=dashed"
                                        : "");
    for (const ValueId input : node.inputs) text += edge(input, id);
    for (int count = 0; const Printed& body : graph.bodies_of(n)) {
      const std::string inner = formatted("{}_{}_", id, count++);
      text += formatted("  subgraph cluster_{} {{\n  label=\"{}\";\n{}  }}\n", inner, escaped(node_text(ir, n)),
                        dot_statements(body, inner));
    }
  }
  for (std::size_t i = 0; i < ir.outputs.size(); ++i) {
    const std::string id = formatted("{}output{}", prefix, i);
    text += formatted("  {} [label=\"output {}\", shape=ellipse];\n", id, escaped(plain_text(ir.output_ports[i].name)));
    text += edge(ir.outputs[i], id);
  }
  return text;
}

std::string dot_of(const Printed& graph) {
  return "digraph {\n  node [shape=box];\n" + dot_statements(graph, "n") + "}\n";
}

}  // namespace

std::string to_string(const Port& port) {
  std::string text =
      plain_text(port.name) + ": " + std::string(port.dtype == DType::none ? "?" : to_string(port.dtype));
  if (port.any_rank) return text + "[...]";
  text += '[';
  for (int axis = 0; axis < port.shape.size(); ++axis) {
    const std::string_view name =
        axis < std::ssize(port.size_names) ? port.size_names[static_cast<std::size_t>(axis)] : std::string_view();
    text += axis > 0 ? "," : "";
    text += port.shape[axis] >= 0 ? std::to_string(port.shape[axis]) : name.empty() ? "?" : plain_text(name);
  }
  return text + ']';
}

std::string to_string(const Graph& graph) { return text_of(Printed::of(graph), ""); }
std::string to_string(const Program& program) { return text_of(Printed::of(program), ""); }
std::string to_graphviz(const Graph& graph) { return dot_of(Printed::of(graph)); }
std::string to_graphviz(const Program& program) { return dot_of(Printed::of(program)); }

}  // namespace ranvier

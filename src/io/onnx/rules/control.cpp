// If, Loop and Scan. Each body is a graph of its own, which a host node runs as a program.
#include <algorithm>
#include <ranvier/ops/movement.hpp>

#include "base/shape.hpp"
#include "graph/tracer.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/scope.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

const GraphProto& graph_of(const Context& node, std::string_view name) {
  const Attribute& attribute = node.attribute(name);
  require(attribute.graph != nullptr, "attribute '{}' must be a graph", name);
  return *attribute.graph;
}

template <class T>
void append(std::vector<T>& list, std::type_identity_t<std::span<const T>> more) {
  list.insert(list.end(), more.begin(), more.end());
}

Results hosted(Host host, TensorList inputs, const std::vector<Outline>& outlines) {
  std::vector<Port> ports;
  for (const Outline& outline : outlines) ports.push_back(outline.port());
  const std::vector<Tensor> outputs = current_tracer().defer(std::move(host), inputs, ports);
  Results results;
  for (std::size_t i = 0; i < outputs.size(); ++i) results.push_back(Item::carried(outputs[i], outlines[i]));
  return results;
}

Tensor carrier_of(Context& node, int index) {
  require(node.has(index), "input {} is missing", index);
  return node.item(index).carrier();
}

/// One side of an If.
struct Branch {
  /// Which of the node's inputs and bodies are its own.
  std::size_t first_input = 0;
  std::size_t inputs = 0;
  std::size_t body = 0;
  /// Exporters guard an op with a test of a shape, so a branch may make no sense for the shapes that are known. That
  /// is an error only if it is taken.
  std::optional<Error> fault;
};

Results if_else(Context& node) {
  const std::array graphs{&graph_of(node, "then_branch"), &graph_of(node, "else_branch")};
  if (node.is_known(0)) return node.scope()->inline_graph(*graphs[node.integer(0) != 0 ? 0 : 1], {});

  std::vector<Tensor> inputs{carrier_of(node, 0)};
  std::vector<Graph> bodies;
  std::vector<Outline> outlines;
  std::array<Branch, 2> branches;
  for (std::size_t side = 0; side < 2; ++side) {
    std::optional<Body> body;
    try {
      body = node.scope()->trace_body(*graphs[side], {});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_argument || branches[0].fault) throw;
      branches[side].fault = error;
      continue;
    }
    if (bodies.empty()) outlines = body->outputs;
    require(outlines.size() == body->outputs.size(), "its branches have {} and {} outputs", outlines.size(),
            body->outputs.size());
    std::ranges::transform(outlines, body->outputs, outlines.begin(), either);
    branches[side] = {inputs.size(), body->captured.size(), bodies.size()};
    append(inputs, body->captured);
    bodies.push_back(std::move(body->graph));
  }
  const auto run = [branches](TensorList tensors, const HostContext& context) {
    const Branch& branch = branches[tensors[0].item<bool>() ? 0 : 1];
    if (branch.fault) throw Error(*branch.fault);
    return context.bodies[branch.body](tensors.subspan(branch.first_input, branch.inputs), {}, context.options);
  };
  return hosted({"If", run, std::move(bodies)}, inputs, outlines);
}

/// A body whose inputs from `first_input` on get its outputs from `first_output` on, for `count` values. It is traced
/// until what it is told of them holds for what it gives back.
Body trace_recurrence(Context& node, std::vector<Outline>& inputs, std::size_t first_input, std::size_t first_output,
                      std::size_t count) {
  while (true) {
    Body body = node.scope()->trace_body(graph_of(node, "body"), inputs);
    require(body.outputs.size() >= first_output + count, "its body has only {} outputs", body.outputs.size());
    const std::vector<Outline> assumed = inputs;
    for (std::size_t i = 0; i < count; ++i) {
      inputs[first_input + i] = either(inputs[first_input + i], body.outputs[first_output + i]);
    }
    if (inputs == assumed) return body;
  }
}

/// An output that has something from each step.
struct Stack {
  Outline step;
  Index axis = 0;
  bool backwards = false;

  Outline outline(Index steps) const {
    require(!step.sequence, "a scan output is a sequence");
    if (!step.shape) return {step.dtype};
    const int place = checked_axis(axis, step.shape->size() + 1);
    return {step.dtype,
            joined(joined(part_of(*step.shape, 0, place), steps), part_of(*step.shape, place, step.shape->size()))};
  }

  Tensor operator()(std::vector<Tensor> steps) const {
    if (steps.empty()) {
      Dims shape = outline(0).shape.value_or(Dims(0));
      std::ranges::replace(shape, open_dim, 0);
      return Tensor::empty(shape, step.dtype == DType::none ? DType::f32 : step.dtype);
    }
    const int place = checked_axis(axis, steps[0].rank() + 1);
    for (Tensor& tensor : steps) tensor = tensor.unsqueeze(place);
    if (backwards) std::ranges::reverse(steps);
    return concat(steps, {.axis = place});
  }
};

/// What a Loop or a Scan has computed so far.
class Progress {
 public:
  Progress(TensorList state, const std::vector<Stack>& stacks, const HostContext& context)
      : state_(state.begin(), state.end()), stacks_(stacks), steps_(stacks.size()), context_(context) {}

  /// Runs the body on `before`, the state and `after`. It gives `skipped` outputs, the state, and one for each stack.
  std::vector<Tensor> step(std::vector<Tensor> before, TensorList after, std::size_t skipped) {
    // A body without ops would never ask.
    if (context_.options.cancelled && context_.options.cancelled()) fail(ErrorCode::cancelled, "the run was cancelled");
    append(before, state_);
    append(before, after);
    std::vector<Tensor> outputs = context_.bodies[0](before, {}, context_.options);
    std::size_t next = skipped;
    for (Tensor& value : state_) value = outputs[next++];
    for (std::vector<Tensor>& steps : steps_) steps.push_back(outputs[next++]);
    return outputs;
  }

  std::vector<Tensor> finish() {
    for (std::size_t i = 0; i < stacks_.size(); ++i) state_.push_back(stacks_[i](std::move(steps_[i])));
    return std::move(state_);
  }

 private:
  std::vector<Tensor> state_;
  const std::vector<Stack>& stacks_;
  std::vector<std::vector<Tensor>> steps_;
  const HostContext& context_;
};

Results loop(Context& node) {
  // The body is told the step and the condition as scalars, unless it declares them as lists of one.
  const GraphProto& graph = graph_of(node, "body");
  require(graph.inputs.size() >= 2, "its body must take the step and the condition");
  const auto declared = [&](std::size_t input) {
    return graph.inputs[input].port.shape.size() == 1 ? Dims(1) : Dims();
  };
  const Dims step_shape = declared(0);
  const Dims condition_shape = declared(1);
  std::vector<Outline> carried{{DType::i64, step_shape}, {DType::boolean, condition_shape}};
  std::vector<Tensor> inputs{node.has(0) ? carrier_of(node, 0) : Tensor::from_values({INT64_MAX}, {}),
                             node.has(1) ? carrier_of(node, 1) : scalar(1, DType::boolean)};
  for (int index = 2; index < node.input_count(); ++index) {
    inputs.push_back(carrier_of(node, index));
    carried.push_back(outline_of(node.item(index)));
  }
  const std::size_t count = carried.size() - 2;
  Body body = trace_recurrence(node, carried, 2, 1, count);
  append(inputs, body.captured);
  std::vector<Outline> outlines(carried.begin() + 2, carried.end());
  std::vector<Stack> stacks;
  for (const Outline& step : std::span(body.outputs).subspan(1 + count)) {
    outlines.push_back(stacks.emplace_back(Stack{step}).outline(open_dim));
  }

  const auto run = [=](TensorList tensors, const HostContext& context) {
    Progress progress(tensors.subspan(2, count), stacks, context);
    const auto most = tensors[0].item<Index>();
    const Tensor truth = Tensor::full(condition_shape, 1, DType::boolean);
    bool goes_on = tensors[1].item<bool>();
    for (Index step = 0; step < most && goes_on; ++step) {
      goes_on = progress.step({Tensor::from_values({step}, step_shape), truth}, tensors.subspan(2 + count), 1)[0]
                    .item<bool>();
    }
    return progress.finish();
  };
  return hosted({"Loop", run, {std::move(body.graph)}}, inputs, outlines);
}

/// The host function of a Scan. It takes the state, the scanned inputs and what the body captures.
struct Scanner {
  std::size_t states;
  std::vector<Index> axes;
  std::vector<Index> backwards;
  std::vector<Stack> stacks;

  std::vector<Tensor> operator()(TensorList tensors, const HostContext& context) const {
    Progress progress(tensors.first(states), stacks, context);
    std::vector<Tensor> rest(tensors.begin() + static_cast<Index>(states), tensors.end());
    const auto axis = [&](std::size_t i) { return checked_axis(axes[i], tensors[states + i].rank()); };
    const auto length = [&](std::size_t i) { return tensors[states + i].size(axis(i)); };
    for (std::size_t i = 0; i < axes.size(); ++i) {
      require(length(i) == length(0), "Scan: its inputs have {} and {} steps", length(0), length(i));
    }
    for (Index step = 0; step < length(0); ++step) {
      for (std::size_t i = 0; i < axes.size(); ++i)
        rest[i] = tensors[states + i].select(axis(i), backwards[i] != 0 ? -1 - step : step);
      progress.step({}, rest, 0);
    }
    return progress.finish();
  }
};

/// Opset 8 scans each sample of a batch, as far as its length in the first input.
struct BatchScanner {
  Scanner scanner;

  std::vector<Tensor> operator()(TensorList tensors, const HostContext& context) const {
    const std::vector<Index> lengths = tensors[0].to_vector<Index>();
    const Tensor& first = tensors[1 + scanner.states];
    const std::size_t batched = scanner.states + scanner.axes.size();
    require(first.size(0) > 0 && (lengths.empty() || std::ssize(lengths) == first.size(0)),
            "Scan: it has {} lengths for a batch of {}", lengths.size(), first.size(0));
    std::vector<std::vector<Tensor>> samples(scanner.states + scanner.stacks.size());
    for (Index sample = 0; sample < first.size(0); ++sample) {
      const Index length = lengths.empty() ? first.size(1) : lengths[static_cast<std::size_t>(sample)];
      require(length >= 0 && length <= first.size(1), "Scan: a length is {}, but there are {} steps", length,
              first.size(1));
      std::vector<Tensor> inputs(tensors.begin() + 1, tensors.end());
      for (std::size_t i = 0; i < batched; ++i) {
        inputs[i] = inputs[i].select(0, sample);
        if (i >= scanner.states) inputs[i] = inputs[i].slice(0, 0, length);
      }
      const std::vector<Tensor> outputs = scanner(inputs, context);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        samples[i].push_back(i < scanner.states ? outputs[i]
                                                : pad(outputs[i], {.padding_end = first.size(1) - length, .axes = 0}));
      }
    }
    std::vector<Tensor> outputs;
    for (std::vector<Tensor>& output : samples) outputs.push_back(Stack{}(std::move(output)));
    return outputs;
  }
};

Outline without_axis(Outline outline, Index axis) {
  require(!outline.sequence, "it cannot scan a sequence");
  if (!outline.shape) return outline;
  const Dims shape = *outline.shape;
  const int place = checked_axis(axis, shape.size());
  return {outline.dtype, joined(part_of(shape, 0, place), part_of(shape, place + 1, shape.size()))};
}

Results scan(Context& node) {
  const bool batched = node.opset() < 9;
  const int first = batched ? 1 : 0;
  const Index scanned = node.integer("num_scan_inputs");
  require(scanned >= 1 && scanned <= node.input_count() - first, "num_scan_inputs is {}, with {} inputs", scanned,
          node.input_count());
  const auto listed = [&](std::string_view name, std::size_t count) {
    std::vector<Index> values = node.integers(name);
    require(values.empty() || values.size() == count, "attribute '{}' must have {} values", name, count);
    values.resize(count);
    return values;
  };
  Scanner scanner{static_cast<std::size_t>(node.input_count() - first - scanned),
                  listed("scan_input_axes", static_cast<std::size_t>(scanned)),
                  listed(batched ? "directions" : "scan_input_directions", static_cast<std::size_t>(scanned))};

  std::vector<Tensor> inputs;
  if (batched) inputs.push_back(node.has(0) ? carrier_of(node, 0) : Tensor::empty(0, DType::i64));
  std::vector<Outline> steps;
  for (int index = first; index < node.input_count(); ++index) {
    inputs.push_back(carrier_of(node, index));
    Outline outline = batched ? without_axis(outline_of(node.item(index)), 0) : outline_of(node.item(index));
    if (steps.size() >= scanner.states) outline = without_axis(outline, scanner.axes[steps.size() - scanner.states]);
    steps.push_back(outline);
  }
  Body body = trace_recurrence(node, steps, 0, 0, scanner.states);
  append(inputs, body.captured);

  const std::size_t stacks = body.outputs.size() - scanner.states;
  const std::vector<Index> axes = listed("scan_output_axes", stacks);
  const std::vector<Index> backwards = listed("scan_output_directions", stacks);
  std::vector<Outline> outlines(steps.begin(), steps.begin() + static_cast<Index>(scanner.states));
  for (std::size_t i = 0; i < stacks; ++i) {
    scanner.stacks.push_back({body.outputs[scanner.states + i], axes[i], backwards[i] != 0});
    outlines.push_back(scanner.stacks.back().outline(open_dim));
  }
  if (!batched) return hosted({"Scan", scanner, {std::move(body.graph)}}, inputs, outlines);
  for (Outline& outline : outlines) outline = Stack{outline}.outline(open_dim);
  return hosted({"Scan", BatchScanner{scanner}, {std::move(body.graph)}}, inputs, outlines);
}

}  // namespace

std::span<const Rule> control_rules() {
  static constexpr Rule rules[] = {{"If", if_else}, {"Loop", loop}, {"Scan", scan}};
  return rules;
}

}  // namespace ranvier::detail::onnx

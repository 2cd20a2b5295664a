#include "graph/tracer.hpp"

#include <algorithm>
#include <ranvier/ops/quantize.hpp>

#include "base/overlap.hpp"
#include "base/text.hpp"
#include "core/bound_op.hpp"
#include "core/validate.hpp"
#include "graph/folding.hpp"
#include "graph/open_shapes.hpp"

namespace ranvier::detail {
namespace {

/// An importer runs an op on real tensors at once up to this many results, which is far beyond any list of sizes.
constexpr Index most_elements_at_once = 4096;

Value declared_value(const Port& port) {
  require(std::ranges::all_of(port.shape, [](Index size) { return size >= open_dim || is_token(size); }),
          "'{}' has a negative size in {}", plain_text(port.name), port.shape);
  if (port.any_rank || port.dtype == DType::none) return {{port.dtype}, true};
  return {{port.dtype, port.shape}};
}

}  // namespace

Tracer::Tracer(TraceMode mode) : mode_(mode) {
  static std::atomic<std::uint64_t> traces{0};
  serial_ = ++traces;
  ir_->names_bind_sizes = mode == TraceMode::user;
}

Tracer& current_tracer() { return dynamic_cast<Tracer&>(needed_recorder()); }

Tensor Tracer::tensor_for(ValueId value) const {
  // An opaque tensor must not pass for an absent one.
  const TensorSpec& spec = ir_->spec(value);
  auto state = std::make_shared<TensorState>(std::make_shared<Storage>(Engine(), 0), nullptr,
                                             spec.defined() ? spec : TensorSpec{DType::f32}, false);
  state->traced_value = value;
  state->trace = serial_;
  return Access::make<Tensor>(std::move(state));
}

std::vector<Tensor> Tracer::append(Node node, std::span<const Value> outputs) {
  node.for_each_token([&](Index token) { ir_->sizes.number_of(token); });
  std::vector<Tensor> tensors;
  for (Value value : outputs) {
    Dims least = with_open_dims(value.spec.shape);
    std::ranges::replace(least, open_dim, 1);
    if (value.spec.defined()) checked_spec({value.spec.dtype, least});
    const auto id = static_cast<ValueId>(ir_->values.size());
    for (int axis = 0; axis < value.spec.rank(); ++axis) {
      if (value.spec.shape[axis] == open_dim) value.spec.shape[axis] = ir_->sizes.length_of(id, axis);
    }
    value.node = static_cast<int>(ir_->nodes.size());
    ir_->values.push_back(value);
    node.outputs.push_back(id);
    tensors.push_back(tensor_for(id));
  }
  if (!node.as<Constant>()) node.label = label_;
  ir_->nodes.push_back(std::move(node));
  return tensors;
}

ValueId Tracer::value_of(const Tensor& tensor) {
  if (!tensor.defined()) return no_value;
  const TensorState& state = state_of(tensor);
  if (state.traced()) {
    require(owns(tensor), "{} belongs to another trace", state.spec);
    return state.traced_value;
  }
  for (auto [entry, end] = constants_.equal_range(state.data); entry != end; ++entry) {
    const Tensor& known = ir_->producer(entry->second).as<Constant>()->tensor;
    if (known.spec() == state.spec && known.read_only() == state.read_only) return entry->second;
  }
  const Value value{{state.spec.dtype, state.spec.shape}};
  const ValueId id = value_of(append({Constant{tensor.detach()}}, {&value, 1})[0]);
  constants_.emplace(state.data, id);
  return id;
}

std::vector<ValueId> Tracer::values_of(TensorList tensors, bool may_be_opaque) {
  std::vector<ValueId> values;
  for (const Tensor& tensor : tensors) {
    values.push_back(value_of(tensor));
    require(may_be_opaque || !is_opaque(tensor), "the type or the rank of an input is not known until the graph runs");
  }
  return values;
}

bool Tracer::is_opaque(const Tensor& tensor) const {
  return is_traced(tensor) && owns(tensor) && ir_->value(state_of(tensor).traced_value).opaque;
}

bool Tracer::has_met(const Tensor& tensor) const {
  return std::ranges::any_of(constants_, [&](const auto& entry) {
    const Tensor& known = ir_->producer(entry.second).template as<Constant>()->tensor;
    return may_overlap(raw_data(known), known.spec(), raw_data(tensor), tensor.spec());
  });
}

Tensor Tracer::input(const Port& port) {
  require(ir_->nodes.size() == ir_->input_ports.size(), "the inputs of a graph come before its ops");
  require(port.dtype != DType::none || mode_ != TraceMode::user, "input '{}' has no type", plain_text(port.name));
  require(port.size_names.empty() || std::ssize(port.size_names) == port.shape.size(),
          "input '{}' has {} axes, but {} size names", plain_text(port.name), port.shape.size(),
          port.size_names.size());
  require(!has_token(port.shape), "input '{}' has a size of another trace", plain_text(port.name));
  Value value = declared_value(port);
  for (int axis = 0; ir_->names_bind_sizes && axis < std::ssize(port.size_names); ++axis) {
    const std::string& name = port.size_names[static_cast<std::size_t>(axis)];
    if (name.empty() || port.shape[axis] != open_dim) continue;
    const Index own = ir_->sizes.length_of(static_cast<ValueId>(ir_->values.size()), axis);
    value.spec.shape[axis] = named_sizes_.emplace(name, own).first->second;
  }
  ir_->input_ports.push_back(port);
  return append({Input{}}, {&value, 1})[0];
}

Tensor Tracer::variable(const Tensor& tensor) {
  require(tensor.defined() && !is_traced(tensor), "a variable must be a real tensor");
  const ValueId value = value_of(tensor);
  std::get<Constant>(ir_->nodes[static_cast<std::size_t>(ir_->value(value).node)].what).variable = true;
  return tensor_for(value);
}

Tensor Tracer::size_list(std::vector<Index> sizes) {
  const Value value{{DType::i64, sizes.size()}};
  if (std::ranges::none_of(sizes, is_token)) return Tensor::from_values(sizes, value.spec.shape);
  return append({SizeList{std::move(sizes)}}, {&value, 1})[0];
}

std::vector<Tensor> Tracer::defer(Host host, TensorList inputs, std::span<const Port> outputs) {
  std::vector<Value> values;
  for (const Port& port : outputs) values.push_back(declared_value(port));
  return append({std::move(host), values_of(inputs, true)}, values);
}

bool Tracer::runs_at_once(const Op& op, TensorList inputs) const {
  if (mode_ != TraceMode::import || is<Dequantize>(op) || std::ranges::any_of(inputs, is_traced) ||
      !open_options_of(op).empty()) {
    return false;
  }
  SpecList specs;
  for (const Tensor& input : inputs) specs.push_back(input.spec());
  complete_inputs(record_of(op), specs);
  const SpecList outputs = infer_outputs(op, specs);
  const auto is_small = [](const TensorSpec& output) {
    return detail::element_count(checked_spec(output).shape) <= most_elements_at_once;
  };
  double stored = 0;
  for (const TensorSpec& input : specs) stored += static_cast<double>(offset_range(input).size());
  return std::ranges::all_of(outputs, is_small) && is_quick_to_fold(op, specs, outputs, stored);
}

std::vector<Tensor> Tracer::record(const Op& op, TensorList inputs) {
  if (!naming_errors(op, [&] { return runs_at_once(op, inputs); })) return record_call({op}, inputs);
  const RecorderScope at_once(nullptr);
  return call(op, inputs);
}

std::vector<Tensor> Tracer::record_call(Call call, TensorList inputs) {
  const Op op = call.op;
  return naming_errors(op, [&] {
    call.open_options = open_options_of(op);
    Node node{std::move(call), values_of(inputs, false)};
    SpecList specs;
    for (const Tensor& input : inputs.first(node.own_inputs())) specs.push_back(input.spec());
    const auto given = static_cast<std::ptrdiff_t>(specs.size());
    complete_inputs(record_of(op), specs);
    node.inputs.insert(node.inputs.begin() + given, specs.size() - static_cast<std::size_t>(given), no_value);
    for (std::size_t i = 0; i < specs.size(); ++i) {
      require(!node.writes(i) || !inputs[i].read_only(), "{} is written, but the tensor is read-only",
              record_of(op).input_at(i, specs.size()).name);
      if (node.writes(i)) state_of(inputs[i]).storage->count_write();
    }

    SpecList outputs = open_outputs(op, specs, ir_->sizes);
    TensorList operands = inputs.subspan(static_cast<std::size_t>(given));
    for (const Op& step : node.as<Call>()->epilogue) {
      if (!takes_operand(step)) continue;
      const TensorSpec pair[] = {outputs[0], operands.front().spec()};
      outputs[0] = open_outputs(step, pair, ir_->sizes)[0];
      operands = operands.subspan(1);
    }
    std::vector<Value> values;
    for (const TensorSpec& output : outputs) values.push_back({output});
    return append(std::move(node), values);
  });
}

Tensor Tracer::record(const View& view, const Tensor& input) {
  View settled = view;
  const Value value{{input.dtype(), open_shape(settled, input.shape(), ir_->sizes)}};
  std::vector<ValueId> inputs = values_of({input}, false);
  const bool reorders = view.kind == View::Kind::to_layout ||
                        (view.kind == View::Kind::permute && !std::ranges::is_sorted(settled.dims)) ||
                        (view.kind == View::Kind::slice && view.step != 1);
  if (!reorders && value.spec.shape == input.shape()) return input;
  Tensor result = append({settled, std::move(inputs)}, {&value, 1})[0];
  if (is_traced(input)) Access::impl(result)->storage = state_of(input).storage;
  return result;
}

Graph Tracer::finish(TensorList outputs, std::vector<Port> ports) {
  ports.resize(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    require(outputs[i].defined(), "output {} of the graph is absent", i);
    ir_->outputs.push_back(value_of(outputs[i]));
    const Value& value = ir_->value(ir_->outputs.back());
    if (value.opaque) continue;
    Port& port = ports[i];
    port.dtype = value.spec.dtype;
    port.shape = with_open_dims(value.spec.shape);
    port.any_rank = false;
    if (std::ssize(port.size_names) != port.shape.size()) port.size_names.clear();
    for (const auto& [name, token] : named_sizes_) {
      for (int axis = 0; axis < port.shape.size(); ++axis) {
        if (value.spec.shape[axis] != token) continue;
        port.size_names.resize(static_cast<std::size_t>(port.shape.size()));
        port.size_names[static_cast<std::size_t>(axis)] = name;
      }
    }
  }
  ir_->output_ports = std::move(ports);
  return Access::make<Graph>(std::exchange(ir_, std::make_shared<Ir>()));
}

}  // namespace ranvier::detail

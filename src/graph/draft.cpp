#include "graph/draft.hpp"

#include <algorithm>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/movement.hpp>

#include "base/lasting.hpp"
#include "base/overlap.hpp"
#include "base/shape.hpp"
#include "base/text.hpp"
#include "core/bound_op.hpp"
#include "core/storage.hpp"
#include "core/validate.hpp"
#include "graph/open_shapes.hpp"

namespace ranvier::detail {
namespace {

const Op& copy_op() {
  return lasting_value([] { return Op(Copy{}); });
}

bool same_strides(const TensorSpec& a, const TensorSpec& b) {
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

class Drafter {
 public:
  Drafter(Draft& draft, const CompiledGraph& graph)
      : draft_(draft), graph_(graph), ir_(graph.ir), place_of_(ir_.values.size()), sizes_(ir_.sizes.count()) {}

  void draft(const Segment& segment, const ScheduleKey& key) {
    const std::size_t nodes = segment.end - segment.begin;
    draft_.places.reserve(2 * nodes + key.specs.size() + 1);
    draft_.buffers.reserve(draft_.places.capacity());
    draft_.tasks.reserve(nodes);
    draft_.places.emplace_back();
    draft_.buffers.push_back({Buffer::Kind::held});
    for (std::size_t i = 0; i < segment.incoming.size(); ++i) {
      place_of_[static_cast<std::size_t>(segment.incoming[i])] = add_given(key.specs[i], i);
    }
    for (std::size_t i = 0; i < key.lengths.size(); ++i) {
      sizes_[ir_.sizes.number_of(segment.incoming_lengths[i])] = key.lengths[i];
    }
    for (std::size_t n = segment.begin; n < segment.end; ++n) {
      if (graph_.analysis.need(n) == Need::none) continue;
      node_ = &ir_.nodes[n];
      runs_ = graph_.analysis.need(n) == Need::data;
      naming_node(node_, [&] { add_node(graph_.constants[n].get()); });
    }
    node_ = nullptr;
    runs_ = true;
    for (const Index length : segment.outgoing_lengths) draft_.outgoing_lengths.push_back(size_for(length));
    for (const ValueId value : segment.outgoing) add_outgoing(place_for(value));
    for (std::size_t i = 0; segment.last && i < ir_.outputs.size(); ++i) {
      const std::size_t slot = segment.incoming.size() + i;
      add_output(i, key.specs[slot], slot);
    }
  }

 private:
  const TensorSpec& spec(PlaceId place) const { return draft_.places[place].spec; }
  Buffer& buffer(PlaceId place) { return draft_.buffers[draft_.places[place].buffer]; }

  PlaceId add_place(const Place& place) {
    draft_.places.push_back(place);
    return draft_.places.size() - 1;
  }

  PlaceId add_buffer(const TensorSpec& layout, Buffer memory) {
    draft_.buffers.push_back(std::move(memory));
    return add_place({layout, draft_.buffers.size() - 1});
  }

  PlaceId add_given(const TensorSpec& layout, std::size_t slot) {
    return add_buffer(layout, {.kind = Buffer::Kind::given, .slot = slot});
  }

  /// `layout` has no gaps.
  PlaceId add_new(const TensorSpec& layout, Buffer::Kind kind = Buffer::Kind::temporary) {
    const TensorSpec checked = checked_spec(layout);
    return add_buffer(checked, {kind, element_count(checked.shape) * bytes_of(checked.dtype)});
  }

  PlaceId add_window(PlaceId of, const Window& window) {
    buffer(of).viewed = true;
    const Place& base = draft_.places[of];
    const Index offset = element_count(window.spec.shape) == 0 ? 0 : window.offset * bytes_of(window.spec.dtype);
    return add_place({window.spec, base.buffer, base.offset + offset});
  }

  PlaceId place_for(ValueId value) {
    if (value == no_value) return 0;
    PlaceId& place = place_of_[static_cast<std::size_t>(value)];
    if (place == 0) {
      place = add_buffer(ir_.spec(value),
                         {.kind = Buffer::Kind::held, .tensor = ir_.producer(value).as<Constant>()->tensor});
    }
    return place;
  }

  Index size_for(Index size) {
    if (!is_token(size)) return size;
    std::optional<Index>& known = sizes_[ir_.sizes.number_of(size)];
    if (known) return *known;
    const auto [op, a, b, never_negative] = ir_.sizes[size];
    if (op == SizeOp::length) return known.emplace(spec(place_for(static_cast<ValueId>(a))).shape[static_cast<int>(b)]);
    return known.emplace(compute_size(op, size_for(a), size_for(b)));
  }

  void add_task(const Op& op, std::span<const Op> epilogue, std::span<const PlaceId> inputs,
                std::span<const PlaceId> outputs, Constants* constants = nullptr) {
    if (!runs_) return;
    draft_.tasks.push_back({node_, &op, epilogue, constants, draft_.arguments.size(),
                            inputs.size() - operand_count(epilogue), inputs.size(), outputs.size()});
    for (const PlaceId input : inputs) buffer(input).read = true;
    draft_.arguments.insert(draft_.arguments.end(), inputs.begin(), inputs.end());
    draft_.arguments.insert(draft_.arguments.end(), outputs.begin(), outputs.end());
  }

  void add_copy(PlaceId from, PlaceId to) { add_task(copy_op(), {}, {&from, 1}, {&to, 1}); }

  void add_node(Constants* constants) {
    if (const Call* call = node_->as<Call>()) {
      naming_errors(call->op, [&] { add_call(*call, constants); });
    } else if (const View* view = node_->as<View>()) {
      place_of_[static_cast<std::size_t>(node_->outputs[0])] = add_view(*view);
    } else if (const SizeList* list = node_->as<SizeList>()) {
      std::vector<Index> sizes = list->sizes;
      for (Index& size : sizes) size = size_for(size);
      const Tensor tensor = Tensor::from_values(sizes, sizes.size(), graph_.engine);
      place_of_[static_cast<std::size_t>(node_->outputs[0])] =
          add_buffer(tensor.spec(), {.kind = Buffer::Kind::held, .tensor = tensor});
    }
  }

  PlaceId add_view(View view) {
    View::for_each_size(view, [&](Index& size) { size = size_for(size); });
    const PlaceId input = place_for(node_->inputs[0]);
    if (const std::optional<Window> window = window_of(view, spec(input))) return add_window(input, *window);
    // The passes choose layouts, so a view that the trace could take may need a copy. Only a write could tell.
    require(view.kind != View::Kind::view || !graph_.analysis.shows_copy(node_->outputs[0]),
            "view: no strides show {} as {}, and a copy would miss what is written to it", spec(input), view.dims);
    const PlaceId copy = add_new(spec_in(view.layout, spec(input).dtype, spec(input).shape));
    add_copy(input, copy);
    const std::optional<Window> window = window_of(view, spec(copy));
    return window && view.kind != View::Kind::to_layout ? add_window(copy, *window) : copy;
  }

  /// A dense layer reads its weight again for each run of evenly spaced rows, and packs it again unless it is constant.
  /// If those runs are short, a copy costs less.
  PlaceId with_joined_rows(PlaceId input, PlaceId weight, bool constant) {
    constexpr Index repays_reading = 64;
    constexpr Index repays_packing = 256;
    const TensorSpec rows = spec(input);
    if (rows.rank() < 3 || spec(weight).rank() != 2) return input;
    const Index side = std::min(spec(weight).shape[0], spec(weight).shape[1]);
    const Index run = rows.shape[rows.rank() - 2];
    if (side < repays_reading || run >= (constant ? repays_reading : std::min(side, repays_packing)) ||
        view_strides(rows, {element_count(without_axis(rows.shape, rows.rank() - 1)), rows.shape.back()})) {
      return input;
    }
    const PlaceId copy = add_new(spec_in(Layout::contiguous, rows.dtype, rows.shape));
    add_copy(input, copy);
    return copy;
  }

  void add_call(const Call& call, Constants* constants) {
    const Op& op =
        call.open_options.empty()
            ? call.op
            : draft_.ops.emplace_back(with_open_options(call.op, [&](Index size) { return size_for(size); }));
    SmallVector<PlaceId, 12> inputs;
    for (const ValueId input : node_->inputs) inputs.push_back(place_for(input));
    if (is<Matmul>(op) || is<Linear>(op))
      inputs[0] = with_joined_rows(inputs[0], inputs[1], constants && constants->has(1));
    std::size_t used = node_->own_inputs();
    SpecList results = infer_outputs(op, draft_.specs_of({inputs.data(), used}));
    require(results.size() == node_->outputs.size(), "it has {} outputs at these sizes, but was traced with {}",
            results.size(), node_->outputs.size());
    if (call.layout) results[0] = spec_in(*call.layout, results[0].dtype, results[0].shape);
    if (!graph_.analysis.is_pure(*node_)) check_writes(record_of(op), {inputs.data(), used});
    SmallVector<PlaceId, 4> outputs;
    for (const TensorSpec& result : results) outputs.push_back(add_new(result));

    // With open sizes, a step may turn out to broadcast the result. It then runs on its own, with those that follow.
    std::span<const Op> rest = call.epilogue;
    const auto take_fitting_steps = [&] {
      std::size_t count = 0;
      for (; count < rest.size(); ++count) {
        if (!takes_operand(rest[count])) continue;
        if (!broadcasts_to(spec(inputs[used]).shape, spec(outputs[0]).shape)) break;
        ++used;
      }
      return std::exchange(rest, rest.subspan(count)).first(count);
    };
    const std::span<const Op> fused = take_fitting_steps();
    if (!is<Concat>(op) || !runs_ || !concat_in_place(op, inputs, outputs[0])) {
      add_task(op, fused, {inputs.data(), used}, outputs, constants);
    }
    while (!rest.empty()) {
      const Op& step = std::exchange(rest, rest.subspan(1)).front();
      const std::size_t first = used++ - 1;
      inputs[first] = outputs[0];
      outputs[0] =
          add_new(naming_errors(step, [&] { return infer_outputs(step, draft_.specs_of({&inputs[first], 2}))[0]; }));
      const std::span<const Op> epilogue = take_fitting_steps();
      add_task(step, epilogue, {&inputs[first], used - first}, {outputs.data(), 1});
    }
    for (std::size_t i = 0; i < outputs.size(); ++i)
      place_of_[static_cast<std::size_t>(node_->outputs[i])] = outputs[i];
  }

  /// What a call on tensors checks by their addresses.
  void check_writes(const OpRecord& record, std::span<const PlaceId> inputs) {
    const auto address = [&](PlaceId place) {
      return reinterpret_cast<const void*>(  // NOLINT(performance-no-int-to-ptr): it is only compared.
          reinterpret_cast<std::intptr_t>(raw_data(buffer(place).tensor)) + draft_.places[place].offset);
    };
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!node_->writes(i)) continue;
      const std::string_view name = record.input_at(i, inputs.size()).name;
      const TensorSpec& written = spec(inputs[i]);
      require(!may_overlap_itself(written), "{} is written, but {} overlaps itself", name, written);
      for (std::size_t j = 0; j < inputs.size(); ++j) {
        const bool comparable = &buffer(inputs[i]) == &buffer(inputs[j]) ||
                                (buffer(inputs[i]).tensor.defined() && buffer(inputs[j]).tensor.defined());
        if (j == i || !comparable || !node_->reads(j)) continue;
        require(!may_overlap(address(inputs[i]), written, address(inputs[j]), spec(inputs[j])),
                "{} overlaps {}, and this cannot be done in place", name, record.input_at(j, inputs.size()).name);
      }
    }
  }

  /// Has whatever makes `source` write it to `target` instead, if that can be done.
  bool redirect(PlaceId source, PlaceId target) {
    Buffer& memory = buffer(source);
    Place& from = draft_.places[source];
    const Place& to = draft_.places[target];
    if (!graph_.options.avoid_copies || memory.kind != Buffer::Kind::temporary || memory.bytes == 0) return false;
    const bool whole = from.offset == 0 && element_count(from.spec.shape) * bytes_of(from.spec.dtype) == memory.bytes;
    if (!whole || !same_strides(from.spec, to.spec)) {
      // Those that read it already chose their own layouts by its order.
      if (memory.viewed || (memory.read && memory_order(from.spec) != memory_order(to.spec))) return false;
      from.spec = to.spec;
    }
    memory.kind = Buffer::Kind::part;
    memory.parent = to.buffer;
    memory.offset = to.offset;
    return true;
  }

  bool concat_in_place(const Op& op, std::span<const PlaceId> inputs, PlaceId output) {
    const auto pinned = [&](ValueId value) { return graph_.analysis.pins_layout(value); };
    if (!graph_.analysis.is_pure(*node_) || std::ranges::any_of(node_->inputs, pinned) || buffer(output).bytes == 0)
      return false;
    const int axis = checked_axis(options_of<Concat>(op).axis, spec(output).rank());
    std::vector<std::pair<PlaceId, PlaceId>> copies;
    Index start = 0;
    for (const PlaceId input : inputs) {
      if (element_count(spec(input).shape) == 0) continue;
      Window window{spec(output), start * spec(output).strides[axis]};
      start += window.spec.shape[axis] = spec(input).shape[axis];
      const PlaceId part = add_window(output, window);
      if (!redirect(input, part)) copies.emplace_back(input, part);
    }
    if (copies.size() == inputs.size()) return buffer(output).viewed = false;
    for (const auto& [from, to] : copies) add_copy(from, to);
    return true;
  }

  void add_outgoing(PlaceId place) {
    Buffer& memory = draft_.buffers[draft_.root_of(place)];
    if (memory.kind == Buffer::Kind::temporary) memory.kind = Buffer::Kind::fresh;
    draft_.results.push_back(place);
  }

  void add_output(std::size_t number, const TensorSpec& given, std::size_t slot) {
    const PlaceId source = place_for(ir_.outputs[number]);
    const TensorSpec made{spec(source).dtype, spec(source).shape};
    require(!given.defined() || (given.dtype == made.dtype && given.shape == made.shape),
            "the tensor given for output '{}' is {}, but must be {}", plain_text(ir_.output_ports[number].name), given,
            made);
    const PlaceId target = given.defined() ? add_given(given, slot)
                                           : add_new(graph_.options.contiguous_outputs ? made : spec_like(spec(source)),
                                                     Buffer::Kind::fresh);
    if (!redirect(source, target)) add_copy(source, target);
    draft_.results.push_back(target);
  }

  Draft& draft_;
  const CompiledGraph& graph_;
  const Ir& ir_;
  std::vector<PlaceId> place_of_;
  std::vector<std::optional<Index>> sizes_;
  const Node* node_ = nullptr;
  bool runs_ = true;  // Whether the node's data is needed.
};

}  // namespace

Draft::Draft(const CompiledGraph& graph, const Segment& segment, const ScheduleKey& key) {
  Drafter(*this, graph).draft(segment, key);
}

SpecList Draft::specs_of(std::span<const PlaceId> list) const {
  SpecList specs;
  for (const PlaceId place : list) specs.push_back(places[place].spec);
  return specs;
}

Place Draft::rooted(PlaceId place) const {
  Place root = places[place];
  for (; buffers[root.buffer].kind == Buffer::Kind::part; root.buffer = buffers[root.buffer].parent) {
    root.offset += buffers[root.buffer].offset;
  }
  return root;
}

BufferId Draft::root_of(PlaceId place) const {
  BufferId root = places[place].buffer;
  while (buffers[root].kind == Buffer::Kind::part) root = buffers[root].parent;
  return root;
}

bool Draft::touches(const Task& task, std::size_t argument) const {
  return arguments[task.first + argument] != 0 &&
         (argument >= task.own_inputs || !record_of(*task.op).input_at(argument, task.own_inputs).shape_only);
}

TaskProblem::TaskProblem(const Draft& draft, const Task& task)
    : task_(task), inputs_(draft.specs_of(draft.inputs_of(task))), outputs_(draft.specs_of(draft.outputs_of(task))) {
  auto next_operand = static_cast<int>(task.own_inputs);
  for (const Op& step : task.epilogue) steps_.push_back({&step, takes_operand(step) ? next_operand++ : -1});
}

void naming_node(const Node* node, FunctionRef<void()> body) {
  try {
    body();
  } catch (const Error& error) {
    if (!node || node->label.empty() || error.code() == ErrorCode::cancelled) throw;
    fail(error.code(), "node '{}': {}", plain_text(node->label), error.what());
  }
}

}  // namespace ranvier::detail

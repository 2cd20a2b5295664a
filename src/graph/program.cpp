#include "graph/program.hpp"

#include <algorithm>
#include <chrono>
#include <ranvier/autograd.hpp>

#include "base/overlap.hpp"
#include "base/text.hpp"
#include "core/accelerator.hpp"
#include "core/nowhere.hpp"
#include "core/placement.hpp"
#include "core/recorder.hpp"
#include "core/tape.hpp"
#include "core/validate.hpp"

namespace ranvier {
namespace detail {
namespace {

bool fits(const Tensor& tensor, const Value& value) {
  return tensor.defined() && (!value.spec.defined() || tensor.dtype() == value.spec.dtype) &&
         (value.opaque || may_equal(tensor.shape(), with_open_dims(value.spec.shape)));
}

/// A tensor that a run reads or writes.
struct Use {
  Range addresses;
  const Tensor* tensor;
  /// Null for a variable.
  const Port* port;
  bool written;

  [[noreturn]] void refuse(std::string_view reason) const {
    fail(ErrorCode::invalid_argument, "the tensor given for '{}' {}", plain_text(port->name), reason);
  }
};

/// A training step has a thousand tensors, so they are sorted, and only neighbours are compared.
void refuse_overlaps(std::vector<Use>& uses) {
  std::ranges::sort(uses, {}, [](const Use& use) { return use.addresses.begin; });
  for (auto a = uses.begin(); a != uses.end(); ++a) {
    for (auto b = a + 1; b != uses.end() && b->addresses.begin < a->addresses.end; ++b) {
      if (!(a->written || b->written) || !(a->port || b->port)) continue;
      if (!may_overlap(raw_data(*a->tensor), a->tensor->spec(), raw_data(*b->tensor), b->tensor->spec())) continue;
      if (!a->port || !b->port) (a->port ? a : b)->refuse("overlaps a variable, and one of them is written");
      (a->written ? a : b)->refuse("is written, but overlaps another input or output");
    }
  }
}

void make_readable(const Tensor& tensor) {
  state_of(tensor).storage->wait_for_writer();
  state_of(tensor).storage->require_written();
}

}  // namespace

/// One call: the tensors and the lengths that pass between segments, and an arena on loan.
class ProgramState::Run {
 public:
  Run(ProgramState& program, const RunOptions& options)
      : program_(program),
        ir_(program.graph_.ir),
        options_(options),
        tensors_(ir_.values.size()),
        lengths_(ir_.sizes.count()) {
    const std::lock_guard lock(program.mutex_);
    program.idle_arenas_.reserve(program.idle_arenas_.size() + program.runs_ + 1);
    ++program.runs_;
    if (program.idle_arenas_.empty()) return;
    arena_ = std::move(program.idle_arenas_.back());
    program.idle_arenas_.pop_back();
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() {
    const std::lock_guard lock(program_.mutex_);
    --program_.runs_;
    // There is room, which the constructor reserved.
    if (arena_.data()) program_.idle_arenas_.push_back(std::move(arena_));
  }

  std::vector<Tensor> run(TensorList inputs, TensorList outputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) bind_input(i, inputs[i]);
    for (std::size_t number = 0;; ++number) {
      const Segment& segment = program_.segments_[number];
      if (segment.last) return run_segment(number, outputs);
      if (segment.begin < segment.end) {
        std::vector<Tensor> results = run_segment(number, {});
        for (std::size_t i = 0; i < results.size(); ++i) tensor_of(segment.outgoing[i]) = std::move(results[i]);
      }
      check_cancelled(options_);
      naming_node(&ir_.nodes[segment.end], [&] { run_host(segment.end); });
      for (const ValueId value : segment.expiring) tensor_of(value) = {};
    }
  }

 private:
  Tensor& tensor_of(ValueId value) { return tensors_[static_cast<std::size_t>(value)]; }

  void bind(ValueId value, const Tensor& tensor) {
    tensor_of(value) = tensor;
    const Dims& shape = ir_.spec(value).shape;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (!is_token(shape[axis])) continue;
      const SizeExpression& size = ir_.sizes[shape[axis]];
      if (size.op == SizeOp::length && size.a == value && size.b == axis) {
        lengths_[ir_.sizes.number_of(shape[axis])] = tensor.shape()[axis];
      }
    }
  }

  void bind_input(std::size_t number, const Tensor& tensor) {
    const auto value = static_cast<ValueId>(number);
    const Port& port = ir_.input_ports[number];
    if (!fits(tensor, ir_.value(value))) {
      fail(tensor.defined() && tensor.dtype() != port.dtype ? ErrorCode::invalid_type : ErrorCode::invalid_argument,
           "input '{}' is {}, but the graph takes {}", plain_text(port.name),
           TensorSpec{tensor.dtype(), tensor.shape()}, port);
    }
    make_readable(tensor);
    bind(value, tensor);
    const Dims& shape = ir_.spec(value).shape;
    for (int axis = 0; axis < shape.size(); ++axis) {
      const Index expected = is_token(shape[axis]) ? lengths_[ir_.sizes.number_of(shape[axis])] : shape[axis];
      if (tensor.shape()[axis] == expected) continue;
      fail(ErrorCode::invalid_argument, "input '{}' has {} along axis {}, but '{}' is {} elsewhere",
           plain_text(port.name), tensor.shape()[axis], axis,
           plain_text(port.size_names[static_cast<std::size_t>(axis)]), expected);
    }
  }

  void grow_arena(Index bytes) {
    const auto count = [&](Index change) {
      const std::lock_guard lock(program_.mutex_);
      program_.arena_bytes_ += static_cast<std::size_t>(change);
    };
    count(-arena_.capacity());
    arena_.discard();
    arena_ = device_of(program_.graph_.engine).memory().allocate(bytes);
    count(arena_.capacity());
  }

  std::vector<Tensor> run_segment(std::size_t number, TensorList outputs) {
    const Segment& segment = program_.segments_[number];
    std::vector<Tensor> given;
    ScheduleKey key;
    for (const ValueId value : segment.incoming) given.push_back(tensor_of(value));
    given.insert(given.end(), outputs.begin(), outputs.end());
    if (segment.last) given.resize(segment.incoming.size() + ir_.outputs.size());
    for (const Tensor& tensor : given) key.specs.push_back(tensor.spec());
    for (const Index length : segment.incoming_lengths) key.lengths.push_back(lengths_[ir_.sizes.number_of(length)]);

    const std::shared_ptr<const Schedule> schedule = program_.schedule_for(number, std::move(key));
    for (std::size_t i = 0; i < segment.outgoing_lengths.size(); ++i) {
      lengths_[ir_.sizes.number_of(segment.outgoing_lengths[i])] = schedule->outgoing_lengths()[i];
    }
    if (schedule->arena_bytes() > arena_.capacity()) grow_arena(schedule->arena_bytes());
    return schedule->run(given, is_gpu(program_.graph_.engine) ? arena_.data() : or_nowhere(arena_.data()), options_);
  }

  void run_host(std::size_t n) {
    const Node& node = ir_.nodes[n];
    const Host& host = *node.as<Host>();
    std::vector<Tensor> inputs;
    for (const ValueId value : node.inputs) {
      const Constant* constant = value == no_value ? nullptr : ir_.producer(value).as<Constant>();
      inputs.push_back(constant ? constant->tensor : value == no_value ? Tensor() : tensor_of(value));
    }
    // The steps of its bodies report their own time.
    double inner_seconds = 0;
    RunOptions inner;
    if (options_.profile) {
      inner = {options_.cancelled, [&](const StepProfile& step) {
                 inner_seconds += step.seconds;
                 options_.profile(step);
               }};
    }
    const auto start = std::chrono::steady_clock::now();
    const std::vector<Tensor> results =
        host.function(inputs, {program_.bodies_of(n), options_.profile ? inner : options_});
    if (options_.profile && is_gpu(program_.graph_.engine)) current_queue(program_.graph_.engine).finish();
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

    require(results.size() >= node.outputs.size(), "{} gave {} results, but should give {}", host.name, results.size(),
            node.outputs.size());
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const Value& value = ir_.value(node.outputs[i]);
      require(fits(results[i], value), "result {} of {} is {}, but should be {}", i, host.name, results[i].spec(),
              value.spec);
      check_engine(program_.graph_.engine, results[i], "a result");
      bind(node.outputs[i], results[i]);
    }
    if (!options_.profile) return;
    StepProfile step{.label = node.label, .op = host.name, .kernel = "host", .seconds = seconds - inner_seconds};
    for (const Tensor& tensor : inputs) step.inputs.push_back(tensor.spec());
    for (const Tensor& tensor : results) step.outputs.push_back(tensor.spec());
    options_.profile(step);
  }

  ProgramState& program_;
  const Ir& ir_;
  const RunOptions& options_;
  std::vector<Tensor> tensors_;
  std::vector<Index> lengths_;
  Block arena_;
};

ProgramState::ProgramState(Ir ir, const Engine& engine, const ScheduleOptions& options,
                           std::map<std::size_t, std::vector<Program>> bodies)
    : graph_(std::move(ir), engine, options),
      segments_(cut_into_segments(graph_.analysis)),
      bodies_(std::move(bodies)),
      recent_(segments_.size()) {
  for (const Node& node : graph_.ir.nodes) {
    if (const Constant* constant = node.as<Constant>(); constant && constant->variable) {
      variables_.emplace_back(constant->tensor, graph_.analysis.changes(node.outputs[0]));
    }
  }
}

std::span<const Program> ProgramState::bodies_of(std::size_t node) const {
  const auto found = bodies_.find(node);
  return found == bodies_.end() ? std::span<const Program>() : found->second;
}

std::shared_ptr<const Schedule> ProgramState::schedule_for(std::size_t segment, ScheduleKey key) {
  RecentSchedules& recent = recent_[segment];
  std::unique_lock lock(mutex_);
  auto* found = std::ranges::find_if(recent, [&](const auto& schedule) { return schedule && schedule->key() == key; });
  std::shared_ptr<const Schedule> other;
  if (found == recent.end()) {
    lock.unlock();
    other = std::make_shared<Schedule>(graph_, segments_[segment], std::move(key));
    lock.lock();
    (--found)->swap(other);
  }
  std::rotate(recent.begin(), found, found + 1);
  std::shared_ptr<const Schedule> schedule = recent[0];
  lock.unlock();  // Before the schedule that was pushed out is destroyed.
  return schedule;
}

void ProgramState::check_arguments(TensorList inputs, TensorList outputs) const {
  const Ir& ir = graph_.ir;
  require(!current_recorder() && std::ranges::none_of(inputs, is_traced) && std::ranges::none_of(outputs, is_traced),
          "a program cannot be traced; trace the function that it was made from");
  require(inputs.size() == ir.input_ports.size(), "{} inputs were given, but the graph takes {}", inputs.size(),
          ir.input_ports.size());
  require(outputs.size() <= ir.outputs.size(), "{} outputs were given, but the graph has {}", outputs.size(),
          ir.outputs.size());
  require(outputs.empty() || outputs.data() != inputs.data(), "the inputs were also given as the outputs");
  std::vector<Use> uses;
  uses.reserve(inputs.size() + outputs.size() + variables_.size());
  const auto add = [&](const Tensor& tensor, const Port* port, bool written) {
    if (tensor.defined()) uses.push_back({addresses_of(raw_data(tensor), tensor.spec()), &tensor, port, written});
  };
  for (std::size_t i = 0; i < inputs.size(); ++i)
    add(inputs[i], &ir.input_ports[i], graph_.analysis.changes(static_cast<ValueId>(i)));
  for (std::size_t i = 0; i < outputs.size(); ++i) add(outputs[i], &ir.output_ports[i], true);
  for (const Use& use : uses) {
    if (!is_usable_on(graph_.engine, *use.tensor))
      check_engine(graph_.engine, *use.tensor, formatted("the tensor given for '{}'", plain_text(use.port->name)));
    if (!use.written && is_on_tape(*use.tensor))
      use.refuse("requires a gradient, but none flows through a program; detach it, or use a NoGradScope");
    if (!use.written) continue;
    if (use.tensor->read_only()) use.refuse("is written, but is read-only");
    if (may_overlap_itself(use.tensor->spec())) use.refuse("is written, but overlaps itself");
    if (use.tensor->requires_grad()) use.refuse("is written, but requires a gradient");
  }
  for (const auto& [variable, written] : variables_) add(variable, nullptr, written);
  if (std::ranges::any_of(uses, &Use::written)) refuse_overlaps(uses);
  for (const Use& use : uses) {
    if (!use.written || !use.port) continue;
    state_of(*use.tensor).storage->wait_for_writer();
    state_of(*use.tensor).storage->count_write();
  }
}

std::vector<Tensor> ProgramState::run(TensorList inputs, TensorList outputs, const RunOptions& options) {
  check_arguments(inputs, outputs);
  const Stream* const current = scoped_stream();
  const bool queued = is_gpu(graph_.engine);
  if (current && !queued) current->wait();
  for (const auto& [variable, written] : variables_) {
    make_readable(variable);
    if (written) state_of(variable).storage->count_write();
  }
  const NoGradScope unremembered;
  const StreamScope scope(queued && current && current->engine() == graph_.engine ? *current
                                                                                  : Stream::default_for(graph_.engine));
  std::vector<Tensor> results = Run(*this, options).run(inputs, outputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) continue;
    state_of(outputs[i]).storage->set_unwritten(false);
    results[i] = outputs[i];
  }
  return results;
}

ProgramMemory ProgramState::memory_usage() const {
  ProgramMemory memory{.constants = graph_.constant_bytes()};
  for (const auto& [node, bodies] : bodies_) {
    for (const Program& body : bodies) {
      const ProgramMemory inner = body.memory_usage();
      memory.constants += inner.constants;
      memory.arenas += inner.arenas;
    }
  }
  const std::lock_guard lock(mutex_);
  memory.arenas += arena_bytes_;
  return memory;
}

void ProgramState::release_memory() {
  for (const auto& [node, bodies] : bodies_) std::ranges::for_each(bodies, &Program::release_memory);
  std::unique_lock lock(mutex_);
  while (!idle_arenas_.empty()) {
    Block arena = std::move(idle_arenas_.back());
    idle_arenas_.pop_back();
    arena_bytes_ -= static_cast<std::size_t>(arena.capacity());
    lock.unlock();
    arena.discard();
    lock.lock();
  }
}

}  // namespace detail

std::vector<Tensor> Program::operator()(TensorList inputs, TensorList outputs, const RunOptions& options) const {
  return impl_->run(inputs, outputs, options);
}

const std::vector<Port>& Program::inputs() const noexcept { return impl_->graph().ir.input_ports; }
const std::vector<Port>& Program::outputs() const noexcept { return impl_->graph().ir.output_ports; }
const Engine& Program::engine() const noexcept { return impl_->graph().engine; }
ProgramMemory Program::memory_usage() const { return impl_->memory_usage(); }
void Program::release_memory() const { impl_->release_memory(); }

}  // namespace ranvier

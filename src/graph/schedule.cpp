#include "graph/schedule.hpp"

#include <algorithm>
#include <chrono>

#include "base/recycler.hpp"
#include "core/accelerator.hpp"
#include "core/bound_op.hpp"
#include "core/placement.hpp"

namespace ranvier::detail {
namespace {

constexpr std::size_t arena_base = 1;
constexpr std::size_t first_given_base = 2;

}  // namespace

void check_cancelled(const RunOptions& options) {
  if (options.cancelled && options.cancelled()) fail(ErrorCode::cancelled, "the run was cancelled");
}

std::string describe_call(const Op& op, std::span<const Op> epilogue) {
  std::string text = to_string(op);
  for (const Op& step : epilogue) text += ", " + to_string(step);
  return text;
}

Schedule::Schedule(const CompiledGraph& graph, const Segment& segment, ScheduleKey key)
    : graph_(graph), key_(std::move(key)), draft_(graph, segment, key_) {
  Index scratch_bytes = 0;
  if (graph.options.fuse_depthwise) fuse_depthwise(draft_, device_of(graph.engine));
  for (Task& task : draft_.tasks) {
    if (task.joins_next) continue;
    if (!task.plan) naming_node(task.node, [&] { naming_errors(*task.op, [&] { plan(task); }); });
    scratch_bytes = std::max(scratch_bytes, task.plan->scratch_bytes());
  }
  arena_bytes_ = place_in_arena(draft_, scratch_bytes, graph.options.reuse_memory);
  for (BufferId id = 0; id < draft_.buffers.size(); ++id) {
    if (draft_.buffers[id].kind != Buffer::Kind::fresh) continue;
    draft_.buffers[id].slot = key_.specs.size() + fresh_.size();
    fresh_.push_back(id);
  }
  addresses_.reserve(draft_.arguments.size());
  for (const PlaceId place : draft_.arguments) addresses_.push_back(address_of(place));
}

void Schedule::plan(Task& task) { task.plan = device_of(graph_.engine).plan(TaskProblem(draft_, task).get()); }

Schedule::Address Schedule::address_of(PlaceId place) const {
  const Place root = draft_.rooted(place);
  const Buffer& buffer = draft_.buffers[root.buffer];
  if (buffer.kind == Buffer::Kind::temporary) return {arena_base, buffer.offset + root.offset};
  if (buffer.kind == Buffer::Kind::held)
    return {0, reinterpret_cast<std::intptr_t>(raw_data(buffer.tensor)) + root.offset};
  return {first_given_base + buffer.slot, root.offset};
}

std::vector<Tensor> Schedule::run(TensorList given, std::byte* arena, const RunOptions& options) const {
  std::vector<Tensor> fresh;
  SmallVector<std::intptr_t, 16> bases;
  bases.push_back(0);
  bases.push_back(reinterpret_cast<std::intptr_t>(arena));
  for (const Tensor& tensor : given) bases.push_back(reinterpret_cast<std::intptr_t>(raw_data(tensor)));
  for (const BufferId id : fresh_) {
    fresh.push_back(Tensor::from_spec({DType::u8, draft_.buffers[id].bytes}, graph_.engine));
    bases.push_back(reinterpret_cast<std::intptr_t>(raw_data(fresh.back())));
  }
  const auto pointer = [&](const Address& address) {
    return reinterpret_cast<std::byte*>(bases[address.base] + address.offset);  // NOLINT(performance-no-int-to-ptr)
  };

  using Clock = std::chrono::steady_clock;
  const bool timed = options.profile || device_of(graph_.engine).verbose();
  Queue* const queue = is_gpu(graph_.engine) ? &current_queue(graph_.engine) : nullptr;
  const auto now = [queue] {
    if (queue) queue->finish();
    return Clock::now();
  };
  SmallVector<void*, 16> pointers;
  const Task* first = draft_.tasks.data();
  for (const Task& task : draft_.tasks) {
    for (std::size_t i = 0; i < task.inputs + (task.joins_next ? 0 : task.outputs); ++i) {
      const bool constant = task.constants && i < task.own_inputs && task.constants->has(i);
      pointers.push_back(constant ? task.constants->data(i) : pointer(addresses_[task.first + i]));
    }
    if (task.joins_next) continue;
    check_cancelled(options);
    const std::size_t inputs = pointers.size() - task.outputs;
    const Arguments arguments{{pointers.data(), inputs}, {pointers.data() + inputs, task.outputs}, arena, queue};
    const Clock::time_point start = timed ? now() : Clock::time_point();
    naming_node(task.node, [&] { naming_errors(*task.op, [&] { task.plan->run(arguments); }); });
    if (timed) report({first, &task + 1}, std::chrono::duration<double>(now() - start).count(), options);
    pointers.clear();
    first = &task + 1;
  }
  for (std::size_t i = 0; queue && i < fresh.size(); ++i) queue->note_new(fresh[i]);

  std::vector<Tensor> results;
  results.reserve(draft_.results.size());
  for (const PlaceId place : draft_.results) {
    const Place root = draft_.rooted(place);
    const Buffer& buffer = draft_.buffers[root.buffer];
    const Tensor& owner = buffer.kind == Buffer::Kind::held    ? buffer.tensor
                          : buffer.kind == Buffer::Kind::given ? given[buffer.slot]
                                                               : fresh[buffer.slot - given.size()];
    // A constant that is needed only for its shape has no tensor.
    auto storage = owner.defined() ? state_of(owner).storage : make_recycled<Storage>(graph_.engine, 0);
    results.push_back(Access::make<Tensor>(
        make_recycled<TensorState>(std::move(storage), pointer(address_of(place)), root.spec, owner.read_only())));
  }
  return results;
}

void Schedule::report(std::span<const Task> tasks, double seconds, const RunOptions& options) const {
  StepProfile step{
      .label = tasks[0].node ? tasks[0].node->label : "", .kernel = tasks.back().plan->kernel(), .seconds = seconds};
  const auto bytes_in = [](const TensorSpec& spec) {
    return static_cast<double>(element_count(spec.shape) * bytes_of(spec.dtype));
  };
  for (const Task& task : tasks) {
    const SpecList inputs = draft_.specs_of(draft_.inputs_of(task));
    const SpecList outputs = draft_.specs_of(draft_.outputs_of(task));
    const Cost cost = record_of(*task.op).cost(*task.op, Specs(inputs).first(task.own_inputs), outputs);
    step.flops += cost.flops;
    // What is passed on is neither written nor read.
    step.bytes += cost.bytes - (task.joins_next ? 2 * bytes_in(outputs[0]) : 0);
    for (const TensorSpec& operand : Specs(inputs).subspan(task.own_inputs)) step.bytes += bytes_in(operand);
    step.op += describe_call(*task.op, task.epilogue) + (task.joins_next ? "; " : "");
    step.inputs.insert(step.inputs.end(), inputs.begin() + (&task == tasks.data() ? 0 : 1), inputs.end());
    step.outputs.assign(outputs.begin(), outputs.end());
  }
  if (const Device& device = device_of(graph_.engine); device.verbose()) {
    device.log(LogLevel::verbose, formatted("{} | {} -> {} | {} {} | {:.4f} ms", step.op, describe(step.inputs),
                                            describe(step.outputs), device.isa(), step.kernel, seconds * 1e3));
  }
  if (options.profile) options.profile(step);
}

}  // namespace ranvier::detail

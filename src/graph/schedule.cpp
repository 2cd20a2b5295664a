#include "graph/schedule.hpp"

#include <algorithm>
#include <chrono>

#include "base/recycler.hpp"
#include "core/bound_op.hpp"
#include "core/storage.hpp"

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
  for (Task& task : draft_.tasks) {
    naming_node(task.node, [&] { naming_errors(*task.op, [&] { plan(task); }); });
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

void Schedule::plan(Task& task) {
  SmallVector<EpilogueStep, 8> steps;
  auto next_operand = static_cast<int>(task.own_inputs);
  for (const Op& step : task.epilogue) steps.push_back({&step, takes_operand(step) ? next_operand++ : -1});
  task.plan = device_of(graph_.engine)
                  .plan({*task.op, draft_.specs_of(draft_.inputs_of(task)), draft_.specs_of(draft_.outputs_of(task)),
                         steps, false, task.constants});
}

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
  SmallVector<void*, 16> pointers;
  for (const Task& task : draft_.tasks) {
    check_cancelled(options);
    pointers.clear();
    for (std::size_t i = 0; i < task.inputs + task.outputs; ++i) {
      const bool constant = task.constants && i < task.own_inputs && task.constants->has(i);
      pointers.push_back(constant ? task.constants->data(i) : pointer(addresses_[task.first + i]));
    }
    const Arguments arguments{{pointers.data(), task.inputs}, {pointers.data() + task.inputs, task.outputs}, arena};
    const Clock::time_point start = timed ? Clock::now() : Clock::time_point();
    naming_node(task.node, [&] { naming_errors(*task.op, [&] { task.plan->run(arguments); }); });
    if (timed) report(task, std::chrono::duration<double>(Clock::now() - start).count(), options);
  }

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

void Schedule::report(const Task& task, double seconds, const RunOptions& options) const {
  const SpecList inputs = draft_.specs_of(draft_.inputs_of(task));
  const SpecList outputs = draft_.specs_of(draft_.outputs_of(task));
  Cost cost = record_of(*task.op).cost(*task.op, Specs(inputs).first(task.own_inputs), outputs);
  for (const TensorSpec& operand : Specs(inputs).subspan(task.own_inputs)) {
    cost.bytes += static_cast<double>(element_count(operand.shape) * bytes_of(operand.dtype));
  }
  const StepProfile step{task.node ? task.node->label : "",
                         describe_call(*task.op, task.epilogue),
                         task.plan->kernel(),
                         {inputs.begin(), inputs.end()},
                         {outputs.begin(), outputs.end()},
                         cost.flops,
                         cost.bytes,
                         seconds};
  if (const Device& device = device_of(graph_.engine); device.verbose()) {
    device.log(LogLevel::verbose, format("{} | {} -> {} | {} {} | {:.4f} ms", step.op, describe(inputs),
                                         describe(outputs), device.isa(), step.kernel, seconds * 1e3));
  }
  if (options.profile) options.profile(step);
}

}  // namespace ranvier::detail

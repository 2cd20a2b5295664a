#include "core/launch.hpp"

#include <chrono>
#include <cstring>

#include "core/accelerator.hpp"
#include "core/nowhere.hpp"
#include "core/queue.hpp"
#include "core/storage.hpp"

namespace ranvier::detail {
namespace {

using Pointers = SmallVector<void*, 12>;

/// Points each epilogue operand that is the output itself at a copy, unless the plan can do without.
Block protect_operands(Device& device, const Launch& launch, Queue* queue, Pointers& inputs) {
  Block copy;
  for (std::size_t i = launch.own_inputs; i < inputs.size(); ++i) {
    const TensorState& output = state_of(launch.outputs[0]);
    if (inputs[i] != output.data || launch.plan.reads_before_writing(i)) continue;
    const Range offsets = offset_range(output.spec);
    const Index width = bytes_of(output.spec.dtype);
    if (!copy.data() && !offsets.empty()) {
      const Index bytes = offsets.size() * width;
      const std::byte* lowest = output.data + offsets.begin * width;
      copy = device.memory().allocate(bytes);
      if (queue) {
        device.accelerator()->copy(*queue, copy.data(), lowest, bytes);
      } else {
        std::memcpy(copy.data(), lowest, static_cast<std::size_t>(bytes));
      }
    }
    inputs[i] = copy.data() - offsets.begin * width;
  }
  return copy;
}

void log_call(const Device& device, const Launch& launch, std::chrono::duration<double, std::milli> time) {
  SpecList inputs;
  SpecList outputs;
  for (const Tensor* input : launch.inputs) inputs.push_back(input->spec());
  for (const Tensor& output : launch.outputs) outputs.push_back(output.spec());
  device.log(LogLevel::verbose, formatted("{} | {} -> {} | {} {} | {:.4f} ms", launch.op, describe(inputs),
                                          describe(outputs), device.isa(), launch.plan.kernel(), time.count()));
}

}  // namespace

void execute(Device& device, const Launch& launch, Queue* queue) {
  Pointers inputs;
  Pointers outputs;
  for (const Tensor* input : launch.inputs) {
    inputs.push_back(raw_data(*input));
    if (input->defined()) Access::impl(*input)->storage->wait_for_writer();
  }
  for (const Tensor& output : launch.outputs) {
    outputs.push_back(raw_data(output));
    Access::impl(output)->storage->wait_for_writer();
  }

  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = device.verbose() ? Clock::now() : Clock::time_point();
  naming_errors(launch.op, [&] {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] && (i >= launch.own_inputs || !record_of(launch.op).input_at(i, launch.own_inputs).shape_only)) {
        Access::impl(*launch.inputs[i])->storage->require_written();
      }
    }
    const Block copy = protect_operands(device, launch, queue, inputs);
    const Block own_scratch = device.memory().allocate(launch.scratch.defined() ? 0 : launch.plan.scratch_bytes());
    auto* scratch = launch.scratch.defined() ? static_cast<std::byte*>(raw_data(launch.scratch)) : own_scratch.data();
    scratch += -reinterpret_cast<std::uintptr_t>(scratch) % cache_line_bytes;
    launch.plan.run({inputs, outputs, queue ? scratch : or_nowhere(scratch), queue});
  });
  if (queue && device.verbose()) queue->finish();
  for (const Tensor& output : launch.outputs) Access::impl(output)->storage->set_unwritten(false);
  if (device.verbose()) log_call(device, launch, Clock::now() - start);
}

}  // namespace ranvier::detail

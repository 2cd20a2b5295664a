#include "machine/copier.hpp"

#include <algorithm>
#include <cstring>

#include "bench/timing.hpp"
#include "core/accelerator.hpp"
#include "core/placement.hpp"
#include "cpu/runtime/machine.hpp"
#include "machine/probe_kernels.hpp"

namespace ranvier::tools {

using detail::Index;

Copier::Way Copier::on_gpu(double bytes) {
  constexpr Index alignment = 256;
  const Index half = detail::round_up(1 + static_cast<Index>(bytes / 2), alignment);
  if (memory_.element_count() < 2 * half) {
    memory_ = Tensor();
    memory_ = Tensor::zeros(2 * half, DType::u8, Layout::contiguous, detail::host_for(engine_)).to(engine_);
  }
  auto* data = static_cast<std::byte*>(detail::raw_data(memory_));
  detail::Accelerator* gpu = detail::device_of(engine_).accelerator();
  return {"device copy", [=] { gpu->copy(*gpu->default_queue(), data + half, data, half); }};
}

Copier::Way Copier::fastest(double bytes) {
  if (detail::is_gpu(engine_)) return on_gpu(bytes);
  const detail::cpu::Machine& machine = detail::cpu::machine_of(engine_);
  const Index threads = machine.threads();
  const Index share =
      detail::round_up(1 + static_cast<Index>(bytes / sizeof(float)) / (2 * threads), detail::cpu::probe_step);
  if (!memory_.defined() || memory_.element_count() < 2 * share * threads) {
    memory_ = Tensor();
    memory_ = Tensor::full(2 * share * threads, 1, DType::f32, Layout::contiguous, engine_);
  }
  const auto way = [&](std::string name, void (*copy)(const float* from, float* to, Index count)) {
    return Way{std::move(name), [=, &machine, data = memory_.data<float>()] {
                 machine.pool.parallel_for(threads, [&](Index task, int) {
                   copy(data + 2 * task * share, data + (2 * task + 1) * share, share);
                 });
               }};
  };
  const Way library = way("memcpy", [](const float* from, float* to, Index count) {
    std::memcpy(to, from, static_cast<std::size_t>(count) * sizeof(float));
  });
  const Way loop = way("vector loop", detail::cpu::probe_kernels(machine.isa).copy);
  constexpr double trial_seconds = 3e-3;
  return time_block(library.run, 0, trial_seconds) < time_block(loop.run, 0, trial_seconds) ? library : loop;
}

}  // namespace ranvier::tools

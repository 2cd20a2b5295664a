#include "machine/ceilings.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranvier/tensor.hpp>

#include "bench/timing.hpp"
#include "cpu/runtime/machine.hpp"
#include "machine/host.hpp"
#include "machine/probe_kernels.hpp"

namespace ranvier::tools {
namespace {

using detail::Index;
using detail::cpu::Machine;

constexpr double kibibyte = 1024;
constexpr double mebibyte = 1024 * kibibyte;

/// The shortest time in which every thread ran `task` once. Interference only ever adds time.
double best_seconds(const Machine& machine, double budget_seconds, detail::cpu::ThreadPool::Task task) {
  constexpr int fewest_runs = 4;
  const double end = now_seconds() + budget_seconds;
  double best = std::numeric_limits<double>::infinity();
  for (int run = 0; run < fewest_runs || now_seconds() < end; ++run) {
    const double start = now_seconds();
    machine.pool.parallel_for(machine.threads(), task);
    best = std::min(best, now_seconds() - start);
  }
  return best;
}

Bandwidth measure_bandwidth(const Engine& engine, double bytes) {
  constexpr double budget_seconds = 0.01;
  /// A small set is passed over until a thread has moved this much, which hides the cost of starting it.
  constexpr Index least_floats_moved = Index{1} << 21;
  const Machine& machine = detail::cpu::machine_of(engine);
  const auto& kernels = detail::cpu::probe_kernels(machine.isa);
  const Index share =
      detail::round_up(static_cast<Index>(bytes / sizeof(float)) / machine.threads(), 2 * detail::cpu::probe_step);
  const Index passes = detail::ceil_div(least_floats_moved, share);
  const Tensor memory = Tensor::empty({machine.threads(), share}, DType::f32, Layout::contiguous, engine);
  auto* data = memory.data<float>();
  machine.pool.parallel_for(machine.threads(), [&](Index task, int) { std::fill_n(data + task * share, share, 1.0F); });

  const double read_seconds = best_seconds(machine, budget_seconds, [&](Index task, int) {
    for (Index pass = 0; pass < passes; ++pass) kernels.read(data + task * share, share);
  });
  const double copy_seconds = best_seconds(machine, budget_seconds, [&](Index task, int) {
    float* own = data + task * share;
    for (Index pass = 0; pass < passes; ++pass) kernels.copy(own, own + share / 2, share / 2);
  });
  const double moved = static_cast<double>(memory.element_count() * passes) * sizeof(float);
  return {moved / read_seconds, moved / copy_seconds};
}

}  // namespace

double memory_working_set_bytes() {
  return std::clamp(4 * static_cast<double>(last_level_cache_bytes()), 128 * mebibyte, 1024 * mebibyte);
}

double Ceilings::flops() {
  constexpr Index rounds = 50'000;  // About a quarter of a millisecond.
  // A neighbour may hold the core's other thread for seconds, so each question tries briefly for a better figure.
  const double budget_seconds = flops_ == 0 ? 0.1 : 0;
  const Machine& machine = detail::cpu::machine_of(engine_);
  const auto& kernels = detail::cpu::probe_kernels(machine.isa);
  const double seconds =
      best_seconds(machine, budget_seconds, [&](Index, int) { kernels.multiply_add(rounds, 1e-9F); });
  flops_ = std::max(flops_, static_cast<double>(rounds * kernels.flops_per_round * machine.threads()) / seconds);
  return flops_;
}

double Ceilings::byte_products_per_float() const { return detail::cpu::machine_of(engine_).dots.int8 ? 4 : 2; }

Bandwidth Ceilings::bandwidth(double bytes) {
  // Sizes are rounded down, which errs towards a higher ceiling, to one of two steps per doubling.
  const double least = 16 * kibibyte * engine_.threads();
  const int step = static_cast<int>(2 * std::log2(std::max(least, std::min(bytes, memory_working_set_bytes()))));
  if (!bandwidths_.contains(step)) bandwidths_[step] = measure_bandwidth(engine_, std::exp2(step / 2.0));
  return bandwidths_[step];
}

double Ceilings::memory_read_rate() {
  for (int tries = memory_read_rate_ == 0 ? 3 : 1; tries > 0; --tries)
    memory_read_rate_ = std::max(memory_read_rate_, measure_bandwidth(engine_, memory_working_set_bytes()).read);
  return memory_read_rate_;
}

double Ceilings::least_seconds(double operations, double bytes) {
  const Bandwidth rates = bandwidth(bytes);
  return std::max(operations / flops(), bytes / std::max(rates.read, rates.copy));
}

}  // namespace ranvier::tools

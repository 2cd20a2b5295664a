#include "machine/info.hpp"

#include <algorithm>
#include <cmath>
#include <ostream>

#include "base/format.hpp"
#include "command.hpp"
#include "cpu/runtime/machine.hpp"
#include "machine/ceilings.hpp"
#include "machine/host.hpp"

namespace ranvier::tools {
namespace {

using detail::format;

std::string size_text(std::int64_t bytes) {
  const double kibibytes = static_cast<double>(bytes) / 1024;
  return kibibytes < 1024 ? format("{:.4g} KiB", kibibytes) : format("{:.4g} MiB", kibibytes / 1024);
}

}  // namespace

int run_info(std::span<const std::string> arguments, std::ostream& out, std::ostream& /*errors*/) {
  detail::require(arguments.empty(), "info takes no arguments");
  const Engine engine;
  const detail::cpu::Machine& machine = detail::cpu::machine_of(engine);
  const auto row = [&](std::string_view label, std::string_view value) {
    out << format("{:<18}{}\n", label, value) << std::flush;
  };

  std::string available;
  for (const detail::cpu::IsaLevel& level : detail::cpu::available_levels()) {
    available += format(" {}{}", level.name, level.proven ? "" : " (untested, so only if named)");
  }
  std::string unused;
  for (const std::string_view feature : unused_features(detail::cpu::choose_level(engine.isa()))) {
    unused += format("{}{}", unused.empty() ? "" : ", ", feature);
  }
  const std::int64_t l3_bytes = last_level_cache_bytes();
  row("Ranvier", version());
  row("CPU", cpu_name());
  row("Instruction set", format("{} (available:{})", engine.isa(), available));
  row("Left unused", unused.empty() ? "nothing" : unused);
  row("Threads", std::to_string(engine.threads()));
  row("Engines", engine.kind());
  row("Caches", format("L1 {} and L2 {} per core{}", size_text(machine.l1_bytes), size_text(machine.l2_bytes),
                       l3_bytes == 0 ? "" : ", L3 " + size_text(l3_bytes)));

  Ceilings ceilings(engine);
  row("f32 peak", format("{:.1f} GFLOP/s", ceilings.flops() / 1e9));
  const auto bandwidth_row = [&](std::string_view label, double bytes) {
    const Bandwidth rates = ceilings.bandwidth(bytes);
    row(label, format("{:.1f} GB/s read, {:.1f} GB/s copy", rates.read / 1e9, rates.copy / 1e9));
  };
  const auto all_l2_bytes = static_cast<double>(machine.l2_bytes * engine.threads());
  bandwidth_row("L2 bandwidth", all_l2_bytes / 2);
  // Halfway between the two levels, on a logarithmic scale.
  const double in_l3_bytes = std::sqrt(all_l2_bytes * static_cast<double>(l3_bytes));
  if (in_l3_bytes > all_l2_bytes) bandwidth_row("L3 bandwidth", in_l3_bytes);
  bandwidth_row("Memory bandwidth", memory_working_set_bytes());
  return succeeded;
}

}  // namespace ranvier::tools

#include "machine/info.hpp"

#include <algorithm>
#include <cmath>
#include <ostream>
#include <ranvier/stream.hpp>

#include "base/format.hpp"
#include "bench/timing.hpp"
#include "command.hpp"
#include "cpu/runtime/machine.hpp"
#include "machine/ceilings.hpp"
#include "machine/copier.hpp"
#include "machine/engines.hpp"
#include "machine/host.hpp"

namespace ranvier::tools {
namespace {

using detail::formatted;

std::string size_text(std::int64_t bytes) {
  const double kibibytes = static_cast<double>(bytes) / 1024;
  return kibibytes < 1024 ? formatted("{:.4g} KiB", kibibytes) : formatted("{:.4g} MiB", kibibytes / 1024);
}

std::string row_text(std::string_view label, std::string_view value) { return formatted("{:<18}{}\n", label, value); }

/// Those that can be made here.
std::string engine_list() {
  std::string list = "cpu";
  for (const std::string_view kind : {"opencl", "cuda"}) {
    try {
      list += ", " + gpu_text(Engine::of_kind(kind));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): --engine gives the reason.
    }
  }
  return list;
}

void describe_gpu(const Engine& engine, std::ostream& out) {
  out << row_text("Ranvier", version()) << row_text("Engine", gpu_text(engine))
      << row_text("Compute units", std::to_string(engine.threads())) << std::flush;
  constexpr double bytes = 256 << 20;  // No GPU's cache holds it.
  constexpr int copies = 8;
  Copier copier(engine);
  const Copier::Way copy = copier.fastest(bytes);
  const auto run = [&] {
    for (int i = 0; i < copies; ++i) copy.run();
    Stream::default_for(engine).wait();
  };
  out << row_text("Memory bandwidth", formatted("{:.1f} GB/s copy", copies * bytes / time_block(run, 0, 0.05) / 1e9));
}

}  // namespace

int run_info(std::span<const std::string> arguments, std::ostream& out, std::ostream& /*errors*/) {
  constexpr std::string_view option = "--engine=";
  detail::require(arguments.empty() || (arguments.size() == 1 && arguments[0].starts_with(option)),
                  "info takes only --engine=KIND");
  const Engine engine =
      engine_of_kind(arguments.empty() ? "cpu" : checked_engine_kind(arguments[0].substr(option.size())));
  if (engine.kind() != "cpu") {
    describe_gpu(engine, out);
    return succeeded;
  }
  const detail::cpu::Machine& machine = detail::cpu::machine_of(engine);
  const auto row = [&](std::string_view label, std::string_view value) { out << row_text(label, value) << std::flush; };

  std::string available;
  for (const detail::cpu::IsaLevel& level : detail::cpu::available_levels()) {
    available += formatted(" {}{}", level.name, level.proven ? "" : " (untested, so only if named)");
  }
  std::string unused;
  for (const std::string_view feature : unused_features(detail::cpu::choose_level(engine.isa()))) {
    unused += formatted("{}{}", unused.empty() ? "" : ", ", feature);
  }
  const std::int64_t l3_bytes = last_level_cache_bytes();
  row("Ranvier", version());
  row("CPU", cpu_name());
  row("Instruction set", formatted("{} (available:{})", engine.isa(), available));
  row("Left unused", unused.empty() ? "nothing" : unused);
  row("Threads", std::to_string(engine.threads()));
  row("Engines", engine_list());
  row("Caches", formatted("L1 {} and L2 {} per core{}", size_text(machine.l1_bytes), size_text(machine.l2_bytes),
                          l3_bytes == 0 ? "" : ", L3 " + size_text(l3_bytes)));

  Ceilings ceilings(engine);
  row("f32 peak", formatted("{:.1f} GFLOP/s", ceilings.flops() / 1e9));
  const auto bandwidth_row = [&](std::string_view label, double bytes) {
    const Bandwidth rates = ceilings.bandwidth(bytes);
    row(label, formatted("{:.1f} GB/s read, {:.1f} GB/s copy", rates.read / 1e9, rates.copy / 1e9));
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

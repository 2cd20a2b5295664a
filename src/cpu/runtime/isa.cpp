#include "cpu/runtime/isa.hpp"

#include <hwy/detect_targets.h>

#include <algorithm>
#include <array>

#include "base/format.hpp"

namespace ranvier::detail::cpu {
namespace {

constexpr std::array<std::string_view, 5> names{"portable", "sse4", "avx2", "avx512", "neon"};

/// NEON is as wide as SSE4, so that one setting can cap a fleet of both kinds.
int width_rank(Isa isa) { return static_cast<int>(isa == Isa::neon ? Isa::sse4 : isa); }

std::vector<Isa> detect() {
  std::vector<Isa> found{Isa::portable};
  const auto add = [&](std::int64_t target, Isa isa, bool supported) {
    if ((HWY_TARGETS & target) != 0 && supported) found.push_back(isa);
  };
#if HWY_ARCH_X86
  // These are the features that Highway compiles each target with. The builtin also asks whether the system saves the
  // wider registers. Every CPU with AVX2 and FMA has F16C, which not every compiler can ask about.
  __builtin_cpu_init();
  const bool sse4 = __builtin_cpu_supports("ssse3") && __builtin_cpu_supports("sse4.2");
  const bool avx2 =
      sse4 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  add(HWY_SSE4, Isa::sse4, sse4);
  add(HWY_AVX2, Isa::avx2, avx2);
  add(HWY_AVX3, Isa::avx512, avx512);
#else
  add(HWY_NEON, Isa::neon, HWY_ARCH_ARM_A64);
#endif
  return found;
}

}  // namespace

std::string_view to_string(Isa isa) { return names[static_cast<std::size_t>(isa)]; }

const std::vector<Isa>& available_isas() {
  static const auto* const isas = new std::vector<Isa>(detect());
  return *isas;
}

Isa choose_isa(std::string_view widest) {
  if (widest.empty()) return available_isas().back();
  const auto* const named = std::ranges::find(names, widest);
  require(named != names.end(), "max_isa (RANVIER_MAX_ISA) is '{}', but must be portable, sse4, avx2, avx512 or neon",
          widest);
  Isa chosen = Isa::portable;
  for (const Isa isa : available_isas()) {
    if (width_rank(isa) <= width_rank(static_cast<Isa>(named - names.begin()))) chosen = isa;
  }
  return chosen;
}

}  // namespace ranvier::detail::cpu

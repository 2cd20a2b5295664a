#include "cpu/runtime/isa.hpp"

#include <hwy/detect_targets.h>

#include <algorithm>
#include <array>
#include <tuple>

#if HWY_ARCH_X86
#include <cpuid.h>
#endif

#include "base/format.hpp"
#include "base/lasting.hpp"
#include "base/platform.hpp"

namespace ranvier::detail::cpu {
namespace {

constexpr std::array<IsaLevel, 10> levels{{
    {"portable", Isa::portable},
    {"sse4", Isa::sse4},
    {"avx2", Isa::avx2},
    {"avx2_vnni", Isa::avx2, {.int8 = true}, false},
    {"avx512", Isa::avx512},
    {"avx512_vnni", Isa::avx512, {.int8 = true}},
    {"avx512_bf16", Isa::avx512, {.int8 = true, .bf16 = true}},
    {"neon", Isa::neon},
    {"neon_dot", Isa::neon, {.int8 = true}},
    {"neon_bf16", Isa::neon, {.int8 = true, .bf16 = true}},
}};

/// NEON is as wide as SSE4, so that one setting can cap a fleet of both kinds.
auto rank(const IsaLevel& level) {
  return std::tuple(level.isa == Isa::neon ? Isa::sse4 : level.isa, level.dots.int8, level.dots.bf16);
}

struct Feature {
  std::string_view name;
  bool present;
  /// The narrowest level that uses it, or empty if none does.
  std::string_view level{};
};

std::vector<Feature> features() {
#if HWY_ARCH_X86
  // These are the features that Highway compiles each target with. The builtin also asks whether the system saves the
  // wider registers. Every CPU with AVX2 and FMA has F16C, which not every compiler can ask about.
  __builtin_cpu_init();
  const bool sse4 = __builtin_cpu_supports("ssse3") && __builtin_cpu_supports("sse4.2");
  const bool avx2 =
      sse4 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  enum Register : std::size_t { eax, ebx, ecx, edx };
  const auto leaf_7 = [](unsigned subleaf, Register where, int bit) {
    std::array<unsigned, 4> found{};
    __get_cpuid_count(7, subleaf, found.data(), &found[ebx], &found[ecx], &found[edx]);
    return (found[where] >> bit & 1) != 0;
  };
  const bool vnni = avx512 && leaf_7(0, ecx, 11);
  return {{"SSE4.2", sse4, "sse4"},
          {"AVX2", avx2, "avx2"},
          {"AVX-VNNI", avx2 && leaf_7(1, eax, 4), "avx2_vnni"},
          {"AVX-VNNI-INT8", avx2 && leaf_7(1, edx, 4)},
          {"AVX-NE-CONVERT", avx2 && leaf_7(1, edx, 5)},
          {"AVX-512", avx512, "avx512"},
          {"AVX512-VNNI", vnni, "avx512_vnni"},
          {"AVX512-BF16", vnni && leaf_7(1, eax, 5), "avx512_bf16"},
          {"AVX512-FP16", avx512 && leaf_7(0, edx, 23)},
          {"AMX-INT8", leaf_7(0, edx, 25)},
          {"AMX-BF16", leaf_7(0, edx, 22)},
          {"AMX-FP16", leaf_7(1, eax, 21)}};
#elif HWY_ARCH_ARM_A64
  const ArmFeatures arm = arm_features();
  return {{"NEON", true, "neon"},
          {"DotProd", arm.dot_product, "neon_dot"},
          {"BF16", arm.dot_product && arm.bf16, "neon_bf16"},
          {"FP16", arm.fp16},
          {"I8MM", arm.int8_matmul},
          {"SVE", arm.sve},
          {"SME", arm.sme}};
#else
  return {};
#endif
}

bool is_compiled(Isa isa) {
  constexpr std::array<std::int64_t, 5> targets{HWY_TARGETS, HWY_SSE4, HWY_AVX2, HWY_AVX3, HWY_NEON};
  return (HWY_TARGETS & targets[static_cast<std::size_t>(isa)]) != 0;
}

std::vector<IsaLevel> detect() {
  std::vector<IsaLevel> found{levels[0]};
  for (const Feature& feature : features()) {
    const auto* const level = std::ranges::find(levels, feature.level, &IsaLevel::name);
    if (feature.present && level != levels.end() && is_compiled(level->isa)) found.push_back(*level);
  }
  return found;
}

}  // namespace

std::string_view to_string(Isa isa) { return std::ranges::find(levels, isa, &IsaLevel::isa)->name; }

const std::vector<IsaLevel>& available_levels() {
  return lasting_value([] { return detect(); });
}

const std::vector<Isa>& available_isas() {
  return lasting_value([] {
    std::vector<Isa> list;
    for (const IsaLevel& level : available_levels()) {
      if (!level.dots.int8) list.push_back(level.isa);
    }
    return list;
  });
}

const IsaLevel& choose_level(std::string_view widest) {
  const auto* const named = std::ranges::find(levels, widest, &IsaLevel::name);
  if (!widest.empty() && named == levels.end()) {
    std::string names;
    for (const IsaLevel& level : levels) names += formatted("{}{}", names.empty() ? "" : ", ", level.name);
    fail(ErrorCode::invalid_argument, "max_isa (RANVIER_MAX_ISA) is '{}', but must be one of {}", widest, names);
  }
  const IsaLevel* chosen = available_levels().data();
  for (const IsaLevel& level : available_levels()) {
    if (level.name == widest) return level;
    if (level.proven && (widest.empty() || rank(level) <= rank(*named))) chosen = &level;
  }
  return *chosen;
}

std::vector<std::string_view> unused_features(const IsaLevel& level) {
  std::vector<std::string_view> unused;
  for (const Feature& feature : features()) {
    const auto* const first = std::ranges::find(levels, feature.level, &IsaLevel::name);
    // A wider form of an instruction counts as its use.
    const bool used = first != levels.end() && rank(*first) <= rank(level) && (level.dots.int8 || !first->dots.int8);
    if (feature.present && !used) unused.push_back(feature.name);
  }
  return unused;
}

}  // namespace ranvier::detail::cpu

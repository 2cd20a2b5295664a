// The instruction sets that kernels are compiled for, and the dot products that some CPUs add to them.
#pragma once

#include <string_view>
#include <vector>

namespace ranvier::detail::cpu {

enum class Isa { portable, sse4, avx2, avx512, neon };

/// Instructions that sum several narrow products into each lane (`kernels/dot-inl.hpp`). A kernel that uses one is an
/// extra entry in its Isa's table.
struct DotProducts {
  bool int8 = false;
  bool bf16 = false;
};

/// One value of `EngineOptions::max_isa`.
struct IsaLevel {
  std::string_view name;
  Isa isa;
  DotProducts dots{};
  /// Whether it has passed the conformance test, on hardware or an emulator. If not, it is used only when it is named.
  bool proven = true;
};

std::string_view to_string(Isa isa);

/// Those that are both compiled in and usable on this machine, from narrowest to widest.
const std::vector<IsaLevel>& available_levels();
const std::vector<Isa>& available_isas();

/// The widest available one that is no wider than the one named; with no name, the widest. Throws on an unknown name.
const IsaLevel& choose_level(std::string_view widest);

/// The arithmetic that this CPU has and this level does not use, by its maker's names.
std::vector<std::string_view> unused_features(const IsaLevel& level);

}  // namespace ranvier::detail::cpu

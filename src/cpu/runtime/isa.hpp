// The instruction sets that kernels are compiled for.
#pragma once

#include <string_view>
#include <vector>

namespace ranvier::detail::cpu {

enum class Isa { portable, sse4, avx2, avx512, neon };

std::string_view to_string(Isa isa);

/// Those that are both compiled in and usable on this machine, from narrowest to widest.
const std::vector<Isa>& available_isas();

/// The widest available one that is no wider than the one named; with no name, the widest. Throws on an unknown name.
Isa choose_isa(std::string_view widest);

}  // namespace ranvier::detail::cpu

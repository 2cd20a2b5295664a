// The option `--engine`.
#pragma once

#include <ranvier/engine.hpp>
#include <string>
#include <string_view>

#include "base/format.hpp"

namespace ranvier::tools {

inline std::string checked_engine_kind(std::string_view kind) {
  detail::require(kind == "cpu" || kind == "opencl" || kind == "cuda", "the engines are cpu, opencl and cuda");
  return std::string(kind);
}

/// For "cpu", the current one.
inline Engine engine_of_kind(std::string_view kind) { return kind == "cpu" ? Engine() : Engine::of_kind(kind); }

inline std::string gpu_text(const Engine& engine) { return detail::formatted("{} on {}", engine.kind(), engine.isa()); }

}  // namespace ranvier::tools

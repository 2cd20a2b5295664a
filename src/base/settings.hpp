#pragma once

#include <ranvier/engine.hpp>

namespace ranvier::detail {

/// `options`, with what it leaves unset taken from the RANVIER_* variables and then from the machine. Throws if an
/// option or a variable has a value that makes no sense.
EngineOptions resolve_options(EngineOptions options);

}  // namespace ranvier::detail

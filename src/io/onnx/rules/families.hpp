// The rules, a family to a file. rules.cpp lists them.
#pragma once

#include <span>

#include "io/onnx/rule.hpp"

namespace ranvier::detail::onnx {

std::span<const Rule> activation_rules();
std::span<const Rule> arithmetic_rules();
std::span<const Rule> constant_rules();
std::span<const Rule> contraction_rules();
std::span<const Rule> control_rules();
std::span<const Rule> movement_rules();
std::span<const Rule> norm_rules();
std::span<const Rule> pool_rules();
std::span<const Rule> reduction_rules();
std::span<const Rule> sequence_rules();
std::span<const Rule> view_rules();

}  // namespace ranvier::detail::onnx

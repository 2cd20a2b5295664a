// The rules, a family to a file. rules.cpp lists them.
#pragma once

#include <span>

#include "io/onnx/rule.hpp"

namespace ranvier::detail::onnx {

std::span<const Rule> activation_rules();
std::span<const Rule> arithmetic_rules();
std::span<const Rule> attention_rules();
std::span<const Rule> constant_rules();
std::span<const Rule> contraction_rules();
std::span<const Rule> control_rules();
std::span<const Rule> einsum_rules();
std::span<const Rule> elementary_rules();
std::span<const Rule> fused_rules();
std::span<const Rule> movement_rules();
std::span<const Rule> norm_rules();
std::span<const Rule> pool_rules();
std::span<const Rule> position_rules();
std::span<const Rule> quantization_rules();
std::span<const Rule> quantized_layer_rules();
std::span<const Rule> recurrent_rules();
std::span<const Rule> reduction_rules();
std::span<const Rule> resize_rules();
std::span<const Rule> sampling_rules();
std::span<const Rule> scatter_rules();
std::span<const Rule> selection_rules();
std::span<const Rule> sequence_rules();
std::span<const Rule> signal_rules();
std::span<const Rule> suppression_rules();
std::span<const Rule> training_rules();
std::span<const Rule> view_rules();

}  // namespace ranvier::detail::onnx

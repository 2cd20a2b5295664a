#include <algorithm>
#include <ranvier/onnx.hpp>

#include "base/lasting.hpp"
#include "io/onnx/rules/families.hpp"

namespace ranvier::detail::onnx {
namespace {

/// By op.
const std::vector<Rule>& all_rules() {
  return lasting_value([] {
    std::vector<Rule> all;
    for (const std::span<const Rule> family : {
             activation_rules(), arithmetic_rules(), attention_rules(),  constant_rules(),     contraction_rules(),
             control_rules(),    einsum_rules(),     elementary_rules(), fused_rules(),        movement_rules(),
             norm_rules(),       pool_rules(),       position_rules(),   quantization_rules(), quantized_layer_rules(),
             recurrent_rules(),  reduction_rules(),  resize_rules(),     sampling_rules(),     scatter_rules(),
             selection_rules(),  sequence_rules(),   signal_rules(),     suppression_rules(),  training_rules(),
             view_rules(),
         }) {
      all.insert(all.end(), family.begin(), family.end());
    }
    std::ranges::sort(all, {}, &Rule::op);
    return all;
  });
}

}  // namespace

const Rule* find_rule(std::string_view op) {
  const auto found = std::ranges::lower_bound(all_rules(), op, {}, &Rule::op);
  return found != all_rules().end() && found->op == op ? &*found : nullptr;
}

}  // namespace ranvier::detail::onnx

std::span<const std::string_view> ranvier::onnx::supported_ops() {
  return detail::lasting_value([] {
    std::vector<std::string_view> all;
    for (const detail::onnx::Rule& rule : detail::onnx::all_rules()) all.push_back(rule.op);
    return all;
  });
}

// Convolutions write channels-last, whatever they read. Other ops follow their inputs' layout, so it spreads from there
// with no conversion, and a copy is made only where a reshape or an output needs another order.
#include <ranvier/ops/conv.hpp>
#include <ranvier/ops/quantized.hpp>

#include "core/access.hpp"
#include "graph/analysis.hpp"
#include "graph/passes/passes.hpp"

namespace ranvier::detail {

void prefer_channels_last(Ir& ir) {
  const Analysis analysis(ir);
  for (Node& node : ir.nodes) {
    auto* call = std::get_if<Call>(&node.what);
    if (call && (is<Conv>(call->op) || is<ConvTranspose>(call->op) || is<QuantizedConv>(call->op)) &&
        !analysis.pins_layout(node.outputs[0])) {
      call->layout = Layout::channels_last;
    }
  }
}

}  // namespace ranvier::detail

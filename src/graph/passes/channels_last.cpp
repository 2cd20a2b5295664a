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
  for (const Node& node : ir.nodes) {
    // A `view` that is written through must exist in whichever layout it is given.
    const View* view = node.as<View>();
    const bool of_result =
        view && !ir.producer(node.inputs[0]).as<Input>() && !ir.producer(node.inputs[0]).as<Constant>();
    if (of_result && view->kind == View::Kind::view && analysis.changes(node.inputs[0])) return;
  }
  for (Node& node : ir.nodes) {
    auto* call = std::get_if<Call>(&node.what);
    if (call && (is<Conv>(call->op) || is<ConvTranspose>(call->op) || is<QuantizedConv>(call->op))) {
      call->layout = Layout::channels_last;
    }
  }
}

}  // namespace ranvier::detail

// Convolution, its gradients and its transpose on cuDNN. Each is one of the three tensors of y = conv(x, w), computed
// from the other two, and cuDNN wants all three without gaps in one layout.
#include <algorithm>

#include "gpu/cuda/cudnn.hpp"
#include "gpu/cuda/planners.hpp"
#include "gpu/plans/chain.hpp"
#include "ops/conv_geometry.hpp"

namespace ranvier::detail::gpu::cuda {
namespace {

struct Convolution {
  ConvResult result;
  Conv options;
  /// y, x and w, as in ConvResult.
  std::array<Operand, 3> tensors;
  Operand bias{};

  const Operand& operator[](ConvResult which) const { return tensors[static_cast<std::size_t>(which)]; }
  /// One of the two that are read.
  const Operand& factor(std::size_t which) const { return tensors[(static_cast<std::size_t>(result) + 1 + which) % 3]; }
};

Convolution convolution_of(const Call& call) {
  const std::span<const Operand> inputs = call.inputs;
  const Operand& output = call.outputs[0];
  if (call.op.name() == Conv::op_name) {
    return {ConvResult::y, call.options<Conv>(), {output, inputs[0], inputs[1]}, inputs[2]};
  }
  if (call.op.name() == ConvBackwardData::op_name) {
    return {ConvResult::x, call.options<ConvBackwardData>().forward, {inputs[0], output, inputs[1]}};
  }
  if (call.op.name() == ConvBackwardWeight::op_name) {
    return {ConvResult::w, call.options<ConvBackwardWeight>().forward, {inputs[0], inputs[1], output}};
  }
  const Conv adjoint = conv_transposed_by(call.options<ConvTranspose>(), output.rank());
  return {ConvResult::x, adjoint, {inputs[0], output, inputs[1]}, inputs[2]};
}

/// cuDNN has no convolution in one dimension.
int cudnn_rank(const Operand& operand) { return std::max(operand.rank(), 4); }

Declined find_window(const Convolution& conv, ConvWindow& window) {
  const Operand& x = conv[ConvResult::x];
  const ConvGeometry geometry = conv_geometry(conv.options, x.shape(), conv[ConvResult::w].shape());
  for (int place = pixel_axes + 2 - cudnn_rank(x); place < pixel_axes; ++place) {
    const ConvAxis& axis = geometry.axes[static_cast<std::size_t>(place)];
    if (axis.padded() && geometry.border != Border::zeros) return "cuDNN pads only with zeros";
    // Any padding at the end from `least` up to a stride more gives the same windows. Most engines want it symmetric.
    const Index least = axis.position(axis.output - 1, axis.kernel - 1) + 1 - axis.input;
    const bool symmetric = axis.padding >= least && axis.padding < least + axis.stride;
    if (axis.padding < 0 || least + axis.stride <= 0) return "cuDNN does not crop";
    window.stride.push_back(axis.stride);
    window.dilation.push_back(axis.dilation);
    window.padding.push_back(axis.padding);
    window.padding_end.push_back(symmetric ? axis.padding : std::max<Index>(least, 0));
  }
  return accepted;
}

/// How the tensors are given to cuDNN.
struct Form {
  Layout layout;
  DType factors;
  DType result;
};

/// cuDNN 9.8 to 9.14 compute some bf16 and f16 convolutions in three dimensions wrongly.
bool trusts_narrow_factors(const Convolution& conv, const Cudnn& cudnn) {
  return conv[ConvResult::x].rank() < 5 || cudnn.version() < 90800 || cudnn.version() >= 91500;
}

/// Those to try, in order. A narrow result is rounded once, so it is f32 if a bias is still to be added.
std::vector<Form> forms_of(const Convolution& conv, const Cudnn& cudnn) {
  const bool channels_first =
      is_channels_first(conv[ConvResult::x].spec) || is_channels_first(conv[ConvResult::y].spec);
  const Layout own = channels_first ? Layout::contiguous : Layout::channels_last;
  const Layout other = channels_first ? Layout::channels_last : Layout::contiguous;
  std::vector<Form> forms;
  const DType dtype = conv.factor(0).dtype();
  if (dtype != DType::f32 && dtype == conv.factor(1).dtype() && trusts_narrow_factors(conv, cudnn)) {
    if (conv[conv.result].dtype() == dtype && !conv.bias.defined()) forms.push_back({own, dtype, dtype});
    forms.push_back({Layout::channels_last, dtype, DType::f32});
  }
  for (const Layout layout : {own, other}) forms.push_back({layout, DType::f32, DType::f32});
  return forms;
}

/// Without tensor cores, narrow factors are better copied to f32, except for a narrow y. With an f32 result they get
/// only a generic engine, and a narrow gradient may be summed in its own type, by an engine whose notes do not say so.
bool suits(const Cudnn::Choice& choice, const Form& form, ConvResult result) {
  return choice.uses_tensor_cores || form.factors == DType::f32 ||
         (form.result == form.factors && result == ConvResult::y);
}

/// The operands' own strides and types are not looked at. cuDNN tells a layout by the strides of axes of size 1 too.
CudnnGraph graph_of(const Convolution& conv, const ConvWindow& window, const Form& form) {
  CudnnGraph graph;
  const auto add = [&](ConvResult which) {
    const Operand tensor = conv[which].padded(cudnn_rank(conv[which]), 2);
    const bool written = which == conv.result;
    const Operand laid_out{spec_in(form.layout, written ? form.result : form.factors, tensor.shape()), tensor.place};
    return written ? graph.output(laid_out) : graph.input(laid_out);
  };
  const CudnnGraph::Value x = add(ConvResult::x);
  const CudnnGraph::Value w = add(ConvResult::w);
  graph.convolution(conv.result, window, x, w, add(ConvResult::y));
  return graph;
}

Declined add_convolution(Recipe& recipe, const Call& call, Cudnn& cudnn, const ConvWindow& window, const Form& form,
                         const Cudnn::Choice& choice) {
  Convolution conv = convolution_of(call);
  const Operand& output = call.outputs[0];
  for (Operand& tensor : conv.tensors) {
    tensor = &tensor == &conv[conv.result] ? result_for(recipe, tensor, form.layout, form.result)
                                           : recipe.in_layout(tensor, form.layout, form.factors);
  }
  cudnn.add_call(recipe, graph_of(conv, window, form), choice);

  const Operand bias = conv.bias.padded(output.rank() - 1, 1).broadcast_to(output.shape());
  if (!bias.defined() || !call.epilogue || conv[conv.result] != output) {
    return deliver(recipe, conv[conv.result], bias, output);
  }
  call.epilogue->links.insert(call.epilogue->links.begin(), {&bias_addition(), {bias}});
  return accepted;
}

/// A bf16 or f16 layer whose bias and residual are added inside cuDNN's kernel, so that its result is rounded once and
/// is never in memory as f32. ReLU gives the same after that rounding. It stays ours, since cuDNN's may drop a NaN.
bool add_narrow_layer(Recipe& recipe, const Call& call, Cudnn& cudnn, const ConvWindow& window) {
  const Convolution conv = convolution_of(call);
  Chain rest = call.epilogue ? *call.epilogue : Chain{.output = call.outputs[0]};
  const Operand& output = rest.output;
  const DType dtype = output.dtype();
  const auto fits = [&](const Operand& operand) { return !operand.defined() || operand.dtype() == dtype; };
  if (conv.result != ConvResult::y || dtype == DType::f32 || !trusts_narrow_factors(conv, cudnn) || rest.accumulate ||
      !fits(conv.factor(0)) || !fits(conv.factor(1)) || !fits(conv.bias) || output.rank() != 4 ||
      !has_layout(output.spec, Layout::channels_last)) {
    return false;
  }
  Operand residual;
  if (conv.bias.defined() && !rest.links.empty() && rest.links[0].op->name() == "add") {
    residual = rest.links[0].operands[0];
    if (residual.spec != output.spec) return false;
    rest.links.erase(rest.links.begin());
  }
  if (!std::ranges::all_of(rest.links, [](const Chain::Link& link) { return link.op->name() == "relu"; })) return false;

  const auto graph_on = [&](const Operand& x, const Operand& w, const Operand& bias) {
    const auto laid_out = [&](const Operand& tensor, const Dims& shape) {
      return Operand{spec_in(Layout::channels_last, dtype, shape), tensor.place};
    };
    CudnnGraph graph;
    const auto input = [&](const Operand& tensor) { return graph.input(laid_out(tensor, tensor.shape())); };
    const auto inner = [&] { return graph.inner(spec_in(Layout::channels_last, DType::f32, output.shape())); };
    const CudnnGraph::Value factors[] = {input(x), input(w)};
    const CudnnGraph::Value result = graph.output(laid_out(output, output.shape()));
    CudnnGraph::Value sum = bias.defined() ? inner() : result;
    graph.convolution(ConvResult::y, window, factors[0], factors[1], sum);
    if (residual.defined()) sum = graph.pointwise(CUDNN_POINTWISE_ADD, {sum, input(residual)}, inner());
    if (bias.defined()) {
      graph.pointwise(CUDNN_POINTWISE_ADD, {sum, graph.input(laid_out(bias, {1, output.size(1), 1, 1}))}, result);
    }
    return graph;
  };
  const Cudnn::Choice choice =
      cudnn.choose(graph_on(conv.factor(0), conv.factor(1), conv.bias), {.tensor_cores = true});
  if (!choice.plan || !choice.uses_tensor_cores) return false;
  const Operand x = recipe.in_layout(conv.factor(0), Layout::channels_last, dtype);
  const Operand w = recipe.in_layout(conv.factor(1), Layout::channels_last, dtype);
  cudnn.add_call(recipe, graph_on(x, w, recipe.in_layout(conv.bias, Layout::contiguous, dtype)), choice);
  rest.start = output;
  if (call.epilogue) *call.epilogue = std::move(rest);
  return true;
}

bool has_no_terms(const Convolution& conv) { return conv.factor(0).count() == 0 || conv.factor(1).count() == 0; }

}  // namespace

Declined plan_convolution(Recipe& recipe, const Call& call, Cudnn& cudnn) {
  const Convolution conv = convolution_of(call);
  if (has_no_terms(conv)) return "there is nothing to sum";
  ConvWindow window;
  if (const Declined reason = find_window(conv, window)) return reason;
  if ((call.epilogue || conv.bias.defined()) && add_narrow_layer(recipe, call, cudnn, window)) return accepted;
  // TF32 holds every bf16 and f16 exactly.
  const bool narrow = conv.factor(0).dtype() != DType::f32 && conv.factor(1).dtype() != DType::f32;
  Cudnn::Choice choice;
  for (const Form& form : forms_of(conv, cudnn)) {
    choice = cudnn.choose(graph_of(conv, window, form), {.tensor_cores = narrow || recipe.target().tf32});
    if (choice.plan && suits(choice, form, conv.result)) {
      return add_convolution(recipe, call, cudnn, window, form, choice);
    }
  }
  return choice.declined;
}

Declined plan_winograd_convolution(Recipe& recipe, const Call& call, Cudnn& cudnn) {
  const Convolution conv = convolution_of(call);
  if (conv.options.algorithm == ConvAlgorithm::direct) return "the direct algorithm is asked for";
  if (conv.factor(0).dtype() != DType::f32 || conv.factor(1).dtype() != DType::f32 || recipe.target().tf32) {
    return "tensor cores are faster";
  }
  if (has_no_terms(conv)) return "there is nothing to sum";
  ConvWindow window;
  if (const Declined reason = find_window(conv, window)) return reason;
  const Operand& weight = conv[ConvResult::w];
  if (weight.rank() != 4 || weight.size(2) != 3 || weight.size(3) != 3 || window.stride != Dims{1, 1}) {
    return "the kernel is not 3×3 with a stride of 1";
  }
  const Form form = forms_of(conv, cudnn).front();
  const Cudnn::Choice choice = cudnn.choose(graph_of(conv, window, form), {.winograd = true});
  return choice.is_winograd ? add_convolution(recipe, call, cudnn, window, form, choice) : "cuDNN prefers direct sums";
}

}  // namespace ranvier::detail::gpu::cuda

#include <algorithm>
#include <cmath>
#include <ranvier/nn/init.hpp>
#include <ranvier/nn/layers.hpp>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/size.hpp>

#include "base/shape.hpp"
#include "nn/layer_support.hpp"

namespace ranvier::nn {
namespace {

using detail::initial_parameter;
using detail::require;
using detail::require_count;

class OpLayer : public Module {
 public:
  explicit OpLayer(Op op) : op_(std::move(op)) {}
  Tensor forward(const Tensor& input) override { return call(op_, {input})[0]; }

 private:
  Op op_;
};

void check_conv_layer(std::string_view layer, std::int64_t inputs, std::int64_t outputs, const Dims& kernel,
                      const ConvOptions& options) {
  require_count(layer, "inputs", inputs);
  require_count(layer, "outputs", outputs);
  require_count(layer, "groups", options.groups);
  require(inputs % options.groups == 0 && outputs % options.groups == 0,
          "{}: groups is {}, but must divide both the {} inputs and the {} outputs", layer, options.groups, inputs,
          outputs);
  require(!kernel.empty() && kernel.size() <= 3, "{}: kernel {} must have 1, 2 or 3 sizes", layer, kernel);
  const auto check = [&](std::string_view name, const Dims& values, std::int64_t least) {
    require(values.size() == 1 || values.size() == kernel.size(),
            "{}: {} {} must have one value, or one for each axis of kernel {}", layer, name, values, kernel);
    require(std::ranges::min(values) >= least, "{}: {} {} must be at least {}", layer, name, values, least);
  };
  check("kernel", kernel, 1);
  check("stride", options.stride, 1);
  check("padding", options.padding, 0);
  check("dilation", options.dilation, 1);
  check("output_padding", options.output_padding, 0);
  require(!options.same_padding ||
              (std::ranges::max(options.padding) == 0 && std::ranges::max(options.output_padding) == 0),
          "{}: same_padding cannot be given with padding or output_padding", layer);
}

/// Channels-last, like the activations. Weights that change are packed on each call, about as fast from any layout.
std::pair<Tensor, Tensor> initial_conv_weights(std::int64_t rows, std::int64_t columns, const Dims& kernel,
                                               std::int64_t outputs, bool bias) {
  Dims shape{rows, columns};
  for (const std::int64_t size : kernel) shape.push_back(size);
  const std::int64_t fan = detail::element_count(shape) / rows;
  Tensor weight = initial_parameter(shape, fan, Layout::channels_last);
  return {std::move(weight), bias ? initial_parameter(outputs, fan) : Tensor()};
}

template <class Options>
Options conv_op(const ConvOptions& options, DType precision) {
  return {.stride = options.stride,
          .padding = options.padding,
          .dilation = options.dilation,
          .groups = options.groups,
          .same_padding = options.same_padding,
          .border = options.border,
          .output_dtype = precision};
}

}  // namespace

Module& Sequential::append(std::shared_ptr<Module> part) {
  Module& added = add(std::to_string(size()), std::move(part));
  sequence_.push_back(&added);
  return added;
}

Module& Sequential::append(const Op& op) {
  const OpSchema& schema = op.schema();
  for (std::size_t i = 1; i < schema.inputs.size(); ++i) {
    require(schema.inputs[i].optional, "Sequential: part {} is the op {}, which also needs '{}'; use a module instead",
            size(), op.name(), schema.inputs[i].name);
  }
  require(!schema.outputs.empty() && !schema.outputs[0].list,
          "Sequential: part {} is the op {}, whose result is not one tensor", size(), op.name());
  return append(OpLayer(op));
}

Module& Sequential::operator[](std::size_t index) const {
  require(index < size(), "Sequential: there is no part {} among {}", index, size());
  return *sequence_[index];
}

Tensor Sequential::forward(const Tensor& input) {
  Tensor x = input;
  for (Module* part : sequence_) x = (*part)(x);
  return x;
}

Tensor Flatten::forward(const Tensor& input) {
  detail::require_present("Flatten", "input", input);
  const int first = first_axis_ < 0 ? first_axis_ + input.rank() : first_axis_;
  const int last = last_axis_ < 0 ? last_axis_ + input.rank() : last_axis_;
  require(0 <= first && first <= last && last < input.rank(), "Flatten: input {} has no axes from {} to {}",
          input.shape(), first_axis_, last_axis_);
  Dims shape;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (axis > first && axis <= last) {
      shape[first] = Size(shape[first]) * input.size(axis);
    } else {
      shape.push_back(input.size(axis));
    }
  }
  return input.reshape(shape);
}

Linear::Linear(std::int64_t inputs, std::int64_t outputs, const LinearOptions& options) {
  require_count("Linear", "inputs", inputs);
  require_count("Linear", "outputs", outputs);
  const Tensor weight = initial_parameter({outputs, inputs}, inputs);
  add_weights(weight, options.bias ? initial_parameter(outputs, inputs) : Tensor());
}

Tensor Linear::forward(const Tensor& input) { return linear(input, weight(), bias(), {precision()}); }

Conv::Conv(std::int64_t inputs, std::int64_t outputs, const Dims& kernel, const ConvOptions& options)
    : options_(options) {
  check_conv_layer("Conv", inputs, outputs, kernel, options);
  require(std::ranges::max(options.output_padding) == 0, "Conv: output_padding is for ConvTranspose alone");
  const auto [weight, bias] = initial_conv_weights(outputs, inputs / options.groups, kernel, outputs, options.bias);
  add_weights(weight, bias);
}

Tensor Conv::forward(const Tensor& input) {
  return conv(input, weight(), bias(), conv_op<ranvier::Conv>(options_, precision()));
}

ConvTranspose::ConvTranspose(std::int64_t inputs, std::int64_t outputs, const Dims& kernel, const ConvOptions& options)
    : options_(options) {
  check_conv_layer("ConvTranspose", inputs, outputs, kernel, options);
  const auto [weight, bias] = initial_conv_weights(inputs, outputs / options.groups, kernel, outputs, options.bias);
  add_weights(weight, bias);
}

Tensor ConvTranspose::forward(const Tensor& input) {
  auto op = conv_op<ranvier::ConvTranspose>(options_, precision());
  op.output_padding = options_.output_padding;
  return conv_transpose(input, weight(), bias(), op);
}

Prelu::Prelu(std::int64_t channels, double slope) {
  require_count("Prelu", "channels", channels);
  require(std::isfinite(slope), "Prelu: slope is {}, but must be finite", slope);
  add_weights(Tensor::full(channels, slope));
}

Tensor Prelu::forward(const Tensor& input) { return prelu(input, weight()); }

Dropout::Dropout(double probability) : probability_(probability) {
  detail::require_fraction("Dropout", "probability", probability);
}

Tensor Dropout::forward(const Tensor& input) {
  return training() && probability_ > 0 ? detail::dropped_out(input, probability_) : input;
}

Embedding::Embedding(std::int64_t rows, std::int64_t features, const EmbeddingOptions& options) : options_(options) {
  require_count("Embedding", "rows", rows);
  require_count("Embedding", "features", features);
  const std::int64_t padding = options.padding_index.value_or(0);
  require(-rows <= padding && padding < rows, "Embedding: padding_index is {}, but there are {} rows", padding, rows);
  const Tensor table = Tensor::empty({rows, features});
  init::normal(table);
  if (options.padding_index) fill(table.select(0, padding), 0);
  add_weights(table);
}

Tensor Embedding::forward(const Tensor& indices) {
  return detail::as_type(embedding(indices, weight(), {options_.padding_index}), precision());
}

}  // namespace ranvier::nn

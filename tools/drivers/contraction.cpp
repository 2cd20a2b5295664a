// --conv, --deconv, --matmul and --ip.
#include <algorithm>
#include <ranvier/ops/conv.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/quantized.hpp>
#include <ranvier/ops/reduce.hpp>
#include <span>

#include "base/element.hpp"
#include "base/format.hpp"
#include "base/shape.hpp"
#include "bench/notation.hpp"
#include "bench/text.hpp"
#include "drivers/functions.hpp"
#include "drivers/quantized.hpp"
#include "drivers/weight_only.hpp"
#include "drivers/window.hpp"

namespace ranvier::tools {
namespace {

using detail::Index;
using detail::require;

constexpr std::string_view weighted_directions = "FWD_I FWD_D FWD_B BWD_D BWD_W BWD_WB";

/// Weights that are known beforehand may be packed outside the clock, by either side.
void declare_weights_and_bias(Workload& work, const TensorSpec& weights, Index outputs, bool may_be_constant = true) {
  const Job& job = work.job();
  const bool constant = may_be_constant && job.direction == Direction::inference;
  work.declare_weights("weights", weights, constant);
  const DType bias_type = detail::is_floating(job.types.source()) ? job.types.source() : DType::f32;
  if (job.has_bias()) work.declare_weights("bias", {bias_type, outputs}, constant);
}

/// The options of an op whose result has this type.
template <class Options>
Options giving(DType result, DType input, Options options) {
  if (result != input) options.output_dtype = result;
  return options;
}

void add_bias_gradient(const Job& job, Workload& work) {
  if (!job.has_bias()) return;
  Sizes axes{0};
  for (Index axis = 2; axis < std::ssize(job.geometry.destination); ++axis) axes.push_back(axis);
  work.call(giving(work.spec("bias").dtype, job.types.destination, Sum{.axes = Dims(axes)}), {"diff_dst"},
            {"diff_bias"});
}

void read_convolution(std::string_view text, Job& job) {
  const bool transposed = job.driver == "deconv";
  Keys keys(text);
  const Index batch = keys.batch(job);
  const Index inputs = keys.required("ic");
  const Index outputs = keys.required("oc");
  Geometry& geometry = job.geometry = {.sources = {{batch, inputs}}, .destination = {batch, outputs}};
  read_window(keys, transposed, geometry);
  const Index groups = geometry.groups = keys.optional("g", 1).value_or(1);
  keys.require_all_read(job);
  require(inputs % groups == 0 && outputs % groups == 0, "g{} must divide both ic{} and oc{}", groups, inputs, outputs);
  geometry.weights = transposed ? Sizes{inputs, outputs / groups} : Sizes{outputs, inputs / groups};
  for (const Index size : geometry.window.kernel) geometry.weights.push_back(size);
}

/// oneDNN gives grouped weights a first axis for the groups, which we fold into the output channels.
std::string without_group_axis(std::string tag) {
  require(tag.find("ab") != std::string::npos, "the tag {} parts the groups from the output channels", tag);
  std::erase(tag, 'a');
  for (char& letter : tag) --letter;
  return tag;
}

/// Returns the options of the convolution.
Conv declare_convolution(const Job& job, Workload& work) {
  const Geometry& geometry = job.geometry;
  const std::string& tag = job.tags.weights;
  const bool names_groups = geometry.groups > 1 && tag.size() == geometry.weights.size() + 1;
  work.declare_data("axb", false);
  declare_weights_and_bias(
      work, spec_of(job.types.weights, geometry.weights, names_groups ? without_group_axis(tag) : tag, "axb"),
      geometry.destination[1]);
  const ConvAlgorithm algorithm = job.algorithm() == "direct" ? ConvAlgorithm::direct : ConvAlgorithm::automatic;
  return with_window(geometry.window, Conv{.groups = geometry.groups, .algorithm = algorithm});
}

void add_conv(const Job& job, Workload& work) {
  const Conv conv = declare_convolution(job, work);
  if (is_quantized(job)) {
    return call_quantized(work, QuantizedConv{conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_end},
                          "weights", job.geometry.destination[1]);
  }
  if (job.forward())
    return call_with_post_ops(work, giving(job.types.destination, job.types.source(), conv), {"src", "weights", "bias"},
                              {"dst"});
  if (job.direction == Direction::backward_data) {
    return work.call(ConvBackwardData{conv}, {"diff_dst", "weights", "src"}, {"diff_src"});
  }
  work.call(ConvBackwardWeight{conv}, {"diff_dst", "src", "weights"}, {"diff_weights"});
  add_bias_gradient(job, work);
}

/// The gradients are calls of the convolution that goes from the destination to the source.
void add_deconv(const Job& job, Workload& work) {
  const Conv conv = declare_convolution(job, work);
  if (job.direction == Direction::backward_data)
    return work.call(giving(job.types.source(), job.types.destination, conv), {"diff_dst", "weights"}, {"diff_src"});
  if (!job.forward()) {
    work.call(ConvBackwardWeight{conv}, {"src", "diff_dst", "weights"}, {"diff_weights"});
    return add_bias_gradient(job, work);
  }
  // Where `with_window` has rounded the padding at the end up, `output_padding` gives the difference back.
  Dims output_padding = conv.padding_end.empty() ? conv.padding : conv.padding_end;
  for (int axis = 0; axis < output_padding.size(); ++axis) {
    output_padding[axis] -= job.geometry.window.padding_end[static_cast<std::size_t>(axis)];
  }
  const ConvTranspose transpose{.stride = conv.stride,
                                .padding = conv.padding,
                                .dilation = conv.dilation,
                                .groups = conv.groups,
                                .padding_end = conv.padding_end,
                                .algorithm = conv.algorithm,
                                .output_padding = output_padding};
  call_with_post_ops(work, giving(job.types.destination, job.types.source(), transpose), {"src", "weights", "bias"},
                     {"dst"});
}

/// Old logs add the result's shape.
void read_matmul(std::string_view text, Job& job) {
  std::vector<Sizes> shapes = parse_shapes(text);
  require(shapes.size() == 2 || shapes.size() == 3, "--matmul takes two shapes, as in 4x8:8x8");
  const Sizes& a = shapes[0];
  const Sizes& b = shapes[1];
  require(a.size() >= 2 && a.size() == b.size(), "both sides need the same number of axes, and at least two");
  const std::size_t batch_axes = a.size() - 2;
  require(a.back() == b[batch_axes], "the left side has {} columns, but the right side has {} rows", a.back(),
          b[batch_axes]);
  Sizes result = broadcast(std::span(a).first(batch_axes), std::span(b).first(batch_axes));
  result.insert(result.end(), {a[batch_axes], b.back()});
  require(shapes.size() == 2 || shapes[2] == result, "the result is {}, not {}", Dims(result), Dims(shapes.back()));
  replace_batch(job, std::span(shapes).first(batch_axes > 0 ? 2 : 1));
  if (job.batch != 0) result[0] = job.batch;
  job.geometry = {.sources = {a}, .weights = b, .destination = result};
}

void add_matmul(const Job& job, Workload& work) {
  if (job.weight_only()) return add_weight_only_matmul(job, work);
  const Sizes& weights = job.geometry.weights;
  work.declare_data("abx", false);
  declare_weights_and_bias(work, spec_of(job.types.weights, weights, job.tags.weights), weights.back(),
                           weights.size() == 2);
  if (is_quantized(job)) return call_quantized(work, QuantizedMatmul{}, "weights", weights.back());
  call_with_post_ops(work, giving(job.types.destination, job.types.source(), Matmul{}), {"src", "weights", "bias"},
                     {"dst"});
}

void read_matmul_log(LogLine& line) {
  // Weights that oneDNN was given plain were packed inside its clock, so they are inside ours.
  line.add("dir", line.tensor("wei").tag.empty() ? "FWD_I" : "FWD_D");
  line.add_weighted_data();
  const std::string_view flags = line.has_tensor("bia") ? line.tensor("bia").flags : "";
  if (const std::size_t at = flags.find("_mask"); at != std::string_view::npos) {
    const std::int64_t mask = parse_integer(flags.substr(at + 5));
    const std::size_t last_axis = std::min<std::size_t>(split(split(line.problem, ':')[0], 'x').size() - 1, 62);
    require((mask & ~(std::int64_t{1} << last_axis)) == 0, "only a bias along the columns is supported");
  }
}

/// It sums over channels and pixels alike, so they become one axis, however they are ordered.
void read_inner_product(std::string_view text, Job& job) {
  Keys keys(text);
  const Sizes image = keys.image(job);
  const Index outputs = keys.required("oc");
  keys.require_all_read(job);
  Index inputs = 1;
  for (const Index size : std::span(image).subspan(1)) inputs = detail::checked_multiply(inputs, size);
  job.geometry = {.sources = {{image[0], inputs}}, .weights = {outputs, inputs}, .destination = {image[0], outputs}};
  for (std::string* tag : {job.tags.sources.data(), &job.tags.weights, &job.tags.destination}) {
    if (*tag != "any") *tag = tag->starts_with('a') ? "ab" : tag->ends_with('a') ? "ba" : *tag;
  }
}

void add_inner_product(const Job& job, Workload& work) {
  const Sizes& weights = job.geometry.weights;
  work.declare_data("abx", false);
  declare_weights_and_bias(work, spec_of(job.types.weights, weights, job.tags.weights), weights[0]);
  if (is_quantized(job)) return call_quantized(work, QuantizedMatmul{}, work.transposed("weights"), weights[0]);
  if (job.forward())
    return call_with_post_ops(work, giving(job.types.destination, job.types.source(), Linear{}),
                              {"src", "weights", "bias"}, {"dst"});
  if (job.direction == Direction::backward_data)
    return work.call(giving(job.types.source(), job.types.destination, Matmul{}), {"diff_dst", "weights"},
                     {"diff_src"});
  work.call(giving(job.types.weights, job.types.destination, Matmul{}), {work.transposed("diff_dst"), "src"},
            {"diff_weights"});
  add_bias_gradient(job, work);
}

std::vector<Option> convolution_options() {
  return {direction_option(weighted_directions), word_option("alg", "auto direct"), bias_option(), weights_tag_option(),
          post_ops_option()};
}

}  // namespace

Driver conv_driver() {
  return {.name = "conv",
          .example = "mb1ic64oc64_ih56kh3ph1",
          .primitives = "convolution",
          .options = with_quantization_options(convolution_options()),
          .read_problem = read_convolution,
          .add_calls = add_conv,
          .read_log = [](LogLine& line) { line.add_weighted_data(); }};
}

Driver deconv_driver() {
  return {.name = "deconv",
          .example = "mb1ic64oc32_ih28kh4sh2ph1",
          .primitives = "deconvolution",
          .options = convolution_options(),
          .read_problem = read_convolution,
          .add_calls = add_deconv,
          // Its weights have other axes in oneDNN.
          .read_log = [](LogLine& line) { line.add_weighted_data(false); }};
}

Driver matmul_driver() {
  return {.name = "matmul",
          .example = "128x768:768x3072",
          .primitives = "matmul",
          .options = with_weight_options(with_quantization_options(
              {direction_option("FWD_I FWD_D FWD_B"), bias_option(), weights_tag_option(), post_ops_option()})),
          .read_problem = read_matmul,
          .add_calls = add_matmul,
          .read_log = read_matmul_log};
}

Driver inner_product_driver() {
  return {.name = "ip",
          .example = "mb64ic800oc500",
          .primitives = "inner_product",
          .options = with_quantization_options(
              {direction_option(weighted_directions), bias_option(), weights_tag_option(), post_ops_option()}),
          .read_problem = read_inner_product,
          .add_calls = add_inner_product,
          .read_log = [](LogLine& line) { line.add_weighted_data(); }};
}

}  // namespace ranvier::tools

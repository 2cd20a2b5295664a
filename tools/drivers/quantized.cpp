#include "drivers/quantized.hpp"

#include <cmath>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "bench/text.hpp"
#include "drivers/functions.hpp"

namespace ranvier::tools {
namespace {

using detail::Index;
using detail::require;

/// One part of an attribute, such as `wei:per_oc` or `src:common:0.5`.
struct Parameter {
  std::string tensor;
  bool per_channel;
  std::optional<double> value;
};

std::vector<Parameter> parse_parameters(std::string_view text) {
  std::vector<Parameter> parameters;
  if (text.empty()) return parameters;
  for (const std::string_view part : split(text, '+')) {
    const std::vector<std::string_view> words = split(part, ':');
    const bool named = (words.size() == 2 || words.size() == 3) && first_spelling("src src1 wei dst", words[0]);
    require(named && (words[1] == "common" || part == "wei:per_oc"),
            "'{}' is not supported; there are src, src1, wei and dst, each with :common[:VALUE], and wei:per_oc", part);
    const std::string tensor = lower_case(words[0]);
    const std::string name = tensor == "wei" ? "weights" : tensor == "src1" ? "src_1" : tensor;
    parameters.push_back(
        {name, words[1] == "per_oc", words.size() == 3 ? std::optional(parse_real(words[2])) : std::nullopt});
  }
  return parameters;
}

void set_parameters(const Option& option, std::string_view text, Job& job) {
  parse_parameters(text);
  job.words[option.name] = text;
}

std::vector<Parameter> parameters_of(const Job& job, std::string_view option, std::string_view usual) {
  return parse_parameters(job.words.contains(option) ? job.words.at(option) : usual);
}

Workload::Declared& declare(Workload& work, const Parameter& parameter, std::string_view suffix, DType dtype,
                            Index channels) {
  require(work.has(parameter.tensor), "--{} has no tensor {} to quantise", work.job().driver, parameter.tensor);
  Workload::Declared& declared =
      work.declare(parameter.tensor + std::string(suffix), {dtype, parameter.per_channel ? channels : 1});
  declared.constant = parameter.tensor == "weights" && work.tensor("weights").constant;
  if (parameter.value) declared.low = declared.high = *parameter.value;
  return declared;
}

void declare_quantization(Workload& work, std::string_view usual_scales, Index channels = 1, Index terms = 1) {
  const Job& job = work.job();
  for (const Parameter& scale : parameters_of(job, "attr-scales", usual_scales)) {
    Workload::Declared& declared = declare(work, scale, "_scale", DType::f32, channels);
    if (scale.value) continue;
    // These make results of about 1, and spread them over most of 8 bits.
    declared.low = scale.tensor == "weights" ? 0.006 / std::sqrt(static_cast<double>(terms + 1)) : 0.01;
    declared.high = 2 * declared.low;
  }
  for (const Parameter& zero_point : parameters_of(job, "attr-zero-points", "")) {
    declare(work, zero_point, "_zero_point", work.spec(zero_point.tensor).dtype, channels);
  }
}

/// `quantized`, with the job's post-op as its bounds.
Op bounded(Op quantized, const Job& job) {
  for (const PostOp& post_op : job.post_ops) {
    const Op op = post_op.kind == PostOp::Kind::eltwise ? *op_of(post_op) : Op("add");
    require(job.post_ops.size() == 1 && (op.name() == "relu" || op.name() == "clip"),
            "an 8-bit result takes one post-op, relu or clip");
    quantized.set("min", post_op.alpha);
    if (op.name() == "clip") quantized.set("max", post_op.beta);
  }
  return quantized;
}

}  // namespace

std::vector<Option> with_scale_options(std::vector<Option> options) {
  options.push_back({"attr-scales", set_parameters, "TENSOR:POLICY+..."});
  options.push_back({"attr-zero-points", set_parameters, "TENSOR:POLICY+..."});
  return options;
}

std::vector<Option> with_quantization_options(std::vector<Option> options) {
  options = with_scale_options(std::move(options));
  options.push_back(word_option("weight-bits", "8 7"));
  return options;
}

void call_quantized(Workload& work, Op product, const Binding& weights, Index channels) {
  const Job& job = work.job();
  require(job.forward(), "8-bit products have only the forward directions");
  for (const char* name : {"src", "weights"}) {
    Workload::Declared& values = work.change(name);
    const double count = name == weights.name && job.words.at("weight-bits") == "7" ? 128 : 256;
    values.low = values.spec.dtype == DType::u8 ? 0 : -count / 2;
    values.high = values.low + count - 1;
  }

  const DType result = job.types.destination;
  const bool gives_bytes = detail::bytes_of(result) == 1;
  const std::string_view usual_scales = result == DType::i32 ? ""
                                        : gives_bytes        ? "src:common+wei:per_oc+dst:common"
                                                             : "src:common+wei:per_oc";
  const Sizes& sizes = job.geometry.weights;
  const Index terms = job.driver == "matmul" ? sizes[sizes.size() - 2] : detail::element_count(Dims(sizes)) / channels;
  declare_quantization(work, usual_scales, channels, terms);

  product.set("output_dtype", std::string(to_string(result)));
  const Bindings inputs{"src",       weights,          "bias",      "weights_scale", "weights_zero_point",
                        "src_scale", "src_zero_point", "dst_scale", "dst_zero_point"};
  if (!gives_bytes) return call_with_post_ops(work, product, inputs, {"dst"});
  work.call(bounded(product, job), inputs, {"dst"});
}

bool has_scale_options(const Job& job) {
  return job.words.contains("attr-scales") || job.words.contains("attr-zero-points");
}

void call_quantized_add(Workload& work) {
  const Job& job = work.job();
  declare_quantization(work, "");
  work.call(
      bounded(op_named("quantized_add", {{"output_dtype", std::string(to_string(job.types.destination))}}), job),
      {"src", "src_1", "src_scale", "src_zero_point", "src_1_scale", "src_1_zero_point", "dst_scale", "dst_zero_point"},
      {"dst"});
}

void call_quantized_reorder(Workload& work) {
  const DType result = work.job().types.destination;
  const bool quantizes = detail::bytes_of(result) == 1;
  const std::string side = quantizes ? "dst" : "src";
  const std::string other = quantizes ? "src" : "dst";
  declare_quantization(work, "");
  require(!work.has(other + "_scale") && !work.has(other + "_zero_point"),
          "only {} may have a scale or a zero point here", side);
  work.call(op_named(quantizes ? "quantize" : "dequantize", {{"output_dtype", std::string(to_string(result))}}),
            {"src", side + "_scale", side + "_zero_point"}, {"dst"});
}

}  // namespace ranvier::tools

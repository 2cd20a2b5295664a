#include "drivers/weight_only.hpp"

#include "base/format.hpp"
#include "base/math.hpp"
#include "bench/notation.hpp"
#include "drivers/functions.hpp"

namespace ranvier::tools {

using detail::ceil_div;
using detail::Index;
using detail::require;

std::vector<Option> with_weight_options(std::vector<Option> options) {
  options.insert(options.end(), {integer_option("wei-group", "0"), word_option("wei-scales", "f32 bf16 f16"),
                                 word_option("wei-zero-points", "none common per_group"),
                                 word_option("quantize-src", "false true"), word_option("cold-cache", "none wei")});
  return options;
}

void add_weight_only_matmul(const Job& job, Workload& work) {
  const Sizes& shape = job.geometry.weights;
  require(shape.size() == 2, "quantised weights under float activations must have two axes");
  require(!job.words.contains("attr-scales") && !job.words.contains("attr-zero-points"),
          "under float activations, weights take --wei-group, --wei-scales and --wei-zero-points");
  const Index bits = job.nibble_weights ? 4 : 8;
  const Index group_size = job.integer("wei-group");
  const Index n = shape[1];
  const Index groups = group_size > 0 ? ceil_div(shape[0], group_size) : 1;
  const bool along_k = order_of(job.tags.weights == "any" ? "ba" : job.tags.weights, 2)[1] == 0;
  require(along_k || bits == 8, "4-bit weights are packed along k, so their tag is any or ba");

  const bool constant = job.direction == Direction::inference;
  const auto declare_bytes = [&](const std::string& name, const Sizes& sizes, std::string_view tag) -> auto& {
    Workload::Declared& bytes = work.declare_weights(name, spec_of(job.types.weights, sizes, tag), constant);
    bytes.low = job.types.weights == DType::i8 ? -128 : 0;
    bytes.high = bytes.low + 255;
    return bytes;
  };
  work.declare_data("abx", false);
  declare_bytes("weights", {n, ceil_div(shape[0] * bits, 8)}, along_k ? "ab" : "ba");
  Workload::Declared& scales = work.declare_weights(
      "weight_scales", spec_of(parse_type(job.words.at("wei-scales")), {n, groups}, "ab"), constant);
  scales.low = 0.002;
  scales.high = 0.02;
  if (const std::string& kind = job.words.at("wei-zero-points"); kind == "per_group") {
    declare_bytes("weight_zero_points", {n, ceil_div(groups * bits, 8)}, "ab");
  } else if (kind == "common") {
    Workload::Declared& middle = declare_bytes("weight_zero_points", {}, "abx");
    middle.low = middle.high = job.types.weights == DType::i8 ? 0 : 1 << (bits - 1);
  }
  if (job.has_bias()) work.declare_weights("bias", {job.types.source(), n}, constant);

  const Op op = op_named("weight_only_linear", {{"bits", bits},
                                                {"group_size", group_size},
                                                {"quantize_input", job.words.at("quantize-src") == "true"},
                                                {"output_dtype", std::string(to_string(job.types.destination))}});
  call_with_post_ops(work, op, {"src", "weights", "weight_scales", "weight_zero_points", "bias"}, {"dst"});
}

}  // namespace ranvier::tools

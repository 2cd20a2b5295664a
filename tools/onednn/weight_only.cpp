// oneDNN's weight decompression.
#include <stdexcept>

#include "onednn/counterparts.hpp"

namespace ranvier::tools::onednn {
namespace {

using dnnl::memory;

/// oneDNN has the groups first. Its zero points are not packed here, since it takes bytes for every type of weight.
memory zero_points_of(const Job& job, const PeerTensor& ours, const memory::dims& shape, const dnnl::engine& engine) {
  const bool is_signed = ours.dtype == DType::i8;
  memory theirs({shape, is_signed ? memory::data_type::s8 : memory::data_type::u8, memory::format_tag::ab}, engine);
  const auto* from = static_cast<const std::uint8_t*>(ours.data);
  auto* to = static_cast<std::uint8_t*>(theirs.get_data_handle());
  for (std::int64_t group = 0; group < shape[0]; ++group) {
    for (std::int64_t column = 0; column < shape[1]; ++column) {
      const int byte =
          from[(ours.shape.empty() ? 0 : column * ours.strides[0]) + (job.nibble_weights ? group / 2 : group)];
      const int nibble = byte >> (group % 2 * 4) & 15;
      *to++ = static_cast<std::uint8_t>(!job.nibble_weights ? byte : is_signed ? (nibble ^ 8) - 8 : nibble);
    }
  }
  return theirs;
}

}  // namespace

void set_up_weight_decompression(const Job& job, Plan& plan) {
  const std::int64_t k = job.geometry.weights[0];
  if (job.words.at("quantize-src") == "true") throw std::runtime_error("oneDNN has no counterpart of --quantize-src");
  if (job.nibble_weights && k % 2 != 0) throw std::runtime_error("oneDNN needs an even k for 4-bit weights");
  PeerTensor& weights = plan.tensor("weights");
  weights.shape = job.geometry.weights;
  weights.strides = job.nibble_weights ? Sizes{1, k} : Sizes{weights.strides[1], weights.strides[0]};
  weights.nibbles = job.nibble_weights;

  dnnl::primitive_attr& attributes = plan.attributes();
  const DType type = job.types.source();
  attributes.set_fpmath_mode(type == DType::bf16  ? dnnl::fpmath_mode::bf16
                             : type == DType::f16 ? dnnl::fpmath_mode::f16
                                                  : dnnl::fpmath_mode::strict,
                             true);

  PeerTensor& scales = plan.tensor("weight_scales");
  std::swap(scales.shape[0], scales.shape[1]);
  std::swap(scales.strides[0], scales.strides[1]);
  scales.any_layout = true;
  const bool grouped = scales.shape[0] > 1;
  const int mask = grouped ? 3 : 2;
  const memory::dims groups = grouped ? memory::dims{job.integer("wei-group"), 1} : memory::dims{};
  // Narrow scales would leave it with its reference code.
  const memory::data_type scale_type = memory::data_type::f32;
  attributes.set_scales(DNNL_ARG_WEIGHTS, mask, groups, scale_type);
  plan.bind(DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS,
            plan.input("weight_scales", {scales.shape, scale_type, memory::format_tag::ab}));

  if (!plan.has("weight_zero_points")) return;
  const PeerTensor& ours = plan.tensor("weight_zero_points");
  const bool common = ours.shape.empty();
  const memory zero_points = zero_points_of(job, ours, common ? Sizes{1, 1} : scales.shape, plan.engine());
  attributes.set_zero_points(DNNL_ARG_WEIGHTS, common ? 0 : mask, common ? memory::dims{} : groups,
                             zero_points.get_desc().get_data_type());
  plan.bind(DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_WEIGHTS, zero_points);
  plan.count_as_weights(zero_points);
}

}  // namespace ranvier::tools::onednn

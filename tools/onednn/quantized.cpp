// Scales and zero points, which oneDNN takes as attributes.
#include <algorithm>
#include <utility>

#include "onednn/plan.hpp"

namespace ranvier::tools::onednn {

void Plan::add_quantization() {
  if (!job_.words.contains("weight-bits") && job_.driver != "binary" && job_.driver != "reorder") return;
  const int last_axis = static_cast<int>(job_.geometry.weights.size()) - 1;
  const int channel_mask = job_.driver == "matmul" ? 1 << last_axis : job_.geometry.groups > 1 ? 3 : 1;
  const auto mask_of = [&](const std::string& name) { return tensors_.at(name).shape[0] > 1 ? channel_mask : 0; };

  for (const auto& [name, argument] : {std::pair<std::string, int>{"src", DNNL_ARG_SRC},
                                       {"src_1", DNNL_ARG_SRC_1},
                                       {"weights", DNNL_ARG_WEIGHTS},
                                       {"dst", DNNL_ARG_DST}}) {
    if (const std::string scale = name + "_scale"; has(scale)) {
      attributes_.set_scales_mask(argument, mask_of(scale));
      bind(DNNL_ARG_ATTR_SCALES | argument, given(scale));
    }
    if (const std::string zero_point = name + "_zero_point"; has(zero_point)) {
      attributes_.set_zero_points_mask(argument, mask_of(zero_point));
      const dnnl::memory::desc integers(tensors_.at(zero_point).shape, dnnl::memory::data_type::s32,
                                        dnnl::memory::format_tag::a);
      bind(DNNL_ARG_ATTR_ZERO_POINTS | argument, converted(given(zero_point), integers));
    }
  }
}

}  // namespace ranvier::tools::onednn

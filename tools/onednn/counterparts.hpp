// oneDNN's side of each driver.
#pragma once

#include <string_view>
#include <vector>

#include "onednn/plan.hpp"

namespace ranvier::tools::onednn {

struct Counterpart {
  std::string_view driver;
  void (*set_up)(const Job& job, Plan& plan);
  /// Those that are worth a try.
  std::vector<Layouts> layouts{{}};
  /// Whether the kernel that oneDNN calls `ref` is built on fast ones, and so may win.
  bool reference_is_fast = false;
};

std::vector<Counterpart> contraction_counterparts();
std::vector<Counterpart> elementwise_counterparts();
std::vector<Counterpart> norm_counterparts();
std::vector<Counterpart> recurrent_counterparts();

/// Sets the attributes and the tensors of a matmul whose weights alone are integers.
void set_up_weight_decompression(const Job& job, Plan& plan);

/// For a primitive on images that cannot be asked what it prefers.
inline std::vector<Layouts> image_layouts() {
  using enum Layouts::Choice;
  return {{given}, {channels_last}, {blocks_of_16}, {blocks_of_8}};
}

inline dnnl::prop_kind forward_kind(const Job& job) {
  return job.direction == Direction::inference ? dnnl::prop_kind::forward_inference : dnnl::prop_kind::forward_training;
}

inline float float_of(const Job& job, std::string_view name) { return static_cast<float>(job.real(name)); }

dnnl::algorithm eltwise_algorithm(std::string_view name);
dnnl::algorithm binary_algorithm(std::string_view name);

}  // namespace ranvier::tools::onednn

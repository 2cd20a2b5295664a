// clip_by_global_norm.
#include <cmath>
#include <limits>
#include <ranvier/ops/optimizer.hpp>

#include "ops/definition.hpp"
#include "ops/optimizer.hpp"

namespace ranvier::detail {
namespace {

constexpr double largest_element_order = std::numeric_limits<double>::infinity();

void infer_clipping(const ClipByGlobalNorm& options, Specs gradients, SpecList& outputs) {
  require(options.max_norm >= 0, "max_norm must be at least 0, but is {}", options.max_norm);
  require(options.order == 1 || options.order == 2 || options.order == largest_element_order,
          "order must be 1, 2 or infinity, but is {}", options.order);
  TensorSpec norm{DType::f32};
  for (const TensorSpec& gradient : gradients) {
    require_floating("gradients", gradient);
    if (gradient.dtype == DType::f64) norm.dtype = DType::f64;
  }
  outputs.push_back(norm);
}

void clipping_reference(const ClipByGlobalNorm& options, Arrays gradients, Arrays outputs) {
  double& norm = outputs[0][0];
  for (const Array& gradient : gradients) {
    for (const double value : gradient.values) {
      const double term = options.order == 2 ? value * value : std::abs(value);
      norm = options.order == largest_element_order ? larger_norm(norm, term) : norm + term;
    }
  }
  if (options.order == 2) norm = std::sqrt(norm);
  const double factor = clipping_factor(options.max_norm, norm);
  for (Array& gradient : gradients) {
    for (double& value : gradient.values) value *= factor;
  }
}

std::vector<Sample> clipping_samples() {
  return {{ClipByGlobalNorm{}, {{Dims{67}}, {{0, 3}}, {{3, 5}}, {Dims{}}}},
          {ClipByGlobalNorm{100, 1}, {{{4, 19}}}},
          {ClipByGlobalNorm{0.5, largest_element_order}, {{{20, 1, 5, 5}}, {Dims{20}}}},
          {ClipByGlobalNorm{}, {{Dims{100}, DType::f32, -1e30, 1e30}}}};
}

Sample random_clipping_sample(Random& random) {
  Sample sample{ClipByGlobalNorm{random.pick({0.1, 1.0, 10.0}), random.pick({1.0, 2.0, largest_element_order})}, {}};
  sample.inputs.resize(static_cast<std::size_t>(random.integer(1, 4)));
  for (SampleInput& input : sample.inputs) {
    for (Index axis = random.integer(0, 3); axis > 0; --axis) input.shape.push_back(random.integer(1, 11));
  }
  return sample;
}

}  // namespace

OpRecord clip_by_global_norm_record() {
  return make_record(Definition<ClipByGlobalNorm>{
      .doc = "Returns the norm of all the gradients together, and multiplies each in place by min(max_norm / (norm + "
             "1e-6), 1). The norm is summed in double precision. A NaN makes it and all the gradients NaN.",
      .inputs = {{.name = "gradients", .doc = "Any shapes.", .list = true, .mutated = true}},
      .outputs = {{"norm", "Before clipping. Of rank 0, and f32, or f64 if a gradient is."}},
      .options = {{"max_norm", &ClipByGlobalNorm::max_norm, "The norm that the gradients are limited to."},
                  {"order", &ClipByGlobalNorm::order, "Which norm: 1, 2 or infinity."}},
      .infer = infer_clipping,
      .reference = clipping_reference,
      .samples = clipping_samples,
      .random_sample = random_clipping_sample});
}

}  // namespace ranvier::detail

#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/norm.hpp>
#include <ranvier/ops/reduce.hpp>

#include "base/shape.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

double epsilon_of(const Context& node) { return node.real("epsilon", 1e-5); }

Results batch_norm(Context& node) {
  const Tensor input = node.input(0);
  const DType wide = input.dtype() == DType::f64 ? DType::f64 : DType::f32;
  const auto parameter = [&](int index) {
    const Tensor given = as_type(node.input(index), wide);
    return given.rank() == 1 ? given : given.reshape(-1);
  };
  // Without `spatial`, which old opsets have, each pixel is a channel.
  const bool flat = input.rank() == 1 || !node.flag("spatial", true);
  const Tensor x = flat ? input.reshape({input.size(0), product_of(part_of(input.shape(), 1, input.rank()))}) : input;
  const auto normalized = [&](const Tensor& mean, const Tensor& variance) {
    const Tensor y =
        batch_norm_inference(x, mean, variance, parameter(1), parameter(2), {}, {.epsilon = epsilon_of(node)});
    return flat ? y.reshape(input.shape()) : y;
  };
  if (!node.flag("training_mode")) return {normalized(parameter(3), parameter(4))};

  Dims axes = 0;
  for (int axis = 2; axis < x.rank(); ++axis) axes.push_back(axis);
  const Tensor batch_mean = mean(as_type(x, wide), {axes});
  const Tensor batch_variance = variance(as_type(x, wide), {.axes = axes, .correction = 0});
  const double momentum = node.real("momentum", 0.9);
  const auto running = [&](int index, const Tensor& batch) {
    return as_type(parameter(index) * momentum + batch * (1 - momentum), node.input(index).dtype());
  };
  return {normalized(batch_mean, batch_variance), running(3, batch_mean), running(4, batch_variance)};
}

Results instance_norm(Context& node) {
  return {ranvier::instance_norm(node.input(0), node.input(1), node.input(2), {epsilon_of(node)})};
}

Results group_norm(Context& node) {
  const Tensor x = node.input(0);
  const Index groups = node.integer("num_groups");
  // Opset 18 has a scale and a bias for each group.
  const auto per_channel = [&](const Tensor& given) {
    if (node.opset() >= 21) return given;
    return given.unsqueeze(1).broadcast_to({groups, Size(x.size(1)) / groups}).reshape({x.size(1)});
  };
  return {ranvier::group_norm(x, per_channel(node.input(1)), per_channel(node.input(2)), {groups, epsilon_of(node)})};
}

/// The axes from `axis` on, and the scale and bias if they have just those sizes. ONNX lets them be broadcast.
struct Trailing {
  explicit Trailing(Context& node) : x(node.input(0)), scale(node.input(1)), bias(node.optional_input(2)) {
    const int first = checked_axis(node.integer("axis", -1), x.rank());
    for (int axis = first; axis < x.rank(); ++axis) axes.push_back(axis - x.rank());
    const Dims sizes = part_of(x.shape(), first, x.rank());
    // An open size that meets a weight of more than one element can only be that long.
    const auto fits = [&](const Tensor& parameter) {
      const auto same = [](Index size, Index given) { return size == given || (is_token(size) && given > 1); };
      return !parameter.defined() ||
             (parameter.dtype() == x.dtype() && std::ranges::equal(sizes, parameter.shape(), same));
    };
    if (fits(scale) && fits(bias)) return;
    std::swap(scale, late_scale);
    std::swap(bias, late_bias);
  }

  Tensor finished(const Tensor& y) const {
    if (!late_scale.defined()) return y;
    const Tensor scaled = as_type(y, late_scale.dtype()) * late_scale;
    return late_bias.defined() ? scaled + late_bias : scaled;
  }

  Tensor x;
  Dims axes;
  Tensor scale;
  Tensor bias;
  Tensor late_scale;
  Tensor late_bias;
};

Results layer_norm(Context& node) {
  const Trailing norm(node);
  const NormResult result = layer_norm_with_statistics(norm.x, norm.scale, norm.bias, {norm.axes, epsilon_of(node)});
  Results results{norm.finished(result.output)};
  if (node.output_count() == 1) return results;
  const DType stash = node.dtype("stash_type", DType::f32);
  results.emplace_back(as_type(result.mean, stash));
  results.emplace_back(as_type(result.inverse_deviation, stash));
  return results;
}

Results rms_norm(Context& node) {
  const Trailing norm(node);
  return {norm.finished(ranvier::rms_norm(norm.x, norm.scale, {norm.axes, epsilon_of(node)}))};
}

Results local_response_norm(Context& node) {
  const LocalResponseNorm options{node.integer("size"), node.real("alpha", 1e-4), node.real("beta", 0.75),
                                  node.real("bias", 1)};
  if (options.size % 2 != 0) return {ranvier::local_response_norm(node.input(0), options)};
  // ONNX puts the longer half of an even window after the element, and PyTorch before it.
  return {reversed(ranvier::local_response_norm(reversed(node.input(0), 1), options), 1)};
}

Results lp_norm(Context& node) {
  const Tensor x = node.input(0);
  const Tensor norm = vector_norm(x, {node.integer("axis", -1), true, static_cast<double>(node.integer("p", 2))});
  return {x / where(equal(norm, scalar(0, x.dtype())), scalar(1, x.dtype()), norm)};
}

Results mean_variance_norm(Context& node) {
  const Tensor x = node.input(0);
  const Dims axes = node.has("axes") ? dims_of(node.integers("axes")) : Dims{0, 2, 3};
  return {(x - mean(x, {axes, true})) / (sqrt(variance(x, {axes, true, 0})) + 1e-9)};
}

}  // namespace

std::span<const Rule> norm_rules() {
  static constexpr Rule rules[] = {
      {"BatchNormalization", batch_norm},
      {"GroupNormalization", group_norm},
      {"InstanceNormalization", instance_norm},
      {"LRN", local_response_norm},
      {"LayerNormalization", layer_norm},
      {"LpNormalization", lp_norm},
      {"MeanVarianceNormalization", mean_variance_norm},
      {"RMSNormalization", rms_norm},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx

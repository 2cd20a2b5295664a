// Random numbers and losses.
#include <atomic>
#include <bit>
#include <limits>
#include <random>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/loss.hpp>
#include <ranvier/ops/random.hpp>
#include <ranvier/ops/reduce.hpp>
#include <ranvier/ops/softmax.hpp>

#include "base/lasting.hpp"
#include "graph/tracer.hpp"
#include "io/onnx/rules/elements.hpp"
#include "io/onnx/rules/families.hpp"

namespace ranvier::detail::onnx {
namespace {

/// A random state that differs in each run. A node counts its own runs, so a seed gives one sequence each time that the
/// model is loaded. Only nodes that are deferred share a count.
Tensor next_state(const Context& node) {
  const Index unseeded = lasting_value([] { return Index{std::random_device()()}; });
  static std::atomic<Index> shared_count;
  const Index seed = node.has("seed") ? std::bit_cast<Index>(node.real("seed")) : unseeded;
  if (!node.scope()) return Tensor::from_values({seed, shared_count++}, 2);
  const auto own_count = node.has("seed") ? std::make_shared<std::atomic<Index>>() : nullptr;
  const auto draw = [seed, own_count](TensorList, const HostContext&) -> std::vector<Tensor> {
    return {Tensor::from_values({seed, (own_count ? *own_count : shared_count)++}, 2)};
  };
  const Port state{.dtype = DType::i64, .shape = 2};
  return current_tracer().defer({"next_random_state", draw}, {}, {&state, 1})[0];
}

Results random_numbers(Context& node) {
  const bool like = node.op().ends_with("Like");
  const Dims shape = like ? node.input(0).shape() : dims_of(node.integers("shape"));
  const DType dtype = node.dtype("dtype", like ? node.input(0).dtype() : DType::f32);
  const DType drawn = is_f32_or_narrower(dtype) ? dtype : DType::f32;
  const Tensor values = node.op().starts_with("RandomNormal")
                            ? normal(next_state(node), {shape, node.real("mean", 0), node.real("scale", 1), drawn})
                            : uniform(next_state(node), {shape, node.real("low", 0), node.real("high", 1), drawn});
  return {as_type(restated(values, shape), dtype)};
}

/// A class is drawn as the number of running sums of the probabilities that a uniform number reaches.
Results multinomial(Context& node) {
  const Tensor logits = as_type(node.input(0), DType::f32);
  require(logits.rank() == 2, "input {} must be [batch,classes]", with_open_dims(logits.shape()));
  const Tensor sums = cumulative_sum(softmax(logits)).unsqueeze(1);
  const Dims shape{logits.size(0), node.integer("sample_size", 1), 1};
  const Tensor draws = restated(uniform(next_state(node), {shape}), shape) * sums.slice(2, -1);
  return {as_type(sum(sums.slice(2, 0, -1) <= draws, {.axes = 2}), node.dtype("dtype", DType::i32))};
}

Results class_loss(Context& node) {
  const auto reduction = static_cast<Reduction>(node.choice("reduction", {"mean", "sum", "none"}));
  const Index ignored = node.integer("ignore_index", std::numeric_limits<Index>::min());
  const Tensor x = node.input(0);
  if (node.op() == "NegativeLogLikelihoodLoss") {
    return {negative_log_likelihood(x, node.input(1), node.optional_input(2), {reduction, ignored})};
  }
  return {cross_entropy(x, node.input(1), node.optional_input(2), {reduction, ignored}),
          node.wants(1) ? log_softmax(x, {1}) : Tensor()};
}

}  // namespace

std::span<const Rule> training_rules() {
  static constexpr Rule rules[] = {
      {"Multinomial", multinomial, true},      {"NegativeLogLikelihoodLoss", class_loss},
      {"RandomNormal", random_numbers, true},  {"RandomNormalLike", random_numbers, true},
      {"RandomUniform", random_numbers, true}, {"RandomUniformLike", random_numbers, true},
      {"SoftmaxCrossEntropyLoss", class_loss},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx

#include <algorithm>
#include <ranvier/nn/module.hpp>
#include <unordered_set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "core/access.hpp"
#include "core/storage.hpp"

namespace ranvier::nn {

using detail::require;

namespace {

Tensor as_member(const Tensor& tensor) {
  require(!detail::is_traced(tensor),
          "module: a parameter or a buffer that is made in a trace would not last from run to run; make it before, and "
          "write into it");
  detail::state_of(tensor).storage->set_trained();
  return tensor;
}

}  // namespace

Module::Module() = default;
Module::Module(Module&&) noexcept = default;
Module::~Module() = default;

Tensor Module::forward(const Tensor& /*input*/) {
  detail::fail(ErrorCode::unsupported, "this module is not a function from one tensor to one tensor");
}

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> tensors;
  for (const auto& [name, tensor] : named_parameters()) tensors.push_back(tensor);
  return tensors;
}

NamedTensors Module::named_parameters() const {
  NamedTensors all;
  collect("", false, all);
  std::unordered_set<const void*> seen;
  std::erase_if(all, [&](const auto& named) { return !seen.insert(detail::Access::impl(named.second).get()).second; });
  return all;
}

NamedTensors Module::state() const {
  NamedTensors all;
  collect("", true, all);
  return all;
}

void Module::collect(const std::string& prefix, bool with_buffers, NamedTensors& all) const {
  for (const auto& [name, tensor] : parameters_) all.emplace_back(prefix + name, tensor);
  if (with_buffers) {
    for (const auto& [name, tensor] : buffers_) all.emplace_back(prefix + name, tensor);
  }
  for (const auto& [name, part] : parts_) part->collect(prefix + name + ".", with_buffers, all);
}

void Module::set_training(bool training) {
  training_ = training;
  for (const auto& [name, part] : parts_) part->set_training(training);
}

void Module::set_precision(DType precision) {
  require(precision == DType::f32 || precision == DType::bf16, "module: the precision must be f32 or bf16, but is {}",
          precision);
  precision_ = precision;
  for (const auto& [name, part] : parts_) part->set_precision(precision);
}

void Module::check_new(const std::string& name) const {
  require(!name.empty() && name.find('.') == std::string::npos,
          "module: a name must not be empty or have a dot, but is '{}'", detail::plain_text(name));
  const auto has = [&](const auto& list) {
    return std::ranges::any_of(list, [&](const auto& named) { return named.first == name; });
  };
  require(!has(parameters_) && !has(buffers_) && !has(parts_), "module: it already has a '{}'",
          detail::plain_text(name));
}

Module& Module::add(std::string name, std::shared_ptr<Module> part) {
  check_new(name);
  require(part != nullptr, "module: the part '{}' is null", detail::plain_text(name));
  return *parts_.emplace_back(std::move(name), std::move(part)).second;
}

Tensor Module::add_parameter(std::string name, const Tensor& tensor) {
  check_new(name);
  if (tensor.defined()) parameters_.emplace_back(std::move(name), as_member(tensor).set_requires_grad());
  return tensor;
}

Tensor Module::add_buffer(std::string name, const Tensor& tensor) {
  check_new(name);
  if (tensor.defined()) buffers_.emplace_back(std::move(name), as_member(tensor));
  return tensor;
}

void WeightedLayer::set_weight(const Tensor& weight) {
  require(weight_.defined(), "set_weight: the layer has no weight");
  require(weight.dtype() == weight_.dtype() && weight.shape() == weight_.shape(),
          "set_weight: weight is {}, but must have the type and shape of the layer's, {}", weight.spec(),
          weight_.spec());
  weight_ = as_member(weight).set_requires_grad(weight.requires_grad());  // It refuses what is not a leaf.
  std::ranges::find(parameters_, "weight", &NamedTensors::value_type::first)->second = weight;
}

void WeightedLayer::add_weights(const Tensor& weight, const Tensor& bias) {
  weight_ = add_parameter("weight", weight);
  bias_ = add_parameter("bias", bias);
}

}  // namespace ranvier::nn

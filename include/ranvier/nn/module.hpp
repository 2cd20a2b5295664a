// What every layer and network is: a tree of named tensors, with a function.
#pragma once

#include <ranvier/export.h>

#include <concepts>
#include <cstdint>
#include <memory>
#include <ranvier/tensor.hpp>
#include <string>
#include <utility>
#include <vector>

namespace ranvier::nn {

/// Tensors by dotted name, such as "features.0.weight", in the order in which they were added. They are the owner's own
/// tensors, and not copies.
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// The random state (see ops/random.hpp) that initialisers and `Dropout` draw from. All CPU engines share one. Each
/// GPU engine has its own, which starts as a copy of that. This is the current engine's.
RANVIER_API Tensor generator();
/// Sets every generator, in place, to `random_state(value)`. It starts with 0.
RANVIER_API void seed(std::int64_t value);

/// A network adds its parts in its constructor, and overrides `forward`:
///
///   struct Block : nn::Module {
///     nn::Conv& conv = add("conv", nn::Conv(16, 16, {3, 3}, {.padding = 1}));
///     nn::BatchNorm& norm = add("norm", nn::BatchNorm(16));
///     Tensor forward(const Tensor& x) override { return relu(norm(conv(x)) + x); }
///   };
///
/// A module can be moved, and references to its parts stay good. It cannot be copied.
class RANVIER_API Module {
 public:
  Module();
  Module(Module&&) noexcept;
  Module& operator=(Module&&) = delete;
  virtual ~Module();

  /// Throws unless it is overridden. A module that takes or returns more tensors adds an `operator()` of its own.
  virtual Tensor forward(const Tensor& input);
  Tensor operator()(const Tensor& input) { return forward(input); }

  /// Its own and its parts', each once, however many names it has.
  std::vector<Tensor> parameters() const;
  NamedTensors named_parameters() const;
  /// The parameters and the buffers, under all their names, as in PyTorch's `state_dict`.
  NamedTensors state() const;

  /// Whether dropout drops, and batch norms use and remember the batch's statistics. It starts true.
  bool training() const noexcept { return training_; }
  /// For its parts too.
  void set_training(bool training);

  /// The type of the activations that dense, convolution, embedding, recurrent and attention layers return, and that
  /// the other layers pass on: f32, as at the start, or bf16. Parameters, their gradients and statistics stay f32.
  DType precision() const noexcept { return precision_; }
  /// For its parts too.
  void set_precision(DType precision);

 protected:
  /// A name is not empty, has no dot, and is used once.
  template <std::derived_from<Module> Part>
  Part& add(std::string name, Part part) {
    return static_cast<Part&>(add(std::move(name), std::make_shared<Part>(std::move(part))));
  }
  /// A part that others may share.
  Module& add(std::string name, std::shared_ptr<Module> part);
  /// Makes the tensor a leaf, and returns it. An absent tensor is passed over.
  Tensor add_parameter(std::string name, const Tensor& tensor);
  /// What is saved but not trained.
  Tensor add_buffer(std::string name, const Tensor& tensor);

 private:
  friend class WeightedLayer;
  void check_new(const std::string& name) const;
  void collect(const std::string& prefix, bool with_buffers, NamedTensors& all) const;

  NamedTensors parameters_;
  NamedTensors buffers_;
  std::vector<std::pair<std::string, std::shared_ptr<Module>>> parts_;
  bool training_ = true;
  DType precision_ = DType::f32;
};

/// A layer whose parameters are "weight" and "bias". One that it does not have is absent.
class RANVIER_API WeightedLayer : public Module {
 public:
  const Tensor& weight() const noexcept { return weight_; }
  const Tensor& bias() const noexcept { return bias_; }
  /// Takes another layer's weight, of the same type and shape, in place of its own. One that requires no gradient
  /// stays so. Tie them before making an optimiser.
  void set_weight(const Tensor& weight);

 protected:
  void add_weights(const Tensor& weight, const Tensor& bias = {});

 private:
  Tensor weight_, bias_;
};

}  // namespace ranvier::nn

// What the records of element-wise ops share. Such an op is a Signature and a function of numbers, from which its shape
// rule, its reference and its samples follow.
#pragma once

#include <array>
#include <initializer_list>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/function_ref.hpp"
#include "ops/definition.hpp"

namespace ranvier::detail {

enum class Takes { floats, numbers, booleans, anything };

struct PointwiseInput {
  std::string_view name;
  std::string_view doc;
  /// Where the floats of samples lie.
  double low = -6;
  double high = 6;
};

/// One input, or two of one type that broadcast together.
struct Signature {
  Takes takes;
  std::array<PointwiseInput, 2> inputs;
  std::string_view output = "output";
  /// Whether the output is boolean, whatever the inputs are.
  bool compares = false;

  constexpr std::size_t input_count() const { return inputs[1].name.empty() ? 1 : 2; }
};

/// The shape that the inputs that are present broadcast to, in the layout of the first that has it. Errors call input i
/// by `names[i]`, or by its number if there are no names.
TensorSpec broadcast_output(DType dtype, Specs inputs, std::initializer_list<std::string_view> names);

/// Mostly short axes, and one that is often longer than a few vectors.
Dims random_pointwise_shape(Random& random);
/// A shape that broadcasts to `shape`.
Dims random_broadcast_operand(Random& random, const Dims& shape);
/// Pairs of shapes that broadcast in every way that plans tell apart.
std::vector<std::pair<Dims, Dims>> broadcast_shape_pairs();
/// Values for a sample. Integers reach 0, ties and, in 8 bits, overflow.
SampleInput pointwise_values(const Dims& shape, DType dtype, double low = -6, double high = 6);

/// An integer result's low bits, as `dtype` reads them. Other types are left as they are.
double wrapped(double value, DType dtype);

/// What a gradient rule of one or two inputs is given. `b` is absent if there is one.
struct Terms {
  const Tensor& dy;
  const Tensor& a;
  const Tensor& b;
  const Tensor& y;

  /// A number of y's type.
  Tensor constant(double value) const;
};

/// The gradient of one input, before any broadcast is undone. Null stands for one that is 0 wherever it exists.
using PartialGradient = Tensor (*)(const Terms&);
std::vector<Tensor> pointwise_gradients(const GradientContext& context, PartialGradient of_a,
                                        PartialGradient of_b = nullptr);

// The parts of `pointwise` that are the same for every op.

std::vector<OperandSchema> pointwise_inputs(const Signature& signature);
std::vector<OperandSchema> pointwise_outputs(const Signature& signature);
Traits pointwise_traits(const Signature& signature);
void infer_pointwise(const Signature& signature, Specs inputs, SpecList& outputs);
void map_elements(Arrays inputs, Array& output, FunctionRef<double(double, double)> function);
/// Real options take powers of two, which every type holds exactly, and choices take each value.
std::vector<Sample> pointwise_samples(std::string_view op, const Signature& signature);
Sample random_pointwise_sample(std::string_view op, const Signature& signature, Random& random);

/// All of a definition but its options and its gradient. `Function` is a lambda of the inputs' values, with the options
/// before them if there are any.
template <OpOptions Options, const Signature& Kind, class Function>
Definition<Options> pointwise(std::string_view doc, Function /*function*/) {
  return {
      .doc = doc,
      .inputs = pointwise_inputs(Kind),
      .outputs = pointwise_outputs(Kind),
      .traits = pointwise_traits(Kind),
      .infer = [](const Options&, Specs inputs, SpecList& outputs) { infer_pointwise(Kind, inputs, outputs); },
      .reference =
          [](const Options& options, Arrays inputs, Arrays outputs) {
            map_elements(inputs, outputs[0], [&](double a, [[maybe_unused]] double b) -> double {
              if constexpr (std::is_invocable_v<Function, double>) {
                return Function{}(a);
              } else if constexpr (std::is_invocable_v<Function, double, double>) {
                return Function{}(a, b);
              } else if constexpr (std::is_invocable_v<Function, Options, double>) {
                return Function{}(options, a);
              } else {
                return Function{}(options, a, b);
              }
            });
          },
      .samples = [] { return pointwise_samples(Options::op_name, Kind); },
      .random_sample = [](Random& random) { return random_pointwise_sample(Options::op_name, Kind, random); },
  };
}

/// The record of an op without options. It has a gradient if it is given a lambda, or null, for each input.
template <OpOptions Options, const Signature& Kind, class Function, class... Partials>
OpRecord pointwise_record(std::string_view doc, Function function, Partials... /*partials*/) {
  Definition<Options> definition = pointwise<Options, Kind>(doc, function);
  if constexpr (sizeof...(Partials) > 0) {
    definition.gradient = [](const Options&, const GradientContext& context) {
      return pointwise_gradients(context, Partials{}...);
    };
  }
  return make_record(definition);
}

/// An op's second input as NumPy's rule must see it to broadcast it against a first of this rank. Only `prelu` has
/// another rule, for a weight with one axis.
TensorSpec aligned_operand(const Op& op, const TensorSpec& operand, int rank);
TensorSpec aligned_prelu_weight(const TensorSpec& weight, int rank);

}  // namespace ranvier::detail

// The element-wise ops that take every type: cast and where.
#include <array>
#include <cmath>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/reduce.hpp>
#include <vector>

#include "base/element.hpp"
#include "ops/pointwise.hpp"

namespace ranvier::detail {
namespace {

constexpr std::array castable_types{DType::f32, DType::f64, DType::f16, DType::bf16, DType::i8,
                                    DType::u8,  DType::i16, DType::i32, DType::i64,  DType::boolean};

DType random_castable_type(Random& random) {
  return castable_types[static_cast<std::size_t>(random.integer(0, std::ssize(castable_types) - 1))];
}

void infer_cast(const Cast& options, Specs inputs, SpecList& outputs) {
  require(bits_of(options.dtype) > 0, "dtype is {}, but must be a type of element", options.dtype);
  outputs.push_back(spec_like(inputs[0], options.dtype, inputs[0].shape));
}

/// Storing the result rounds it to a float, or limits it to an integer's range.
void cast_reference(const Cast& options, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  const bool truncates = !is_floating(options.dtype) && options.dtype != DType::boolean;
  for (Index i = 0; i < x.size(); ++i) {
    outputs[0][i] = !truncates ? x[i] : is_floating(x.dtype) ? std::trunc(x[i]) : wrapped(x[i], options.dtype);
  }
}

/// With values that do not fit in 8 bits, where the input has them.
Sample cast_sample(const Dims& shape, DType from, DType to) {
  const bool wide = bits_of(from) > 8;
  return {Cast{to}, {wide ? SampleInput{shape, from, -300, 300} : pointwise_values(shape, from)}};
}

std::vector<Sample> cast_samples() {
  std::vector<Sample> samples{cast_sample({0, 3}, DType::f32, DType::i8), cast_sample({}, DType::f32, DType::f32),
                              cast_sample({2, 3, 20, 19}, DType::u8, DType::f32)};
  for (const DType dtype : castable_types) samples.push_back(cast_sample({2, 67}, dtype, DType::f64));
  for (const DType dtype : castable_types) samples.push_back(cast_sample({2, 67}, DType::f32, dtype));
  return samples;
}

Sample random_cast_sample(Random& random) {
  const Dims shape = random_pointwise_shape(random);
  const DType from = random_castable_type(random);
  return cast_sample(shape, from, random_castable_type(random));
}

void infer_where(const Where& /*options*/, Specs inputs, SpecList& outputs) {
  require_dtype("condition", inputs[0], {DType::boolean});
  require_same_dtype("b", inputs[2], "a", inputs[1]);
  outputs.push_back(broadcast_output(inputs[1].dtype, inputs, {"condition", "a", "b"}));
}

void where_reference(const Where& /*options*/, Arrays inputs, Arrays outputs) {
  for_each_index(outputs[0].shape, [&](const Dims& index) {
    outputs[0].at(index) = inputs[inputs[0].broadcast_at(index) != 0 ? 1 : 2].broadcast_at(index);
  });
}

std::vector<Tensor> where_gradient(const Where& /*options*/, const GradientContext& context) {
  const Tensor& dy = context.grad_outputs[0];
  const Tensor zero = Tensor::zeros({}, dy.dtype(), Layout::contiguous, dy.engine());
  std::vector<Tensor> gradients(3);
  if (context.wanted[1]) gradients[1] = sum_to(where(context.inputs[0], dy, zero), context.inputs[1].shape());
  if (context.wanted[2]) gradients[2] = sum_to(where(context.inputs[0], zero, dy), context.inputs[2].shape());
  return gradients;
}

Sample where_sample(DType dtype, const Dims& condition, const Dims& a, const Dims& b) {
  return {Where{},
          {pointwise_values(condition, DType::boolean), pointwise_values(a, dtype), pointwise_values(b, dtype)}};
}

std::vector<Sample> where_samples() {
  return {
      where_sample(DType::f32, {}, {}, {}),
      where_sample(DType::f32, {0, 3}, 3, {}),
      where_sample(DType::f32, {2, 1, 1, 40}, {2, 3, 11, 40}, {}),
      where_sample(DType::bf16, {2, 67}, {2, 67}, 67),
      where_sample(DType::i64, {7, 1}, {1, 70}, {7, 70}),
      where_sample(DType::boolean, {3, 50}, {3, 50}, {3, 50}),
  };
}

Sample random_where_sample(Random& random) {
  const Dims shape = random_pointwise_shape(random);
  std::array<Dims, 3> shapes;
  for (Dims& operand : shapes) operand = random_broadcast_operand(random, shape);
  return where_sample(random.chance() ? DType::f32 : random_castable_type(random), shapes[0], shapes[1], shapes[2]);
}

}  // namespace

OpRecord cast_record() {
  return make_record(Definition<Cast>{
      .doc =
          "x as another type. A float is the nearest value, at a tie the even one, and infinity if x is too large. An "
          "integer from a float is rounded toward 0 and limited to its range, with 0 for NaN; from an integer it is "
          "the low bits. A boolean is whether x differs from 0.",
      .inputs = {{"input", "Any type and shape."}},
      .outputs = {{"output", "The input's shape and layout."}},
      .options = {{"dtype", &Cast::dtype, "The output's type."}},
      .infer = infer_cast,
      .reference = cast_reference,
      .gradient = [](const Cast& options, const GradientContext& context) -> std::vector<Tensor> {
        const DType from = context.inputs[0].dtype();
        return {is_floating(from) && is_floating(options.dtype) ? cast(context.grad_outputs[0], from) : Tensor()};
      },
      .samples = cast_samples,
      .random_sample = random_cast_sample,
  });
}

OpRecord where_record() {
  return make_record(Definition<Where>{
      .doc = "a where the condition holds, else b. The three are broadcast by NumPy's rule.",
      .inputs = {{"condition", "Booleans."}, {"a", "Any type."}, {"b", "Of a's type."}},
      .outputs = {{"output", "It has the layout of the first input that has its shape. It may be a or b."}},
      .traits = {.in_place_inputs = 0b110},
      .infer = infer_where,
      .reference = where_reference,
      .gradient = where_gradient,
      .samples = where_samples,
      .random_sample = random_where_sample,
  });
}

}  // namespace ranvier::detail

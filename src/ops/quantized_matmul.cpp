// quantized_matmul: a product of 8-bit matrices, with an exact integer sum.
#include "ops/definition.hpp"
#include "ops/matmul.hpp"
#include "ops/quantized_product.hpp"

namespace ranvier::detail {
namespace {

using Input = QuantizedInput;

void infer(const QuantizedMatmul& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& a = inputs[Input::values];
  const TensorSpec& b = inputs[Input::weights];
  require(a.rank() >= 2 && b.rank() >= 2, "a {} and b {} must both have at least two axes", a.shape, b.shape);
  const auto [batch, m, k, n, shape] = matmul_shape(a.shape, b.shape);
  const Dims& bias = inputs[Input::bias].shape;
  require(broadcasts_to(bias, shape), "bias {} does not broadcast to the result {}", bias, shape);
  check_quantized_product(options, inputs, {"a", "row of a", m}, {"b", "column of b", n}, k);
  outputs.push_back(spec_in(Layout::contiguous, options.output_dtype, shape));
}

/// Doubles hold every 32-bit sum exactly.
template <bool magnitude>
void reference(const QuantizedMatmul& options, Arrays inputs, Arrays outputs) {
  const Array& a = inputs[Input::values];
  const Array& b = inputs[Input::weights];
  const Array& bias = inputs[Input::bias];
  Array& output = outputs[0];
  const int last = output.shape.size() - 1;
  for_each_index(output.shape, [&](const Dims& index) {
    const Index row = index[last - 1];
    const Index column = index[last];
    const auto start_of = [&](const Array& factor, int summed_axis) {
      Index offset = 0;
      for (int axis = -factor.shape.size(); axis < 0; ++axis) {
        const int own = factor.shape.size() + axis;
        if (axis != summed_axis && factor.shape[own] > 1) offset += index[last + 1 + axis] * factor.strides[own];
      }
      return offset;
    };
    const Index in_a = start_of(a, -1);
    const Index in_b = start_of(b, -2);
    const double a_zero_point = of_line(inputs[Input::zero_point], row, 0);
    const double b_zero_point = of_line(inputs[Input::weight_zero_point], column, 0);
    double sum = 0;
    for (Index k = 0; k < a.shape.back(); ++k) {
      sum += (a[in_a + k] - a_zero_point) * (b[in_b + k * b.shape.back()] - b_zero_point);
    }
    output.at(index) =
        finish_sum(options, inputs, sum, bias.defined() ? bias.broadcast_at(index) : 0, row, column, magnitude);
  });
}

Sample sample(Random& random, const Dims& a, const Dims& b) {
  const MatmulShape shape = matmul_shape(a, b);
  QuantizedResult result = QuantizedMatmul{};
  std::vector<SampleInput> inputs = sample_quantized_product(random, a, b, shape.m, shape.n, shape.k, result);
  if (random.chance(0.3)) inputs[Input::bias].shape = random.pick({Dims{}, Dims{shape.m, 1}, shape.output});
  if (inputs[Input::bias].dtype == DType::none) inputs[Input::bias] = absent_input;
  return {QuantizedMatmul{result.dtype, result.min, result.max}, std::move(inputs)};
}

std::vector<Sample> quantized_matmul_samples() {
  const DType i8 = DType::i8;
  const DType u8 = DType::u8;
  const QuantizedMatmul sums{DType::i32};
  Random random(1);
  return {
      {sums, {sample_bytes({5, 37}, u8), sample_bytes({37, 19}, i8)}},
      {sums, {{{13, 64}, u8, 255, 255}, {{64, 17}, i8, 127, 127}}},  // Pairs that pass 16 bits.
      {sums, {{{13, 64}, i8, -128, -128}, {{64, 17}, i8, -128, -128}}},
      {sums, {{{13, 64}, u8, 255, 255}, {{64, 40}, i8, -66, -62}}},
      {QuantizedMatmul{}, {sample_bytes({4, 0}, u8), sample_bytes({0, 5}, u8), {{5}}}},
      {sums, {{{7, 1600}, u8, 250, 255}, {{1600, 20}, i8, -66, 66}}},  // A few such pairs.
      sample(random, {2, 70, 41}, {41, 3}),
      sample(random, {2, 1, 4, 9}, {3, 9, 6}),
      sample(random, {3, 11, 20}, {20, 33}),
      sample(random, {1, 300}, {300, 150}),
      sample(random, {3, 101}, {101, 140}),
      sample(random, {8, 1570}, {1570, 18}),
      sample(random, {330, 13}, {13, 20}),
      sample(random, {70, 32}, {32, 140}),
      sample(random, {5, 50, 36}, {5, 36, 1}),
  };
}

Sample random_quantized_matmul(Random& random) {
  const Index m = random.integer(1, random.pick({3, 40, 70}));
  const Index n = random.integer(1, random.pick({3, 20, 140, 140}));
  const Index k = random.integer(1, 90);
  const Dims a = random.chance() ? Dims{m, k} : Dims{2, m, k};
  const Dims b = random.chance(0.7) ? Dims{k, n} : Dims{2, k, n};
  return sample(random, a, b);
}

}  // namespace

OpRecord quantized_matmul_record() {
  return make_record(Definition<QuantizedMatmul>{
      .doc =
          "y = a_scale · b_scale · Σ (a − a_zero_point)(b − b_zero_point) + bias, with an exact integer sum, which an "
          "i32 bias joins before it is scaled. A k at which some values would overflow 32 bits is an error; 33,025 "
          "is always allowed. An i32 result is the sum alone. An i8 or u8 result is round(y / output_scale) + "
          "output_zero_point, with ties to even, saturated. It has the same bits on every CPU, because y / "
          "output_scale is f32(sum) · ((a_scale · b_scale) / output_scale) + bias / output_scale, with each "
          "operation rounded to f32, and each quotient limited to ±2⁹⁶ and 0 in place of NaN.",
      .inputs = {{"a", "[...,m,k], i8 or u8."},
                 {"b", "[...,k,n], i8 or u8. The leading axes of a and b are broadcast."},
                 {"bias", "f32 or i32, broadcast to the result.", true},
                 {"b_scale", "f32, with one element or [n]; by default 1.", true},
                 {"b_zero_point", "Of b's type, with one element or [n]; by default 0.", true},
                 {"a_scale", "f32, with one element or [m]; by default 1.", true},
                 {"a_zero_point", "Of a's type, with one element or [m]; by default 0.", true},
                 {"output_scale", "f32, with one element; by default 1.", true},
                 {"output_zero_point", "Of the output's type, with one element; by default 0.", true}},
      .outputs = {{"output", "[...,m,n]."}},
      .options = {{"output_dtype", &QuantizedMatmul::output_dtype, "f32, bf16, f16, i32, i8 or u8."},
                  {"min", &QuantizedMatmul::min, "The least that y may be, before it is quantised; 0 for ReLU."},
                  {"max", &QuantizedMatmul::max, "The most that y may be."}},
      .traits = {.fusion = Fusion::takes_epilogue},
      .infer = infer,
      .reference = reference<false>,
      .magnitude = reference<true>,
      .flops =
          [](const QuantizedMatmul&, Specs inputs, Specs outputs) {
            return 2 * static_cast<double>(element_count(outputs[0].shape)) *
                   static_cast<double>(inputs[Input::values].shape.back());
          },
      .samples = quantized_matmul_samples,
      .random_sample = random_quantized_matmul});
}

}  // namespace ranvier::detail

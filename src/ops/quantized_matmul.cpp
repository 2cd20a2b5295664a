// quantized_matmul: a product of 8-bit matrices, with an exact integer sum.
#include <cmath>
#include <limits>

#include <ranvier/ops/matmul.hpp>
#include "ops/definition.hpp"
#include "ops/matmul.hpp"

namespace ranvier::detail {
namespace {

/// The places of the inputs. Those that belong with the weights come first, so that they can be constants.
enum Input : std::size_t {
  a_values,
  b_values,
  bias,
  b_scale,
  b_zero_point,
  a_scale,
  a_zero_point,
  output_scale,
  output_zero_point,
  input_count,
};

bool is_8_bit(DType dtype) { return dtype == DType::i8 || dtype == DType::u8; }

/// A scale or a zero point.
void require_quantization(std::string_view name, const TensorSpec& spec, DType dtype, std::string_view line,
                          Index lines) {
  require_dtype(name, spec, {dtype});
  const bool single = std::ranges::all_of(spec.shape, [](Index size) { return may_equal(size, 1); });
  require(single || may_equal(spec.shape, Dims(lines)), "{} {} must have one element, or one per {}: {}", name,
          spec.shape, line, Dims(lines));
}

/// The most that a value can differ from its zero point.
Index reach(const TensorSpec& values, const TensorSpec& zero_point) {
  return values.dtype == DType::i8 && !zero_point.defined() ? 128 : 255;
}

void require_output_type(DType dtype, Specs inputs) {
  if (!is_8_bit(dtype) && dtype != DType::i32 && dtype != DType::f32 && dtype != DType::bf16 && dtype != DType::f16) {
    fail(ErrorCode::invalid_type, "output_dtype is {}, but must be f32, bf16, f16, i32, i8 or u8", dtype);
  }
  require(dtype != DType::i32 || !(inputs[bias].defined() || inputs[a_scale].defined() || inputs[b_scale].defined()),
          "an i32 output is the sum alone, and takes no bias, a_scale or b_scale");
  require(is_8_bit(dtype) || !(inputs[output_scale].defined() || inputs[output_zero_point].defined()),
          "output_scale and output_zero_point are for an i8 or u8 output, but output_dtype is {}", dtype);
  require_dtype("output_scale", inputs[output_scale], {DType::f32});
  require_one_element("output_scale", inputs[output_scale]);
  require_dtype("output_zero_point", inputs[output_zero_point], {dtype});
  require_one_element("output_zero_point", inputs[output_zero_point]);
}

void infer(const QuantizedMatmul& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& a = inputs[a_values];
  const TensorSpec& b = inputs[b_values];
  require_dtype("a", a, {DType::i8, DType::u8});
  require_dtype("b", b, {DType::i8, DType::u8});
  require(a.rank() >= 2 && b.rank() >= 2, "a {} and b {} must both have at least two axes", a.shape, b.shape);
  const auto [batch, m, k, n, shape] = matmul_shape(a.shape, b.shape);

  require_dtype("bias", inputs[bias], {DType::f32});
  require(broadcasts_to(inputs[bias].shape, shape), "bias {} does not broadcast to the result {}", inputs[bias].shape,
          shape);
  require_quantization("a_scale", inputs[a_scale], DType::f32, "row of a", m);
  require_quantization("a_zero_point", inputs[a_zero_point], a.dtype, "row of a", m);
  require_quantization("b_scale", inputs[b_scale], DType::f32, "column of b", n);
  require_quantization("b_zero_point", inputs[b_zero_point], b.dtype, "column of b", n);
  require_output_type(options.output_dtype, inputs);

  const Index longest =
      std::numeric_limits<std::int32_t>::max() / (reach(a, inputs[a_zero_point]) * reach(b, inputs[b_zero_point]));
  require(k <= longest, "a {} and b {} need sums of {} terms, but only those of up to {} are sure to fit in 32 bits",
          a.shape, b.shape, k, longest);
  outputs.push_back(spec_in(Layout::contiguous, options.output_dtype, shape));
}

/// A scale or a zero point, for one row or column.
double of_line(const Array& values, Index line, double if_absent) {
  return values.defined() ? values[values.size() == 1 ? 0 : line] : if_absent;
}

/// Doubles hold every 32-bit sum exactly. With `magnitude`, the bias cannot cancel the product.
template <bool magnitude>
void reference(const QuantizedMatmul& options, Arrays inputs, Arrays outputs) {
  const Array& a = inputs[a_values];
  const Array& b = inputs[b_values];
  Array& output = outputs[0];
  const int last = output.shape.size() - 1;
  for_each_index(output.shape, [&](const Dims& index) {
    const Index row = index[last - 1];
    const Index column = index[last];
    Dims in_a = index;
    Dims in_b = index;
    double sum = 0;
    for (Index k = 0; k < a.shape.back(); ++k) {
      in_a[last] = in_b[last - 1] = k;
      sum += (a.broadcast_at(in_a) - of_line(inputs[a_zero_point], row, 0)) *
             (b.broadcast_at(in_b) - of_line(inputs[b_zero_point], column, 0));
    }
    const double product = of_line(inputs[a_scale], row, 1) * of_line(inputs[b_scale], column, 1) * sum;
    const double offset = inputs[bias].defined() ? inputs[bias].broadcast_at(index) : 0;
    double value = magnitude ? std::abs(product) + std::abs(offset) : product + offset;
    if (is_8_bit(options.output_dtype)) {
      const double steps = value / of_line(inputs[output_scale], 0, 1);
      // The remainder is that from the nearest integer, with ties to even, whatever the rounding mode.
      const double rounded = std::isfinite(steps) ? steps - std::remainder(steps, 1.0) : std::isnan(steps) ? 0 : steps;
      const double lowest = options.output_dtype == DType::i8 ? -128 : 0;
      value = std::clamp(rounded + of_line(inputs[output_zero_point], 0, 0), lowest, lowest + 255);
    }
    output.at(index) = value;
  });
}

SampleInput bytes(const Dims& shape, DType dtype) {
  return dtype == DType::i8 ? SampleInput{shape, dtype, -128, 127} : SampleInput{shape, dtype, 0, 255};
}
SampleInput scales(const Dims& shape) { return {shape, DType::f32, 0.002, 0.02}; }

std::vector<Sample> samples() {
  const SampleInput none = absent_input;
  const DType i8 = DType::i8;
  const DType u8 = DType::u8;
  return {
      {QuantizedMatmul{DType::i32}, {bytes({5, 37}, u8), bytes({37, 19}, i8)}},
      {QuantizedMatmul{DType::i32}, {{{3, 64}, u8, 255, 255}, {{64, 17}, i8, 127, 127}}},  // Pairs that pass 16 bits.
      {QuantizedMatmul{DType::i32}, {{{3, 64}, i8, -128, -128}, {{64, 17}, i8, -128, -128}}},
      {QuantizedMatmul{},
       {bytes({2, 1, 4, 9}, i8), bytes({3, 9, 6}, i8), {{6}}, scales(6), bytes(6, i8), scales(4), bytes(4, i8)}},
      {QuantizedMatmul{u8},
       {bytes({7, 20}, u8),
        bytes({20, 33}, i8),
        {{33}},
        scales(33),
        none,
        scales({}),
        bytes({}, u8),
        {{}, DType::f32, 0.05, 0.1},
        bytes({}, u8)}},
      {QuantizedMatmul{}, {bytes({4, 0}, u8), bytes({0, 5}, u8), {{5}}}}};
}

Sample random_sample(Random& random) {
  const Index m = random.integer(1, 20);
  const Index n = random.integer(1, 70);
  const Index k = random.integer(1, 90);
  const DType a_dtype = random.pick({DType::i8, DType::u8});
  const DType b_dtype = random.pick({DType::i8, DType::u8});
  const DType dtype = random.pick({DType::f32, DType::i32, DType::i8, DType::u8});
  const auto one_or = [&](Index lines) { return random.chance() ? Dims{} : Dims(lines); };

  std::vector<SampleInput> inputs(input_count, absent_input);
  inputs[a_values] = bytes(random.chance() ? Dims{m, k} : Dims{2, m, k}, a_dtype);
  inputs[b_values] = bytes(random.chance(0.7) ? Dims{k, n} : Dims{2, k, n}, b_dtype);
  if (random.chance()) inputs[a_zero_point] = bytes(one_or(m), a_dtype);
  if (random.chance()) inputs[b_zero_point] = bytes(one_or(n), b_dtype);
  if (dtype != DType::i32) {
    inputs[a_scale] = scales(one_or(m));
    inputs[b_scale] = scales(one_or(n));
    if (random.chance()) inputs[bias] = {Dims(n)};
  }
  if (is_8_bit(dtype)) {
    inputs[output_scale] = {{}, DType::f32, 0.05, 0.3};
    if (random.chance()) inputs[output_zero_point] = bytes({}, dtype);
  }
  return {QuantizedMatmul{dtype}, std::move(inputs)};
}

}  // namespace

OpRecord quantized_matmul_record() {
  return make_record(Definition<QuantizedMatmul>{
      .doc = "y = a_scale · b_scale · Σ (a − a_zero_point)(b − b_zero_point) + bias, with an exact integer sum. A k at "
             "which some values would overflow 32 bits is an error; 33,025 is always allowed. An i32 result is the sum "
             "alone. An i8 or u8 result is round(y / output_scale) + output_zero_point, with ties to even, saturated, "
             "and a NaN quotient counts as 0. So an output_scale of 0 gives the ends of the range, or the zero point "
             "where y is 0.",
      .inputs = {{"a", "[...,m,k], i8 or u8."},
                 {"b", "[...,k,n], i8 or u8. The leading axes of a and b are broadcast."},
                 {"bias", "f32, broadcast to the result.", true},
                 {"b_scale", "f32, with one element or [n]; by default 1.", true},
                 {"b_zero_point", "Of b's type, with one element or [n]; by default 0.", true},
                 {"a_scale", "f32, with one element or [m]; by default 1.", true},
                 {"a_zero_point", "Of a's type, with one element or [m]; by default 0.", true},
                 {"output_scale", "f32, with one element; by default 1.", true},
                 {"output_zero_point", "Of the output's type, with one element; by default 0.", true}},
      .outputs = {{"output", "[...,m,n]."}},
      .options = {{"output_dtype", &QuantizedMatmul::output_dtype, "f32, bf16, f16, i32, i8 or u8."}},
      .infer = infer,
      .reference = reference<false>,
      .magnitude = reference<true>,
      .flops =
          [](const QuantizedMatmul&, Specs inputs, Specs outputs) {
            return 2 * static_cast<double>(element_count(outputs[0].shape)) *
                   static_cast<double>(inputs[a_values].shape.back());
          },
      .samples = samples,
      .random_sample = random_sample});
}

}  // namespace ranvier::detail

// Random fills, dropout, and the op that advances their state.
#include "ops/random.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "base/element.hpp"
#include "ops/definition.hpp"

namespace ranvier::detail {
namespace {

/// Sets each element to `value(its place, its word)`.
template <class Value>
void fill_from_words(const Array& state, Array& output, const Value& value) {
  const RandomState start = random_state_in(state);
  std::array<std::uint32_t, 4> words{};
  for (Index i = 0; i < output.size(); ++i) {
    if (i % 4 == 0) words = philox_block(start, static_cast<std::uint64_t>(i / 4));
    output[i] = value(i, words[static_cast<std::size_t>(i % 4)]);
  }
}

double fraction_of_word(std::uint32_t word) { return std::ldexp(word >> (32 - fraction_bits), -fraction_bits); }

/// By Newton's method on the logarithm of the tail, which is concave, from a point beyond the root.
double normal_quantile_of_word(std::uint32_t word) {
  const double tail = (std::min(word, ~word) + 0.5) * 0x1p-32;
  double z = std::sqrt(-2 * std::log(2 * tail));
  for (double step = 1; std::abs(step) > 1e-9; z += step) {
    const double found = std::erfc(z / std::numbers::sqrt2) / 2;
    step = std::log(found / tail) * found * std::sqrt(2 * std::numbers::pi) * std::exp(z * z / 2);
  }
  return word >> 31 != 0 ? z : -z;
}

double rounded_to(DType dtype, double value) {
  std::uint64_t element = 0;
  store_element(&element, dtype, 0, value);
  return load_element(&element, dtype, 0);
}

void infer_random_fill(const Dims& shape, DType dtype, Specs inputs, SpecList& outputs) {
  require_random_state(inputs[0]);
  require(std::ranges::all_of(shape, [](Index size) { return size >= 0; }), "shape {} has a negative size", shape);
  if (!is_floating(dtype)) fail(ErrorCode::invalid_type, "dtype is {}, but must be a floating-point type", dtype);
  outputs.push_back(checked_spec({dtype, shape}));
}

void infer_uniform(const Uniform& options, Specs inputs, SpecList& outputs) {
  infer_random_fill(options.shape, options.dtype, inputs, outputs);
  const auto fits = [&](double value) { return std::isfinite(rounded_to(options.dtype, value)); };
  require(options.low <= options.high && fits(options.low) && fits(options.high) && fits(options.high - options.low),
          "low is {} and high is {}, but they must be in order, and they and their distance finite in {}", options.low,
          options.high, options.dtype);
}

void uniform_reference(const Uniform& options, Arrays inputs, Arrays outputs) {
  const double top = greatest_uniform_value(options);
  fill_from_words(inputs[0], outputs[0], [&](Index /*place*/, std::uint32_t word) {
    return std::min(options.low + (options.high - options.low) * fraction_of_word(word), top);
  });
}

void infer_normal(const Normal& options, Specs inputs, SpecList& outputs) {
  infer_random_fill(options.shape, options.dtype, inputs, outputs);
  require(std::isfinite(options.mean), "mean must be finite, but is {}", options.mean);
  require(options.deviation >= 0 && std::isfinite(options.deviation),
          "deviation must be finite and at least 0, but is {}", options.deviation);
}

template <bool magnitude>
void normal_reference(const Normal& options, Arrays inputs, Arrays outputs) {
  fill_from_words(inputs[0], outputs[0], [&](Index /*place*/, std::uint32_t word) {
    const double term = options.deviation * normal_quantile_of_word(word);
    return magnitude ? std::abs(options.mean) + std::abs(term) : options.mean + term;
  });
}

void infer_dropout(const Dropout& options, std::string_view name, Specs inputs, SpecList& outputs) {
  require_floating(name, inputs[0]);
  require_random_state(inputs[1]);
  require(options.probability >= 0 && options.probability <= 1, "probability must be from 0 to 1, but is {}",
          options.probability);
  outputs.push_back(spec_like(inputs[0]));
}

void dropout_reference(const Dropout& options, Arrays inputs, Arrays outputs) {
  fill_from_words(inputs[1], outputs[0], [&](Index place, std::uint32_t word) {
    return inputs[0][place] * (fraction_of_word(word) < options.probability ? 0 : dropout_factor(options));
  });
}

/// Dropout is its own transpose.
std::vector<Tensor> dropout_gradient(const Dropout& options, const GradientContext& context) {
  return {dropout_backward(context.grad_outputs[0], context.inputs[1], options), Tensor()};
}

const SampleInput sample_random_state{2, DType::i64, -0x1p50, 0x1p50};
constexpr std::string_view random_state_doc = "i64 [2], a seed and a counter. It gives the same numbers in any layout.";

std::vector<Dims> random_op_shapes() {
  return {{}, {0, 3}, {7}, {5, 64}, {3, 7, 83}, {2, 20, 7, 7}, {18, 301}, {2, 2099}};
}

Dims random_op_shape(Random& random) {
  Dims shape;
  for (Index axes = random.integer(1, 4); axes > 0; --axes) shape.push_back(random.integer(1, random.pick({3, 14})));
  return shape;
}

DType random_fill_dtype(Random& random) { return random.pick({DType::f32, DType::f32, DType::bf16, DType::f16}); }

Sample uniform_sample(const Dims& shape, Random& random) {
  const double low = random.pick({0.0, -0.1, 5.0});
  return {Uniform{shape, low, low + random.pick({1.0, 0.2, 30.0}), random_fill_dtype(random)}, {sample_random_state}};
}

Sample normal_sample(const Dims& shape, Random& random) {
  return {Normal{shape, random.pick({0.0, -2.5}), random.pick({1.0, 0.02}), random_fill_dtype(random)},
          {sample_random_state}};
}

template <class Options>
Sample dropout_sample(const Dims& shape, Random& random) {
  const Dropout options{random.chance(0.8) ? random.real(0, 0.9) : random.pick({0.0, 1.0})};
  return {Options{options}, {{shape}, sample_random_state}};
}

/// `definition`, with samples of the shapes that all random ops share.
template <Sample (*make)(const Dims&, Random&), class Options>
OpRecord random_op_record(Definition<Options> definition) {
  definition.samples = [] {
    Random random(1);
    std::vector<Sample> samples;
    for (const Dims& shape : random_op_shapes()) samples.push_back(make(shape, random));
    return samples;
  };
  definition.random_sample = [](Random& random) { return make(random_op_shape(random), random); };
  return make_record(definition);
}

std::vector<Option> dropout_options() {
  return {{"probability", &Dropout::probability, "The chance that an element is dropped."}};
}

}  // namespace

std::array<std::uint32_t, 4> philox_block(RandomState state, std::uint64_t block) {
  const auto low = [](std::uint64_t bits) { return static_cast<std::uint32_t>(bits); };
  const auto high = [](std::uint64_t bits) { return static_cast<std::uint32_t>(bits >> 32); };
  std::array words{low(block), high(block), low(state.counter), high(state.counter)};
  std::array key{low(state.seed), high(state.seed)};
  for (int round = 0; round < philox_rounds; ++round) {
    const std::uint64_t first = std::uint64_t{philox_multipliers[0]} * words[0];
    const std::uint64_t second = std::uint64_t{philox_multipliers[1]} * words[2];
    words = {high(second) ^ words[1] ^ key[0], low(second), high(first) ^ words[3] ^ key[1], low(first)};
    key = {key[0] + philox_key_steps[0], key[1] + philox_key_steps[1]};
  }
  return words;
}

void require_random_state(const TensorSpec& state) {
  require_dtype("state", state, {DType::i64});
  require_shape("state", state, 2);
}

RandomState random_state_in(const Array& state) {
  for (Index i = 0; i < 2; ++i) {
    // A reference is given its inputs as doubles, and must not draw from a state that was rounded.
    if (std::abs(state[i]) >= 0x1p53) {
      fail(ErrorCode::unsupported, "state[{}] is {}, but must be below 2^53 in size for f64", i, state[i]);
    }
  }
  return {static_cast<std::uint64_t>(static_cast<Index>(state[0])),
          static_cast<std::uint64_t>(static_cast<Index>(state[1]))};
}

double greatest_uniform_value(const Uniform& options) {
  const double high = rounded_to(options.dtype, options.high);
  if (rounded_to(options.dtype, options.low) >= high) return high;
  if (options.dtype == DType::f64) return std::nextafter(high, options.low);
  double top = high;
  // No gap below an f32 is smaller.
  for (double gap = std::max(std::abs(high) * 0x1p-25, 0x1p-150); top == high; gap *= 2) {
    top = rounded_to(options.dtype, high - gap);
  }
  return top;
}

OpRecord advance_random_state_record() {
  return make_record<AdvanceRandomState>({
      .doc =
          "Returns a copy of a random state, and then adds 1 to the counter of the state itself. Call it once for each "
          "use of random numbers, and give the copy to that op and to its backward op.",
      .inputs = {{.name = "state", .doc = "i64 [2], a seed and a counter.", .mutated = true}},
      .outputs = {{"output", "The state as it was."}},
      .infer =
          [](const AdvanceRandomState&, Specs inputs, SpecList& outputs) {
            require_random_state(inputs[0]);
            outputs.push_back(spec_in(Layout::contiguous, DType::i64, 2));
          },
      .reference =
          [](const AdvanceRandomState&, Arrays inputs, Arrays outputs) {
            outputs[0].values = inputs[0].values;
            inputs[0][1] += 1;
          },
      .samples = [] { return std::vector<Sample>{{AdvanceRandomState{}, {sample_random_state}}}; },
      .random_sample = [](Random&) { return Sample{AdvanceRandomState{}, {{2, DType::i64, -2, 2}}}; },
  });
}

OpRecord dropout_record() {
  return random_op_record<dropout_sample<Dropout>, Dropout>({
      .doc = "y = x · 0 where uniform would give less than the probability, and x / (1 − probability) elsewhere.",
      .inputs = {{"input", "Of any shape."}, {"state", random_state_doc}},
      .outputs = {{"output", "In the input's shape and layout. It may be the input."}},
      .options = dropout_options(),
      .traits = {.in_place_inputs = 1},
      .infer = [](const Dropout& options, Specs inputs,
                  SpecList& outputs) { infer_dropout(options, "input", inputs, outputs); },
      .reference = dropout_reference,
      .gradient = dropout_gradient,
  });
}

OpRecord dropout_backward_record() {
  return random_op_record<dropout_sample<DropoutBackward>, DropoutBackward>({
      .doc = "The gradient of dropout. Its mask is made again from the state.",
      .inputs = {{"grad_output", "The gradient of dropout's output."}, {"state", "As dropout was given it."}},
      .outputs = {{"grad_input", "In the shape and layout of grad_output, which it may be."}},
      .options = dropout_options(),
      .traits = {.in_place_inputs = 1},
      .infer = [](const DropoutBackward& options, Specs inputs,
                  SpecList& outputs) { infer_dropout(options.forward, "grad_output", inputs, outputs); },
      .reference = [](const DropoutBackward& options, Arrays inputs,
                      Arrays outputs) { dropout_reference(options.forward, inputs, outputs); },
  });
}

OpRecord normal_record() {
  return random_op_record<normal_sample, Normal>({
      .doc = "Normal random numbers: mean + deviation · z, where z is the quantile of 32 bits from Philox4x32-10, so "
             "that |z| < 6.4. The last bits may differ between CPUs.",
      .inputs = {{"state", random_state_doc}},
      .outputs = {{"output", "Contiguous."}},
      .options = {{"shape", &Normal::shape, "The result's shape."},
                  {"mean", &Normal::mean, "The distribution's mean."},
                  {"deviation", &Normal::deviation, "Its standard deviation."},
                  {"dtype", &Normal::dtype, "The result's type."}},
      .infer = infer_normal,
      .reference = normal_reference<false>,
      .magnitude = normal_reference<true>,
  });
}

OpRecord uniform_record() {
  return random_op_record<uniform_sample, Uniform>({
      .doc =
          "Uniform random numbers: low + (high − low) · u, where u is a fraction of 24 bits from Philox4x32-10. They "
          "are the same on every CPU.",
      .inputs = {{"state", random_state_doc}},
      .outputs = {{"output", "Contiguous."}},
      .options = {{"shape", &Uniform::shape, "The result's shape."},
                  {"low", &Uniform::low, "The least value."},
                  {"high", &Uniform::high, "What the values stay below."},
                  {"dtype", &Uniform::dtype, "The result's type."}},
      .infer = infer_uniform,
      .reference = uniform_reference,
      .magnitude =
          [](const Uniform& options, Arrays, Arrays outputs) {
            std::ranges::fill(outputs[0].values, std::max(std::abs(options.low), std::abs(options.high)));
          },
  });
}

}  // namespace ranvier::detail

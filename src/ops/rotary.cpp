// rotary_embedding and its gradient.
#include "ops/rotary.hpp"
#include "ops/open_sizes.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranvier/ops/attention.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/reduce.hpp>
#include <vector>

#include "ops/definition.hpp"
#include "ops/norm.hpp"

namespace ranvier::detail {
namespace {

void infer_rotary(std::string_view name, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  const TensorSpec& cosines = inputs[1];
  const TensorSpec& positions = inputs[3];
  require_floating(name, input);
  require_parameter_dtype("cosines", cosines, input);
  require_parameter_dtype("sines", inputs[2], input);
  require_dtype("positions", positions, {DType::i32, DType::i64});
  require(input.rank() == 4, "{} {} must be [batch,heads,tokens,features]", name, input.shape);
  require_shape("sines", inputs[2], cosines.shape);
  const Dims tokens{input.shape[0], input.shape[2]};
  if (positions.defined()) {
    require(cosines.rank() == 2, "cosines {} must be a table, [positions,pairs]", cosines.shape);
    require(broadcasts_to(positions.shape, tokens),
            "positions {} cannot be broadcast to the tokens of {} {}, which are {}", positions.shape, name, input.shape,
            tokens);
  } else {
    require(cosines.rank() >= 2 && broadcasts_to(cosines.shape, {tokens[0], tokens[1], open_dim}),
            "without positions, cosines {} must have a row for each of the tokens of {} {}, which are {}",
            cosines.shape, name, input.shape, tokens);
  }
  require(input.shape[3] == open_dim || cosines.shape.back() <= input.shape[3] / 2,
          "cosines {} turn {} pairs of features, but {} {} has only {} features", cosines.shape, cosines.shape.back(),
          name, input.shape, input.shape[3]);
  outputs.push_back(spec_like(input));
}

/// `direction` is 1 or −1. With `magnitude`, every term counts by its size.
template <int direction, bool magnitude>
void rotate_pairs(const RotaryEmbedding& options, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  const Array& positions = inputs[3];
  const Index pairs = inputs[1].shape.back();
  for (Index i = 0; i < positions.size(); ++i) {
    if (positions[i] >= 0 && positions[i] < static_cast<double>(inputs[1].shape[0])) continue;
    fail_rotary_position(unravel(i, positions.shape), static_cast<Index>(std::min(positions[i], 0x1p62)),
                         inputs[1].shape[0]);
  }
  const auto term = [](double value) { return magnitude ? std::abs(value) : value; };
  outputs[0].values = x.values;
  for_each_index({x.shape[0], x.shape[1], x.shape[2], pairs}, [&](const Dims& index) {
    const Index pair = index[3];
    const Dims angle = positions.defined()
                           ? Dims{static_cast<Index>(positions.broadcast_at({index[0], index[2]})), pair}
                           : Dims{index[0], index[2], pair};
    const double cosine = inputs[1].broadcast_at(angle);
    const double sine = direction * inputs[2].broadcast_at(angle);
    const Index a = offset_of(index, x.strides) + (options.interleaved ? pair : 0);
    const Index b = a + (options.interleaved ? 1 : pairs);
    outputs[0][a] = term(x[a] * cosine) + term(-x[b] * sine);
    outputs[0][b] = term(x[a] * sine) + term(x[b] * cosine);
  });
}

template <bool magnitude>
void rotate_pairs_back(const RotaryEmbeddingBackward& options, Arrays inputs, Arrays outputs) {
  rotate_pairs<-1, magnitude>(options.forward, inputs, outputs);
}

std::vector<Tensor> rotary_gradient(const RotaryEmbedding& options, const GradientContext& context) {
  const Tensor& x = context.inputs[0];
  const Tensor& cosines = context.inputs[1];
  const Tensor& positions = context.inputs[3];
  const Tensor& dy = context.grad_outputs[0];
  std::vector<Tensor> gradients(4);
  if (context.wanted[0]) gradients[0] = rotary_embedding_backward(dy, cosines, context.inputs[2], positions, options);

  const Size pairs(cosines.size(-1));
  const auto half = [&](const Tensor& of, Index which) {
    return options.interleaved ? of.slice(3, which, 2 * pairs, 2) : of.slice(3, which * pairs, (which + 1) * pairs);
  };
  const auto to_table = [&](const Tensor& table, const Tensor& terms) {
    const Tensor per_token = sum(terms, {.axes = 1, .output_dtype = table.dtype()});
    if (!positions.defined()) return sum_to(per_token, cosines.shape());
    const Index tokens = Size(x.size(0)) * x.size(2);
    return index_add(Tensor::zeros(cosines.shape(), table.dtype(), Layout::contiguous, x.engine()),
                     positions.broadcast_to({x.size(0), x.size(2)}).reshape(tokens),
                     per_token.reshape({tokens, pairs}));
  };
  if (context.wanted[1]) gradients[1] = to_table(cosines, half(dy, 0) * half(x, 0) + half(dy, 1) * half(x, 1));
  if (context.wanted[2])
    gradients[2] = to_table(context.inputs[2], subtract(half(dy, 1) * half(x, 0), half(dy, 0) * half(x, 1)));
  return gradients;
}

template <class Options>
Sample rotary_sample(bool interleaved, const Dims& input, const Dims& table, const std::optional<Dims>& positions = {},
                     DType dtype = DType::i64) {
  return {Options{RotaryEmbedding{interleaved}},
          {{input},
           {table},
           {table},
           positions ? SampleInput{*positions, dtype, 0, static_cast<double>(table[0] - 1)} : absent_input}};
}

template <class Options>
std::vector<Sample> rotary_samples() {
  std::vector<Sample> samples;
  for (const bool interleaved : {false, true}) {
    samples.insert(samples.end(), {rotary_sample<Options>(interleaved, {2, 3, 5, 64}, {5, 32}),
                                   rotary_sample<Options>(interleaved, {2, 2, 3, 47}, {9, 21}, Dims{2, 3}),
                                   rotary_sample<Options>(interleaved, {3, 4, 1, 6}, {3, 1, 1})});
  }
  samples.insert(samples.end(), {rotary_sample<Options>(false, {1, 2, 70, 12}, {50, 5}, Dims{70}, DType::i32),
                                 rotary_sample<Options>(true, {1, 2, 3, 4}, {3, 0}),
                                 rotary_sample<Options>(false, {1, 2, 0, 4}, {7, 2}, Dims{0})});
  return samples;
}

template <class Options>
Sample random_rotary_sample(Random& random) {
  const Index pairs = random.integer(1, 24);
  const Dims input{random.integer(1, 3), random.integer(1, 4), random.integer(1, 9),
                   2 * pairs + random.pick({0, 0, 5})};
  const Index batch = random.chance() ? input[0] : 1;
  const bool interleaved = random.chance();
  if (random.chance()) return rotary_sample<Options>(interleaved, input, {batch, input[2], pairs});
  const Index rows = random.integer(1, 20);
  return rotary_sample<Options>(interleaved, input, {rows, pairs}, Dims{batch, input[2]},
                                random.pick({DType::i32, DType::i64}));
}

std::vector<OperandSchema> rotary_inputs(std::string_view first) {
  return {{first, "[N,H,L,E]."},
          {"cosines",
           "A table [positions,P], or without positions [N,L,P] or [L,P]. 2P is at most E. "
           "Beside bf16 or f16 it may be f32."},
          {"sines", "Like the cosines."},
          {"positions", "i32 or i64, [N,L] or [L]: each token's row of the tables.", true}};
}

std::vector<Option> rotary_options() {
  return {{"interleaved", &RotaryEmbedding::interleaved,
           "Whether pair j is features 2j and 2j + 1. Otherwise it is j and P + j."}};
}

}  // namespace

void fail_rotary_position(const Dims& index, Index position, Index rows) {
  fail(ErrorCode::invalid_data, "positions{} is {}, but must be at least 0 and below the tables' {} rows", index,
       position, rows);
}

OpRecord rotary_embedding_record() {
  return make_record<RotaryEmbedding>({
      .doc = "Turns P pairs of each token's features, (a, b) to (a·cos − b·sin, a·sin + b·cos), and copies the rest.",
      .inputs = rotary_inputs("input"),
      .outputs = {{"output", "In the input's shape and layout. It may be the input."}},
      .options = rotary_options(),
      .traits = {.in_place_inputs = 1},
      .infer = [](const RotaryEmbedding&, Specs inputs, SpecList& outputs) { infer_rotary("input", inputs, outputs); },
      .reference = rotate_pairs<1, false>,
      .magnitude = rotate_pairs<1, true>,
      .gradient = rotary_gradient,
      .samples = rotary_samples<RotaryEmbedding>,
      .random_sample = random_rotary_sample<RotaryEmbedding>,
  });
}

OpRecord rotary_embedding_backward_record() {
  return make_record<RotaryEmbeddingBackward>({
      .doc = "The gradient of rotary_embedding with respect to its input, which is the opposite turn.",
      .inputs = rotary_inputs("grad_output"),
      .outputs = {{"grad_input", "In the shape and layout of grad_output, which it may be."}},
      .options = rotary_options(),
      .traits = {.in_place_inputs = 1},
      .infer = [](const RotaryEmbeddingBackward&, Specs inputs,
                  SpecList& outputs) { infer_rotary("grad_output", inputs, outputs); },
      .reference = rotate_pairs_back<false>,
      .magnitude = rotate_pairs_back<true>,
      .samples = rotary_samples<RotaryEmbeddingBackward>,
      .random_sample = random_rotary_sample<RotaryEmbeddingBackward>,
  });
}

}  // namespace ranvier::detail

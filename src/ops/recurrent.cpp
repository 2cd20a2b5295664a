// The records of rnn, lstm and gru and of their backward ops. The six share all but their options and their words.
#include <algorithm>
#include <cmath>
#include <ranvier/ops/recurrent.hpp>
#include <string>
#include <vector>

#include "ops/definition.hpp"
#include "ops/recurrence.hpp"

namespace ranvier::detail {

template <>
std::vector<std::string_view> enumerator_names<RecurrentDirection>() {
  return {"forward", "reverse", "bidirectional"};
}
template <>
std::vector<std::string_view> enumerator_names<RnnNonlinearity>() {
  return {"tanh", "relu", "sigmoid"};
}

namespace {

std::vector<Tensor> recurrent_gradient(const Op& op, const Op& backward, const GradientContext& context) {
  const Recurrence shape(op);
  std::vector<Tensor> inputs(context.grad_outputs.begin(), context.grad_outputs.end());
  inputs.resize(shape.saved());
  inputs.push_back(shape.training ? context.outputs.back() : call(Op(op).set("training", true), context.inputs).back());
  inputs.insert(inputs.end(), context.inputs.begin(), context.inputs.end());
  std::vector<Tensor> gradients = call(backward, inputs);
  gradients.insert(gradients.begin() + static_cast<std::ptrdiff_t>(shape.lengths()), Tensor());
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!context.wanted[i]) gradients[i] = {};
  }
  return gradients;
}

/// The sizes of a sample problem, and which of the optional inputs it has.
struct RecurrentSample {
  Index steps;
  Index batch;
  Index input_size;
  Index hidden_size;
  /// Used with a projection.
  Index projection_size = 0;
  bool states = true;
  bool lengths = false;
  bool attention = false;
  bool second_bias = true;
};

Sample recurrent_sample(const Op& op, const RecurrentSample& sizes) {
  Recurrence shape(op);
  shape.measure({sizes.steps, sizes.batch, sizes.input_size},
                {shape.gates() * sizes.hidden_size, shape.projection ? sizes.projection_size : sizes.hidden_size});
  std::vector<SampleInput> inputs;
  const auto add_if = [&](bool present, const SampleInput& input) { inputs.push_back(present ? input : absent_input); };
  const auto add_states = [&](bool present) {
    for (std::size_t state = 0; state < shape.states(); ++state) add_if(present, {shape.state_shape(state)});
  };
  if (shape.backward) {
    add_if(!sizes.states || sizes.second_bias, {shape.output_shape()});
    add_states(sizes.states);
    inputs.push_back({shape.saved_shape(), DType::f32, shape.cell == RecurrentCell::relu ? -1 : -0.2, 1});
  }
  inputs.push_back({{sizes.steps, sizes.batch, sizes.input_size}});
  add_states(sizes.states);
  add_if(sizes.lengths,
         {sizes.batch, sizes.steps % 2 == 0 ? DType::i64 : DType::i32, 0, static_cast<double>(sizes.steps)});
  if (shape.is_gru()) add_if(sizes.attention, {{sizes.steps, sizes.batch}, DType::f32, 0, 1});
  for (Index pass = 0; pass < shape.passes(); ++pass) {
    for (const RecurrentParameter which : recurrent_parameters) {
      if (!shape.has(which)) continue;
      // Larger weights would make the steps magnify each other's roundings.
      const Dims dims = shape.parameter_shape(pass, which);
      const double bound = dims.size() == 1 ? 0.5 : 1 / std::sqrt(static_cast<double>(std::max<Index>(dims[1], 1)));
      add_if(which != RecurrentParameter::bias_hidden || sizes.second_bias, {dims, DType::f32, -bound, bound});
    }
  }
  return {op, inputs};
}

/// Sets the options that only one kind has. Variant 0 is the default.
Op recurrent_variant(Op op, Index variant) {
  const Recurrence shape(op);
  if (shape.is_lstm()) return op.set("projection", variant % 2 == 1).set("peepholes", variant / 2 % 2 == 1);
  if (shape.is_gru()) return op.set("linear_before_reset", variant % 2 == 0);
  return op.set("nonlinearity",
                std::string(enumerator_names<RnnNonlinearity>()[static_cast<std::size_t>(variant % 3)]));
}

std::vector<Sample> recurrent_samples(const Op& plain) {
  const auto op = [&](Index variant, Index layers, const char* direction, bool training) {
    return recurrent_variant(plain, variant)
        .set("layers", layers)
        .set("direction", direction)
        .set("training", training);
  };
  return {recurrent_sample(op(0, 2, "bidirectional", true), {4, 3, 5, 6, 0, true, true, true}),
          recurrent_sample(op(3, 1, "reverse", true), {3, 7, 5, 35, 33, true, true, true}),
          recurrent_sample(op(2, 1, "forward", false), {2, 11, 3, 65, 0, false}),  // Slices that threads share.
          recurrent_sample(op(1, 1, "forward", false), {1, 1, 20, 33, 17}),        // Weights that are read in place.
          recurrent_sample(op(1, 1, "reverse", true), {5, 100, 2, 3, 2, true, true}),  // Chunks, groups and blocks.
          recurrent_sample(op(0, 1, "forward", true), {0, 2, 3, 4}),
          recurrent_sample(op(3, 1, "forward", true), {2, 0, 3, 4, 2, true, true, true}),
          recurrent_sample(op(0, 1, "forward", false), {2, 2, 0, 1})};
}

Sample random_recurrent_sample(const Op& plain, Random& random) {
  Op op = recurrent_variant(plain, random.integer(0, 11));
  op.set("layers", random.pick<Index>({1, 1, 1, 1, 1, 2, 3}));
  op.set("direction", random.pick({"forward", "forward", "reverse", "bidirectional"}));
  op.set("bias", random.chance(0.4));
  op.set("training", random.chance());
  const Index widest = Recurrence(op).passes() > 1 ? 5 : random.pick<Index>({5, 20, 40});
  return recurrent_sample(op, {random.integer(1, 5), random.integer(1, random.pick<Index>({2, 10})),
                               random.integer(1, widest), random.integer(1, widest), random.integer(1, widest),
                               random.chance(), random.chance(), random.chance(), random.chance(0.8)});
}

/// `own` with the options that all kinds have before it.
template <class Forward>
std::vector<Option> recurrent_options(std::initializer_list<Option> own) {
  std::vector<Option> options{
      {"layers", &Forward::layers, "L. Each later layer reads the output of the one before."},
      {"direction", &Forward::direction, "D is 2 if it is bidirectional, else 1."},
      {"bias", &Forward::bias, "Whether the parameters include biases."},
      {"training", &Forward::training, "Whether the forward op also returns what the backward op needs."}};
  options.insert(options.end(), own);
  return options;
}

std::vector<OperandSchema> recurrent_inputs(const Recurrence& shape) {
  std::vector<OperandSchema> inputs;
  if (shape.backward) {
    inputs.push_back({"grad_output", "The gradient of the output; zeros if absent.", true});
    inputs.push_back({"grad_final_hidden", "The gradient of final_hidden; zeros if absent.", true});
    if (shape.is_lstm()) inputs.push_back({"grad_final_cell", "The gradient of final_cell; zeros if absent.", true});
    inputs.push_back({"saved", "As the forward op returned it. The inputs that follow are that op's."});
  }
  inputs.push_back({"input", "[T,N,I], for T steps of N samples. Batch-first data is a transposed view."});
  inputs.push_back({"initial_hidden",
                    shape.is_lstm() ? "[L·D,N,P], where P is H without a projection; zeros if absent."
                                    : "[L·D,N,H]; zeros if absent.",
                    true});
  if (shape.is_lstm()) inputs.push_back({"initial_cell", "[L·D,N,H]; zeros if absent.", true});
  inputs.push_back({"lengths",
                    "i32 or i64 [N], each from 0 to T, and by default T. A sample's later steps are never read, and "
                    "the reverse direction starts at its own last step.",
                    true});
  if (shape.is_gru()) inputs.push_back({"attention", "[T,N], for every layer and direction; zeros if absent.", true});
  inputs.push_back({"parameters",
                    "PyTorch's flat list. For each layer and direction, with G gates of H units and hidden states of P "
                    "values: weight_input [G·H,I], or [G·H,D·P] after the first layer; weight_hidden [G·H,P]; with "
                    "`bias`, bias_input and bias_hidden [G·H], which alone may be absent; and for an LSTM that has "
                    "them, weight_projection [P,H] and weight_peepholes [3·H].",
                    true, true});
  return inputs;
}

std::vector<OperandSchema> recurrent_outputs(const Recurrence& shape) {
  if (!shape.backward) {
    std::vector<OperandSchema> outputs{
        {"output", "The last layer's hidden states, [T,N,D·P], in the input's layout. Zeros beyond a sample's length."},
        {"final_hidden", "Like initial_hidden: the state after each sample's last step."}};
    if (shape.is_lstm()) outputs.push_back({"final_cell", "Like initial_cell."});
    outputs.push_back({"saved",
                       "With `training`: [L·D,T,N,K], the values that each step saves, one after another. Zeros beyond "
                       "a sample's length.",
                       true});
    return outputs;
  }
  std::vector<OperandSchema> outputs{{"grad_input", "In the input's shape and layout. Zeros beyond a sample's length."},
                                     {"grad_initial_hidden", "It is there even if that input is absent."}};
  if (shape.is_lstm()) outputs.push_back({"grad_initial_cell", "Likewise."});
  if (shape.is_gru()) outputs.push_back({"grad_attention", "Like the attention. Without one, it has no elements."});
  outputs.push_back({"grad_parameters", "One for each place in the list.", false, true});
  return outputs;
}

template <class Options>
Definition<Options> recurrent_definition(std::string_view doc, const std::vector<Option>& options, RecurrentCell cell) {
  Recurrence shape;
  shape.cell = cell;
  shape.backward = requires { &Options::forward; };
  return {
      .doc = doc,
      .inputs = recurrent_inputs(shape),
      .outputs = recurrent_outputs(shape),
      .options = options,
      .traits = {.differentiable_outputs = 1 + shape.states()},
      .infer = [](const Options& op, Specs inputs, SpecList& outputs) { infer_recurrent(op, inputs, outputs); },
      .reference = [](const Options& op, Arrays inputs, Arrays outputs) { recurrent_reference(op, inputs, outputs); },
      .magnitude = [](const Options& op, Arrays inputs, Arrays outputs) { recurrent_magnitude(op, inputs, outputs); },
      .flops = [](const Options& op, Specs inputs, Specs) { return Recurrence(op, inputs).flops(); },
      .samples = [] { return recurrent_samples(Options{}); },
      .random_sample = [](Random& random) { return random_recurrent_sample(Options{}, random); }};
}

template <class Forward, class Backward>
void append_recurrent_pair(std::vector<OpRecord>& records, RecurrentCell cell, std::string_view doc,
                           std::string_view backward_doc, std::initializer_list<Option> own_options) {
  const std::vector<Option> options = recurrent_options<Forward>(own_options);
  Definition<Forward> forward = recurrent_definition<Forward>(doc, options, cell);
  forward.gradient = [](const Forward& op, const GradientContext& context) {
    return recurrent_gradient(op, Backward{op}, context);
  };
  records.push_back(make_record(forward));
  records.push_back(make_record(recurrent_definition<Backward>(backward_doc, options, cell)));
}

}  // namespace

void recurrent_records(std::vector<OpRecord>& records) {
  append_recurrent_pair<Rnn, RnnBackward>(
      records, RecurrentCell::tanh,
      "A recurrent network of one gate: h′ = nonlinearity(Wᵢx + bᵢ + Wₕh + bₕ). A step saves h′.",
      "The gradients of rnn with respect to its input, initial state and parameters.",
      {{"nonlinearity", &Rnn::nonlinearity, "What each step applies."}});
  append_recurrent_pair<Lstm, LstmBackward>(
      records, RecurrentCell::lstm,
      "Long short-term memory. With the four parts of Wᵢx + bᵢ + Wₕh + bₕ as a₀ to a₃, and the three of the peepholes, "
      "or zeros, as p₀ to p₂: i = σ(a₀ + p₀·c), f = σ(a₁ + p₁·c), g = tanh a₂, c′ = f·c + i·g, o = σ(a₃ + p₂·c′), "
      "m = o·tanh c′, and h′ = weight_projection·m, or m itself. A step saves i, f, g, o, c′, then m if there is a "
      "projection, then h′.",
      "The gradients of lstm with respect to its input, initial states and parameters.",
      {{"projection", &Lstm::projection, "Whether the parameters include weight_projection."},
       {"peepholes", &Lstm::peepholes, "Whether the parameters include weight_peepholes."}});
  append_recurrent_pair<Gru, GruBackward>(
      records, RecurrentCell::gru,
      "Gated recurrent units. With the three parts of Wᵢx + bᵢ as x₀ to x₂, and those of Wₕ and bₕ as W₀ to W₂ and b₀ "
      "to b₂: r = σ(x₀ + W₀h + b₀), z = σ(x₁ + W₁h + b₁), u = (1 − attention)·z and h′ = (1 − u)·n + u·h. With "
      "`linear_before_reset`, q = W₂h + b₂ and n = tanh(x₂ + r·q); without it, q = r·h and n = tanh(x₂ + W₂q + b₂). A "
      "step saves r, z, n, q and h′.",
      "The gradients of gru with respect to its input, initial state, attention and parameters.",
      {{"linear_before_reset", &Gru::linear_before_reset,
        "Whether the reset gate follows the product with W₂, as in PyTorch and cuDNN."}});
}

}  // namespace ranvier::detail

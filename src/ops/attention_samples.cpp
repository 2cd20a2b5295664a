#include "ops/attention_samples.hpp"

#include <ranvier/ops/attention.hpp>

namespace ranvier::detail {
namespace {

struct AttentionSizes {
  Index batch = 1;
  Index heads = 1;
  Index groups = 1;
  Index queries;
  Index keys;
  Index head_size;
  Index value_size = head_size;
};

struct SampleMasks {
  SampleInput mask = absent_input;
  SampleInput query_lengths = absent_input;
  SampleInput key_lengths = absent_input;
};

SampleInput boolean_mask(const Dims& shape) { return {shape, DType::boolean, 0, 1}; }
SampleInput additive_mask(const Dims& shape) { return {shape, DType::f32, -3, 1}; }
SampleInput sample_lengths(const Dims& shape, Index least, Index most, DType dtype = DType::i64) {
  return {shape, dtype, static_cast<double>(least), static_cast<double>(most)};
}

Sample attention_sample(const AttentionSizes& sizes, const Attention& options = {}, const SampleMasks& masks = {}) {
  return {options,
          {{{sizes.batch, sizes.heads, sizes.queries, sizes.head_size}},
           {{sizes.batch, sizes.groups, sizes.keys, sizes.head_size}},
           {{sizes.batch, sizes.groups, sizes.keys, sizes.value_size}},
           masks.mask,
           masks.query_lengths,
           masks.key_lengths}};
}

}  // namespace

std::vector<Sample> attention_samples() {
  const Attention decoding{.causal = true, .align_ends = true};
  return {
      attention_sample({1, 1, 1, 20, 24, 16}, {.scale = 1}),
      attention_sample({1, 1, 1, 70, 40, 8}, {}, {additive_mask({70, 40})}),
      attention_sample({2, 2, 1, 33, 33, 5, 3}, {.causal = true}, {boolean_mask({2, 1, 1, 33})}),
      attention_sample({1, 1, 1, 17, 210, 3}, {.window = 10, .align_ends = true}),
      attention_sample({3, 2, 2, 13, 21, 7, 2}, {.scale = -0.5, .causal = true, .window = 6},
                       {absent_input, sample_lengths(3, 0, 13), sample_lengths(3, 0, 21, DType::i32)}),
      attention_sample({1, 1, 1, 14, 9, 70, 67}, decoding, {boolean_mask({14, 9})}),
      // Several heads to a block of queries, first with enough keys to be cut into slices.
      attention_sample({1, 13, 1, 1, 770, 1}, decoding, {boolean_mask({770})}),
      attention_sample({1, 5, 1, 15, 20, 4}, decoding, {additive_mask({5, 15, 1})}),
      // Few queries.
      attention_sample({1, 2, 1, 1, 800, 2}, decoding, {.key_lengths = sample_lengths({}, 770, 800)}),
      attention_sample({1, 2, 1, 3, 200, 3, 16}, {.causal = true, .window = 190, .align_ends = true},
                       {additive_mask({3, 200})}),
      attention_sample({4, 1, 1, 2, 3, 40}, {}, {boolean_mask({4, 1, 2, 3}), sample_lengths(1, 1, 2)}),
      attention_sample({1, 2, 1, 10, 0, 4}),
      attention_sample({1, 2, 1, 0, 10, 4}),
      attention_sample({1, 0, 1, 3, 10, 4}),
      attention_sample({1, 1, 1, 10, 5, 0, 3}),
      attention_sample({1, 1, 1, 2, 5, 0, 3}),
      attention_sample({1, 1, 1, 10, 5, 3, 0}),
      attention_sample({0, 1, 1, 3, 3, 3}),
  };
}

Sample random_attention_sample(Random& random) {
  const Index groups = random.integer(1, 2);
  const AttentionSizes sizes{random.integer(1, 2),
                             groups * random.integer(1, 3),
                             groups,
                             random.integer(1, random.pick({3, 20, 40})),
                             random.integer(1, random.pick({20, 60})),
                             random.integer(1, random.pick({6, 20})),
                             random.integer(1, random.pick({6, 20}))};
  Attention options{.causal = random.chance(), .align_ends = random.chance()};
  if (random.chance(0.3)) options.scale = random.real(-1, 1);
  if (random.chance(0.3)) options.window = random.integer(1, 40);

  SampleMasks masks;
  if (random.chance()) {
    const Dims scores{sizes.batch, sizes.heads, sizes.queries, sizes.keys};
    Dims shape;
    for (auto axis = static_cast<int>(random.integer(0, 3)); axis < scores.size(); ++axis) {
      shape.push_back(random.chance(0.3) ? 1 : scores[axis]);
    }
    masks.mask = random.chance() ? boolean_mask(shape) : additive_mask(shape);
  }
  if (random.chance(0.3)) masks.query_lengths = sample_lengths(sizes.batch, 0, sizes.queries, DType::i32);
  if (random.chance(0.3)) masks.key_lengths = sample_lengths(sizes.batch, 0, sizes.keys);
  return attention_sample(sizes, options, masks);
}

std::vector<SampleInput> attention_backward_sample_inputs(const Sample& forward) {
  std::vector<SampleInput> inputs = forward.inputs;
  const Dims query = inputs[0].shape;
  const SampleInput output{{query[0], query[1], query[2], inputs[2].shape[3]}};
  const SampleInput log_sum_exp{{query[0], query[1], query[2]}, DType::f32, 1, 4};
  inputs.insert(inputs.begin() + 3, {output, log_sum_exp});
  inputs.insert(inputs.begin(), output);
  return inputs;
}

}  // namespace ranvier::detail

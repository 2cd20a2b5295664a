// Looking up rows of a table, one by one or in bags.
#include <algorithm>
#include <array>
#include <cmath>
#include <ranvier/ops/indexing.hpp>

#include "ops/definition.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"

namespace ranvier::detail {

template <>
std::vector<std::string_view> enumerator_names<BagMode>() {
  return {"sum", "mean", "max"};
}

namespace {

template <class Options>
constexpr bool gives_sparse_rows =
    std::is_same_v<Options, EmbeddingBackwardSparse> || std::is_same_v<Options, EmbeddingBagBackwardSparse>;

void check_table(std::optional<Index> padding_index, const TensorSpec& indices, const TensorSpec& weight) {
  require_dtype("indices", indices, {DType::i32, DType::i64});
  require(weight.rank() == 2, "weight has shape {}, but must be a matrix", weight.shape);
  const Index rows = weight.shape[0];
  const Index padding = padding_index.value_or(0);
  require(!padding_index || rows == open_dim || (padding >= -rows && padding < rows),
          "padding_index is {}, but weight {} has {} rows", padding, weight.shape, rows);
}

/// These take the forward op's inputs.
TensorSpec lookup_spec(const Embedding& options, Specs inputs) {
  check_table(options.padding_index, inputs[0], inputs[1]);
  Dims shape = inputs[0].shape;
  require(shape.size() < max_rank, "indices {} must have fewer than {} axes", shape, max_rank);
  shape.push_back(inputs[1].shape[1]);
  return spec_in(Layout::contiguous, inputs[1].dtype, shape);
}

TensorSpec lookup_spec(const EmbeddingBag& options, Specs inputs) {
  const TensorSpec& indices = inputs[0];
  const TensorSpec& weight = inputs[1];
  const TensorSpec& offsets = inputs[2];
  check_table(options.padding_index, indices, weight);
  require_floating("weight", weight);
  require(options.mode >= BagMode::sum && options.mode <= BagMode::max, "mode must be sum, mean or max, but is {}",
          static_cast<int>(options.mode));
  require(indices.rank() == (offsets.defined() ? 1 : 2), "indices have shape {}, but {}", indices.shape,
          offsets.defined() ? "with offsets they must be a vector" : "without offsets they must be a matrix");
  if (inputs[3].dtype != DType::f32 || weight.dtype == DType::f64) {
    require_same_dtype("per_sample_weights", inputs[3], "weight", weight);
  }
  require_shape("per_sample_weights", inputs[3], indices.shape);
  require(!inputs[3].defined() || options.mode == BagMode::sum, "per_sample_weights need the mode sum");
  Index bags = indices.shape[0];
  if (offsets.defined()) {
    require_dtype("offsets", offsets, {DType::i32, DType::i64});
    require(offsets.rank() == 1, "offsets have shape {}, but must be a vector", offsets.shape);
    bags = offsets.shape[0];
    require(bags != 0 || !options.include_last_offset, "offsets are empty, but include_last_offset needs at least one");
    if (bags != open_dim && options.include_last_offset) --bags;
  }
  return spec_in(Layout::contiguous, weight.dtype, {bags, weight.shape[1]});
}

template <class Options>
void infer_lookup(const Options& options, Specs inputs, SpecList& outputs) {
  outputs.push_back(lookup_spec(options, inputs));
}

template <class Options>
void infer_lookup_backward(const Options& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& indices = inputs[1];
  const TensorSpec& weight = inputs[2];
  require_floating("grad_output", inputs[0]);
  require_same_dtype("weight", weight, "grad_output", inputs[0]);
  require_shape("grad_output", inputs[0], lookup_spec(options.forward, inputs.subspan(1)).shape);
  if (gives_sparse_rows<Options>) {
    const Index lookups = has_open_dim(indices.shape) ? open_dim : element_count(indices.shape);
    outputs.push_back(spec_in(Layout::contiguous, DType::i64, lookups));
    outputs.push_back(spec_in(Layout::contiguous, weight.dtype, {lookups, weight.shape[1]}));
  } else {
    outputs.push_back(spec_like(weight));
  }
  if (inputs.size() > 4 && inputs[4].defined()) outputs.push_back(spec_like(inputs[4]));
}

/// Per bag, the positions of its lookups that are not padding.
using BagMembers = std::vector<std::vector<Index>>;

/// These take the forward op's inputs too. An embedding is as many bags of one.
BagMembers members_of(const Embedding& options, Arrays inputs) {
  check_index_array(inputs[0], inputs[1].shape[0]);
  const auto padding = static_cast<double>(padding_row(options.padding_index, inputs[1].shape[0]));
  BagMembers bags(inputs[0].values.size());
  for (Index i = 0; i < inputs[0].size(); ++i) {
    if (inputs[0][i] != padding) bags[i].push_back(i);
  }
  return bags;
}

BagMembers members_of(const EmbeddingBag& options, Arrays inputs) {
  const Array& indices = inputs[0];
  const Array& offsets = inputs[2];
  const BagMembers singles = members_of(Embedding{options.padding_index}, inputs);
  std::vector<Index> starts;
  for (Index bag = 0; !offsets.defined() && bag < indices.shape[0]; ++bag) starts.push_back(bag * indices.shape[1]);
  for (Index i = 0; i < offsets.size(); ++i) {
    starts.push_back(static_cast<Index>(std::clamp(offsets[i], -0x1p62, 0x1p62)));
    check_bag_offset(i, starts[i], i == 0 ? 0 : starts[i - 1], indices.size());
  }
  if (!offsets.defined() || !options.include_last_offset) starts.push_back(indices.size());
  BagMembers bags(starts.size() - 1);
  for (std::size_t bag = 0; bag < bags.size(); ++bag) {
    for (Index i = starts[bag]; i < starts[bag + 1]; ++i) {
      if (!singles[i].empty()) bags[bag].push_back(i);
    }
  }
  return bags;
}

BagMode mode_of(const Embedding& /*options*/) { return BagMode::sum; }
BagMode mode_of(const EmbeddingBag& options) { return options.mode; }

/// Calls `visit(result, lookup, element, factor)` for each term: element `result` of the output is the sum of `factor`
/// times the weight's `element`, which is in the row of the index at `lookup`.
template <class Options, class Visit>
void for_each_bag_term(const Options& options, Arrays inputs, const Visit& visit) {
  const Array& weight = inputs[1];
  const Index columns = weight.shape[1];
  const BagMembers bags = members_of(options, inputs);
  for (Index result = 0; result < std::ssize(bags) * columns; ++result) {
    const std::vector<Index>& members = bags[result / columns];
    const auto element = [&](Index lookup) {
      return static_cast<Index>(inputs[0][lookup]) * columns + result % columns;
    };
    if (mode_of(options) == BagMode::max && !members.empty()) {
      const Index largest = *std::ranges::max_element(members, [&](Index a, Index b) {
        return !std::isnan(weight[element(a)]) && !(weight[element(a)] >= weight[element(b)]);
      });
      visit(result, largest, element(largest), 1.0);
      continue;
    }
    const double share = mode_of(options) == BagMode::mean ? 1.0 / static_cast<double>(members.size()) : 1.0;
    const bool weighted = inputs.size() > 3 && inputs[3].defined();
    for (const Index lookup : members) visit(result, lookup, element(lookup), weighted ? inputs[3][lookup] : share);
  }
}

void embedding_reference(const Embedding& /*options*/, Arrays inputs, Arrays outputs) {
  check_index_array(inputs[0], inputs[1].shape[0]);
  const Index columns = inputs[1].shape[1];
  for (Index i = 0; i < outputs[0].size(); ++i) {
    outputs[0][i] = inputs[1][static_cast<Index>(inputs[0][i / columns]) * columns + i % columns];
  }
}

template <bool Magnitude>
double lookup_term(double value) {
  return Magnitude ? std::abs(value) : value;
}

template <bool Magnitude>
void bag_reference(const EmbeddingBag& options, Arrays inputs, Arrays outputs) {
  for_each_bag_term(options, inputs, [&](Index result, Index /*lookup*/, Index element, double factor) {
    outputs[0][result] += lookup_term<Magnitude>(factor * inputs[1][element]);
  });
}

template <class Options, bool Magnitude>
void lookup_backward_reference(const Options& options, Arrays inputs, Arrays outputs) {
  constexpr bool sparse = gives_sparse_rows<Options>;
  const Array& dy = inputs[0];
  const Index columns = inputs[2].shape[1];
  const bool weighted = inputs.size() > 4 && inputs[4].defined();
  if (sparse) outputs[0].values = inputs[1].values;
  for_each_bag_term(options.forward, inputs.subspan(1), [&](Index result, Index lookup, Index element, double factor) {
    double& gradient = sparse ? outputs[1][lookup * columns + result % columns] : outputs[0][element];
    gradient += lookup_term<Magnitude>(factor * dy[result]);
    if (weighted) outputs.back()[lookup] += lookup_term<Magnitude>(dy[result] * inputs[2][element]);
  });
}

std::vector<Tensor> bag_gradient(const EmbeddingBag& options, const GradientContext& context) {
  const std::span<const Tensor> x = context.inputs;
  const auto gradients = embedding_bag_backward(context.grad_outputs[0], x[0], x[1], x[2], x[3], options);
  return {Tensor(), gradients.weight, Tensor(), gradients.per_sample_weights};
}

/// A multiply-add for each element that is looked up. `First` is the place of the indices among the inputs.
template <class Options, std::size_t First>
double lookup_flops(const Options& /*options*/, Specs inputs, Specs /*outputs*/) {
  return 2 * static_cast<double>(element_count(inputs[First].shape)) * static_cast<double>(inputs[First + 1].shape[1]);
}

/// The padding row is looked up and yet gets no gradient, so finite differences would object if these reached it.
std::vector<Sample> embedding_samples() {
  return {
      {Embedding{}, {indices_below(3, {}), {Dims{3, 5}}}},
      {Embedding{}, {indices_below(3, {2, 0}), {Dims{3, 5}}}},
      {Embedding{-1}, {indices_below(10, {3, 7}, DType::i32), {Dims{11, 150}}}},
      {Embedding{}, {indices_below(3, {2, 300}), {Dims{3, 3}}}},
      {Embedding{}, {indices_below(300, {2, 3, 5}), movable_values(DType::i8, {300, 17})}},
  };
}

Sample random_embedding_sample(Random& random) {
  const Dims table{random.integer(1, 20), random.integer(1, 40)};
  const Dims shape = random_movable_shape(random, 0, 2);
  const DType index_type = random.pick({DType::i32, DType::i64});
  return {Embedding{},
          {indices_below(table[0], shape, index_type), movable_values(random_movable_dtype(random), table)}};
}

SampleInput bag_offsets(Index count, Index lookups, DType dtype = DType::i64) {
  return {count, dtype, 0, static_cast<double>(lookups), true};
}

std::vector<Sample> bag_samples() {
  using enum BagMode;
  return {
      {EmbeddingBag{}, {indices_below(3, {2, 0}), {Dims{3, 5}}}},
      {EmbeddingBag{sum}, {indices_below(3, 4), {Dims{3, 5}}, bag_offsets(0, 4), {4}}},
      {EmbeddingBag{mean, 1}, {indices_below(3, 12), {Dims{3, 19}}, bag_offsets(9, 12)}},
      {EmbeddingBag{sum, -1, true}, {indices_below(9, 20), {Dims{9, 150}}, bag_offsets(5, 20, DType::i32), {20}}},
      {EmbeddingBag{max, 0}, {indices_below(4, 14, DType::i32), {Dims{4, 150}}, bag_offsets(7, 14)}},
      {EmbeddingBag{mean}, {indices_below(3, {2, 300}), {Dims{3, 5}}}},
  };
}

Sample random_bag_sample(Random& random) {
  const Dims table{random.integer(1, 20), random.integer(1, 70)};
  EmbeddingBag options{static_cast<BagMode>(random.integer(0, 2)), {}, random.chance()};
  if (random.chance()) options.padding_index = random.integer(-table[0], table[0] - 1);
  const Dims shape = random.chance() ? Dims(random.integer(0, 30)) : Dims{random.integer(1, 6), random.integer(1, 6)};
  Sample sample{options, {indices_below(table[0], shape, random.pick({DType::i32, DType::i64})), {table}}};
  sample.inputs.push_back(shape.size() == 1 ? bag_offsets(random.integer(1, 8), shape[0]) : absent_input);
  if (options.mode == BagMode::sum && random.chance()) sample.inputs.push_back({shape});
  return sample;
}

template <class Options>
Sample lookup_backward_sample(Sample sample) {
  using Forward = decltype(Options::forward);
  Forward forward = options_of<Forward>(sample.op);
  if (std::is_same_v<Forward, Embedding> && sample.inputs[1].shape[0] % 2 == 1) forward.padding_index = 0;
  sample.inputs[1] = {sample.inputs[1].shape};
  std::array<TensorSpec, 4> specs;
  for (std::size_t i = 0; i < sample.inputs.size(); ++i) specs[i] = {sample.inputs[i].dtype, sample.inputs[i].shape};
  sample.inputs.insert(sample.inputs.begin(), {lookup_spec(forward, specs).shape});
  return {Options{forward}, sample.inputs};
}

Definition<Embedding> embedding_definition() {
  return {
      .doc = "The rows of the weight that the indices name. An index out of range is an error.",
      .inputs = {{"indices", "i32 or i64, of any shape."}, {"weight", "[V,D], of any type."}},
      .outputs = {{"output", "The shape of the indices, and then D."}},
      .options =
          {{"padding_index", &Embedding::padding_index,
            "A row that is looked up like any other, but gets no gradient. A negative one counts from the end."}},
      .infer = infer_lookup<Embedding>,
      .reference = embedding_reference,
      .gradient = [](const Embedding& options, const GradientContext& context) -> std::vector<Tensor> {
        return {Tensor(), embedding_backward(context.grad_outputs[0], context.inputs[0], context.inputs[1], options)};
      },
      .flops = [](const Embedding&, Specs, Specs) { return 0.0; },
      .samples = embedding_samples,
      .random_sample = random_embedding_sample,
  };
}

Definition<EmbeddingBag> bag_definition() {
  return {
      .doc =
          "The sum, mean or maximum of each bag of rows of the weight. An empty bag gives zeros, and NaN counts as "
          "largest. An index or an offset out of range is an error.",
      .inputs =
          {{"indices", "i32 or i64: [B,L] for B bags of L, or with offsets a vector."},
           {"weight", "[V,D]."},
           {.name = "offsets",
            .doc = "i32 or i64, not descending: where each bag starts. It runs to the next offset or the end.",
            .optional = true},
           {.name = "per_sample_weights",
            .doc =
                "In the shape of the indices: the factors of the terms of a sum. Beside bf16 or f16 they may be f32.",
            .optional = true}},
      .outputs = {{"output", "[B,D]."}},
      .options =
          {{"mode", &EmbeddingBag::mode, "How the rows of a bag are combined."},
           {"padding_index", &EmbeddingBag::padding_index,
            "A row that is left out of every bag, and not counted in a mean. A negative one counts from the end."},
           {"include_last_offset", &EmbeddingBag::include_last_offset,
            "Whether there are B + 1 offsets, of which the last ends the last bag."}},
      .infer = infer_lookup<EmbeddingBag>,
      .reference = bag_reference<false>,
      .magnitude = bag_reference<true>,
      .gradient = bag_gradient,
      .flops = lookup_flops<EmbeddingBag, 0>,
      .samples = bag_samples,
      .random_sample = random_bag_sample,
  };
}

template <class Options, auto MakeForward>
OpRecord lookup_backward_record(std::string_view doc) {
  const auto forward = MakeForward();
  Definition<Options> definition{
      .doc = doc,
      .inputs = forward.inputs,
      .outputs = {{"grad_weight", "Like the weight."}},
      .options = forward.options,
      .infer = infer_lookup_backward<Options>,
      .reference = lookup_backward_reference<Options, false>,
      .magnitude = lookup_backward_reference<Options, true>,
      .flops = lookup_flops<Options, 1>,
      .samples =
          [] {
            std::vector<Sample> samples = MakeForward().samples();
            for (Sample& sample : samples) sample = lookup_backward_sample<Options>(sample);
            return samples;
          },
      .random_sample =
          [](Random& random) { return lookup_backward_sample<Options>(MakeForward().random_sample(random)); },
  };
  if (gives_sparse_rows<Options>) {
    definition.outputs = {{"row_indices", "[n], i64: the indices in order, which may repeat."},
                          {"rows", "[n,D]: what is to be added at each. Those of padding, or in no bag, are zeros."}};
  }
  if (std::is_same_v<decltype(Options::forward), Embedding>) {
    definition.inputs[1] = {.name = "weight", .doc = "[V,D]. Its elements are not read.", .shape_only = true};
  } else {
    definition.outputs.push_back(
        {.name = "grad_per_sample_weights", .doc = "Only if there are per-sample weights.", .optional = true});
  }
  definition.inputs.insert(definition.inputs.begin(), {"grad_output", "In the shape of the forward op's output."});
  return make_record(definition);
}

}  // namespace

void check_bag_offset(Index position, Index offset, Index previous, Index lookups) {
  if (offset >= previous && offset <= lookups) return;
  fail(ErrorCode::invalid_data, "offsets[{}] is {}, but must be from {} to {}, since offsets ascend within the indices",
       position, offset, previous, lookups);
}

OpRecord embedding_record() { return make_record(embedding_definition()); }

OpRecord embedding_backward_record() {
  return lookup_backward_record<EmbeddingBackward, embedding_definition>(
      "The gradient of embedding with respect to the whole weight.");
}

OpRecord embedding_backward_sparse_record() {
  return lookup_backward_record<EmbeddingBackwardSparse, embedding_definition>(
      "The gradient of embedding as a row for each lookup, which the sparse optimiser steps or index_add apply.");
}

OpRecord embedding_bag_record() { return make_record(bag_definition()); }

OpRecord embedding_bag_backward_record() {
  return lookup_backward_record<EmbeddingBagBackward, bag_definition>(
      "The gradients of embedding_bag. That of a maximum goes to the first of the largest elements, or the first NaN.");
}

OpRecord embedding_bag_backward_sparse_record() {
  return lookup_backward_record<EmbeddingBagBackwardSparse, bag_definition>(
      "The gradients of embedding_bag, with the weight's as a row for each lookup, which the sparse optimiser steps or "
      "index_add apply.");
}

}  // namespace ranvier::detail

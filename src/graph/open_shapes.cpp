#include "graph/open_shapes.hpp"

#include <algorithm>
#include <limits>

#include "base/format.hpp"
#include "core/validate.hpp"

namespace ranvier::detail {
namespace {

/// Primes, so that no rounding leaves them as they are. The first is beyond any length that an option would name, and
/// the second is for a tensor that has the size twice, whose elements the first would make too many to count.
constexpr Index telling_sizes[] = {(Index{1} << 31) + 11, (Index{1} << 20) + 7};

/// The outputs if `token` were `size`, and nothing were known of the other open sizes.
SpecList infer_with(const Op& op, Specs inputs, Index token, Index size) {
  SpecList specs(inputs);
  for (TensorSpec& spec : specs) {
    std::ranges::replace(spec.shape, token, size);
    spec.shape = with_open_dims(spec.shape);
    spec.strides = strides_for(spec.shape);
  }
  return infer_outputs(op, specs);
}

/// Empty if that size would be an error.
SpecList probe(const Op& op, Specs inputs, Index token, Index size) {
  try {
    return infer_with(op, inputs, token, size);
  } catch (const Error&) {
    return {};
  }
}

/// Whether broadcasts are nested so deeply in a size that it is better taken as a new one. A long chain of sums would
/// otherwise pass the limit on the depth of an expression.
bool is_deep_broadcast(const SizeTable& sizes, Index size, int levels = 10) {
  if (!is_token(size) || sizes[size].op != SizeOp::broadcast) return false;
  return levels == 0 || is_deep_broadcast(sizes, sizes[size].a, levels - 1) ||
         is_deep_broadcast(sizes, sizes[size].b, levels - 1);
}

/// An op's shape rule knows nothing of tokens, so it is asked what becomes of each. A size that follows a token to a
/// large value and to 1 is that token; one that follows it only to the large value is broadcast from it and others.
void find_tokens(const Op& op, Specs inputs, SizeTable& sizes, SpecList& outputs) {
  const SpecList open = outputs;
  std::vector<Index> tokens;
  for (const TensorSpec& input : inputs) {
    for (const Index size : input.shape) {
      if (is_token(size) && std::ranges::count(tokens, size) == 0) tokens.push_back(size);
    }
  }
  struct Candidate {
    Index* size;
    Index token;
  };
  std::vector<Candidate> broadcasts;
  bool all_probed = true;
  for (const Index token : tokens) {
    Index telling_size = telling_sizes[0];
    SpecList large = probe(op, inputs, token, telling_size);
    if (large.empty()) large = probe(op, inputs, token, telling_size = telling_sizes[1]);
    const SpecList one = probe(op, inputs, token, 1);
    if (large.size() != open.size() || one.size() != open.size()) {
      all_probed = false;
      continue;
    }
    for (std::size_t i = 0; i < open.size(); ++i) {
      for (int axis = 0; axis < open[i].rank(); ++axis) {
        Index& size = outputs[i].shape[axis];
        if (size != open_dim || large[i].shape[axis] != telling_size) continue;
        if (one[i].shape[axis] == 1) size = token;
        if (one[i].shape[axis] == open_dim) broadcasts.push_back({&size, token});
      }
    }
  }
  // A token that could not be probed may be among those that are broadcast.
  std::erase_if(broadcasts, [&](const Candidate& candidate) { return !all_probed || *candidate.size != open_dim; });
  for (const auto& [size, token] : broadcasts) {
    *size = *size == open_dim ? token : sizes.apply(SizeOp::broadcast, *size, token);
  }
  for (const Candidate& candidate : broadcasts) {
    if (is_deep_broadcast(sizes, *candidate.size)) *candidate.size = open_dim;
  }
}

/// Only types and ranks can be known, and any valid numbers show those.
SpecList outputs_for_open_options(const Op& op, Specs inputs) {
  SpecList specs(inputs);
  for (TensorSpec& spec : specs) std::ranges::replace_if(spec.shape, is_token, open_dim);
  SpecList outputs = probe(with_open_options(op, [](Index) { return 1; }), specs, 0, 0);
  if (outputs.empty()) {
    for (TensorSpec& spec : specs) std::ranges::fill(spec.shape, open_dim);
    outputs = infer_with(with_open_options(op, [](Index) { return 1; }), specs, 0, 0);
  }
  for (TensorSpec& output : outputs) std::ranges::fill(output.shape, open_dim);
  return outputs;
}

Dims reshaped(Dims& shape, const Dims& input, SizeTable& sizes) {
  if (!has_token(shape) && !has_token(input)) return shape = resolve_shape(input, shape);
  Index* rest = nullptr;
  Dims others;
  for (Index& size : shape) {
    require(size >= 0 || is_token(size) || (size == -1 && !rest),
            "shape {} may have one size of -1, and no other negative one", shape);
    if (size == -1) {
      rest = &size;
    } else {
      others.push_back(size);
    }
  }
  if (rest) *rest = sizes.exact_ratio(input, others).value_or(-1);
  // A computed size that may be negative may turn out to be the −1.
  Dims result = shape;
  std::ranges::replace_if(result, [&](Index size) { return !sizes.never_negative(size); }, open_dim);
  return result;
}

Index slice_length(const View& view, Index length, SizeTable& sizes) {
  const bool known_start = !view.start || !is_token(*view.start);
  const bool known_stop = !view.stop || !is_token(*view.stop);
  if (known_start && known_stop && !is_token(length) && !is_token(view.step)) {
    return window_of({View::Kind::slice, {}, 0, view.start, view.stop, view.step}, {DType::u8, length, 0})
        ->spec.shape[0];
  }
  require(view.step != 0, "slice: the step cannot be 0");
  const Index start = view.start.value_or(0);
  const bool to_end = !view.stop || *view.stop == length || *view.stop == std::numeric_limits<Index>::max();
  if (view.step == -1 && !view.start && !view.stop) return length;
  if (view.step != 1 || start != 0) return open_dim;
  if (to_end) return length;
  return sizes.never_negative(*view.stop) ? sizes.apply(SizeOp::minimum, *view.stop, length) : open_dim;
}

}  // namespace

std::vector<Index> open_options_of(const Op& op) {
  std::vector<Index> tokens;
  with_open_options(op, [&](Index token) { return tokens.emplace_back(token); });
  return tokens;
}

Op with_open_options(const Op& op, FunctionRef<Index(Index)> replace) {
  Op result = op;
  for (const OptionSchema& option : op.schema().options) {
    if (option.type != OptionType::integer && option.type != OptionType::integers) continue;
    OptionValue value = op.get(option.name);
    std::span<Index> numbers;
    if (auto* one = std::get_if<Index>(&value)) numbers = {one, 1};
    if (auto* list = std::get_if<std::vector<Index>>(&value)) numbers = *list;
    if (std::ranges::none_of(numbers, is_token)) continue;
    for (Index& number : numbers) number = is_token(number) ? replace(number) : number;
    result.set(option.name, value);
  }
  return result;
}

SpecList open_outputs(const Op& op, Specs inputs, SizeTable& sizes) {
  const bool open_options = !open_options_of(op).empty();
  SpecList outputs = open_options ? outputs_for_open_options(op, inputs) : infer_with(op, inputs, 0, 0);
  const auto is_open = [](const TensorSpec& spec) { return has_open_dim(spec.shape); };
  if (!open_options && std::ranges::any_of(outputs, is_open)) find_tokens(op, inputs, sizes, outputs);
  for (TensorSpec& output : outputs) output.strides = {};
  return outputs;
}

Dims open_shape(View& view, const Dims& input, SizeTable& sizes) {
  Dims shape = input;
  switch (view.kind) {
    case View::Kind::view:
    case View::Kind::reshape: return reshaped(view.dims, input, sizes);
    case View::Kind::to_layout: break;
    case View::Kind::permute:
      shape = window_of(view, {DType::u8, input, input})->spec.shape;
      for (Index& axis : view.dims) axis = checked_axis(axis, input.size());
      break;
    case View::Kind::slice:
      view.axis = checked_axis(view.axis, input.size());
      shape[view.axis] = slice_length(view, input[view.axis], sizes);
      break;
    case View::Kind::select:
      view.axis = checked_axis(view.axis, input.size());
      if (!is_token(input[view.axis]) && !is_token(view.start.value_or(0))) {
        window_of(view, {DType::u8, input, Dims::filled(input.size(), 0)});
      }
      return without_axis(input, view.axis);
    case View::Kind::broadcast_to:
      require(std::ranges::all_of(view.dims, [](Index size) { return size >= 0 || is_token(size); }) &&
                  broadcasts_to(with_open_dims(input), with_open_dims(view.dims)),
              "broadcast_to: {} cannot be broadcast to {}", input, view.dims);
      shape = view.dims;
      std::ranges::replace_if(shape, [&](Index size) { return !sizes.never_negative(size); }, open_dim);
      break;
  }
  return shape;
}

}  // namespace ranvier::detail

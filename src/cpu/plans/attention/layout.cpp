#include "cpu/plans/attention/layout.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

namespace ranvier::detail::cpu {
namespace {

/// Calls `visit(rows, matrix)` for the fewest matrices that hold these queries of a block.
template <class Visit>
void for_each_query_matrix(const TokenTensor& tensor, const void* data, const QueryBlock& block, Range queries,
                           const Visit& visit) {
  if (queries.empty() || tensor.width == 0) return;
  AnyMatrix matrix = tensor.at(data, block.sample, block.heads.begin, queries.begin);
  if (queries.size() == 1) {
    matrix.row_stride = tensor.head_stride;
    return visit(Range{0, block.heads.size()}, matrix);
  }
  for (Index head = 0; head < block.heads.size(); ++head, matrix.data += tensor.head_stride) {
    visit(Range{head * queries.size(), (head + 1) * queries.size()}, matrix);
  }
}

/// Sets to −∞ the scores that their query does not see. Rows that all the queries see are mostly left alone.
void hide_unseen(const QueryBlock& block, Range part, const ScratchTile& scores, const AttentionKernels& kernels) {
  const Range all_see{block.visibility.keys_of(block.queries.end - 1).begin,
                      block.visibility.keys_of(block.queries.begin).end};
  const Range rows{all_see.begin > part.begin ? part.begin : std::max(all_see.end, part.begin),
                   all_see.end < part.end ? part.end : std::min(all_see.begin, part.end)};
  if (rows.empty()) return;
  std::array<float, block_queries> begins{};
  std::array<float, block_queries> ends{};
  std::size_t column = 0;
  for (Index head = 0; head < block.heads.size(); ++head) {
    for (Index query = block.queries.begin; query < block.queries.end; ++query, ++column) {
      const Range seen = block.visibility.keys_of(query);
      begins[column] = static_cast<float>(seen.begin - rows.begin);
      ends[column] = static_cast<float>(seen.end - rows.begin);
    }
  }
  kernels.hide({scores.row(rows.begin - part.begin), rows.size(), scores.columns, scores.pitch}, begins.data(),
               ends.data());
}

}  // namespace

TokenTensor::TokenTensor(DType type, const Dims& strides, Index row_width)
    : dtype(type),
      sample_stride(strides[0]),
      head_stride(strides[1]),
      token_stride(strides[2]),
      stride(strides.size() == 4 && row_width > 1 ? strides[3] : 1),
      width(row_width) {}

AttentionLayout::AttentionLayout(const Problem& problem, const Attention& options, const AttentionInputs& places,
                                 const Machine& target)
    : query(problem.inputs[places.query]),
      key(problem.inputs[places.key]),
      value(problem.inputs[places.value]),
      machine(target),
      kernels(attention_kernels(target.isa)),
      copies(transpose_kernels(target.isa)),
      options_(options),
      mask_input_(places.mask),
      mask_dtype_(problem.inputs[places.mask].dtype) {
  const Dims& shape = problem.inputs[places.query].shape;
  samples = shape[0];
  queries_ = shape[2];
  groups = problem.inputs[places.key].shape[1];
  keys = problem.inputs[places.key].shape[2];
  scale = static_cast<float>(attention_scale(options, query.width));
  mask_ = TokenTensor(mask_dtype_, broadcast_strides(problem.inputs[places.mask], shape), keys);
  const auto lengths_at = [&](std::size_t input, Index most) {
    return Lengths{input, problem.inputs[input].dtype, broadcast_strides(problem.inputs[input], samples)[0], most};
  };
  query_lengths_ = lengths_at(places.query_lengths, queries_);
  key_lengths_ = lengths_at(places.key_lengths, keys);

  group_heads_ = shape[1] / groups;
  const Index most_heads = std::max<Index>(block_queries / std::max<Index>(queries_, 1), 1);
  head_parts_ = ceil_div(group_heads_, most_heads);
  query_parts_ = ceil_div(queries_, block_queries);
  most_queries_ = ceil_div(group_heads_, std::max<Index>(head_parts_, 1)) * std::min(queries_, block_queries);
  column_pitch_ = attention_pitch(most_queries_, machine);
}

Index AttentionLayout::Lengths::of(const Arguments& arguments, Index sample) const {
  if (dtype == DType::none) return most;
  return dtype == DType::i32 ? arguments.input<std::int32_t>(input)[sample * stride]
                             : arguments.input<std::int64_t>(input)[sample * stride];
}

Index AttentionLayout::check_lengths(const Arguments& arguments) const {
  Index most = 0;
  for (Index sample = 0; sample < samples; ++sample) {
    checked_sequence_length("query_lengths", sample, query_lengths_.of(arguments, sample), queries_);
    checked_sequence_length("key_lengths", sample, key_lengths_.of(arguments, sample), keys);
    most = std::max(most, visibility_of(arguments, sample).span());
  }
  return most;
}

Visibility AttentionLayout::visibility_of(const Arguments& arguments, Index sample) const {
  return {options_, query_lengths_.of(arguments, sample), key_lengths_.of(arguments, sample)};
}

QueryBlock AttentionLayout::block(const Arguments& arguments, Index unit, Index index) const {
  const Index sample = unit / groups;
  const Index group = unit % groups;
  const Range heads = even_part(group_heads_, head_parts_, index % head_parts_);
  const Range lines = even_part(ceil_div(queries_, line_floats), query_parts_, index / head_parts_);
  const Range all{lines.begin * line_floats, std::min(lines.end * line_floats, queries_)};
  const Visibility visibility = visibility_of(arguments, sample);
  const Index end = std::clamp(visibility.queries(), all.begin, all.end);
  return {.sample = sample,
          .group = group,
          .heads = {group * group_heads_ + heads.begin, group * group_heads_ + heads.end},
          .queries = {all.begin, end},
          .padding = {end, all.end},
          .visibility = visibility};
}

double AttentionLayout::cycles(Index seen_keys) const {
  // The softmax costs about as much as a few more features, and a block's start and end as a few more keys.
  constexpr Index extra = 16;
  // Fewer queries wait for the keys to arrive.
  constexpr Index least_queries = 8;
  const Index per_key = (key.width + value.width + extra) * std::max(most_queries_, least_queries);
  return static_cast<double>(units() * blocks()) * static_cast<double>(seen_keys + extra) *
         static_cast<double>(per_key) / (2 * tile_kernels(machine.isa).lanes);
}

void AttentionLayout::read(const TokenTensor& tensor, const void* data, const QueryBlock& block,
                           Strided<float> to) const {
  for_each_query_matrix(tensor, data, block, block.queries, [&](Range rows, const AnyMatrix& from) {
    copies.copy_matrix(from, {to.data + rows.begin * to.row_stride, to.row_stride, to.column_stride}, rows.size(),
                       tensor.width);
  });
}

void AttentionLayout::write(Strided<const float> from, const QueryBlock& block, const TokenTensor& tensor,
                            void* data) const {
  for_each_query_matrix(tensor, data, block, block.queries, [&](Range rows, const AnyMatrix& to) {
    copies.copy_matrix({from.data + rows.begin * from.row_stride, from.row_stride, from.column_stride}, to, rows.size(),
                       tensor.width);
  });
}

void AttentionLayout::fill(float filler, const QueryBlock& block, Range queries, const TokenTensor& tensor,
                           void* data) const {
  for_each_query_matrix(tensor, data, block, queries, [&](Range rows, const AnyMatrix& to) {
    copies.copy_matrix({&filler, 0, 0}, to, rows.size(), tensor.width);
  });
}

Index AttentionLayout::widened_floats(const TokenTensor& tensor, Index count) const {
  return tensor.narrow() ? std::min(count, keys) * attention_pitch(tensor.width, machine) : 0;
}

Strided<const float> AttentionLayout::f32_rows(const TokenTensor& tensor, const void* data, const QueryBlock& block,
                                               Range part, float* buffer) const {
  const AnyMatrix rows = tensor.at(data, block.sample, block.group, part.begin);
  if (!tensor.narrow()) return rows.as<const float>();
  const Index pitch = attention_pitch(tensor.width, machine);
  stage_rows(machine.isa, rows, buffer, pitch, part.size(), tensor.width);
  return {buffer, pitch, 1};
}

AttentionLayout::MaskEffect AttentionLayout::read_mask(const Arguments& arguments, const QueryBlock& block, Range part,
                                                       Strided<float> terms, float* scratch) const {
  if (mask_dtype_ == DType::none) return MaskEffect::none;
  if (mask_dtype_ != DType::boolean) {
    read(mask_.only(part), arguments.inputs[mask_input_], block, terms);
    return MaskEffect::terms;
  }
  // Rows that repeat are widened once.
  const Index heads = mask_.head_stride == 0 ? 1 : block.heads.size();
  const Index queries = mask_.token_stride == 0 ? 1 : block.queries.size();
  const std::uint8_t* const first = arguments.input<std::uint8_t>(mask_input_) + part.begin * mask_.stride;
  Index seen = 0;
  for (Index head = 0; head < heads; ++head) {
    const std::uint8_t* row = first + mask_.offset(block.sample, block.heads.begin + head, block.queries.begin);
    for (Index i = 0; i < queries; ++i, row += mask_.token_stride) {
      seen += kernels.widen_mask(row, mask_.stride, part.size(), scratch + (head * queries + i) * block_keys);
    }
  }
  if (seen == 0) return MaskEffect::hides_all;
  if (seen == heads * queries * part.size()) return MaskEffect::none;
  QueryBlock at_origin = block;
  at_origin.heads = {0, block.heads.size()};
  at_origin.queries = {0, block.queries.size()};
  const Dims strides{0, heads > 1 ? queries * block_keys : 0, queries > 1 ? block_keys : 0, 1};
  read({DType::f32, strides, part.size()}, scratch, at_origin, terms);
  return MaskEffect::terms;
}

bool AttentionLayout::score(const Arguments& arguments, const QueryBlock& block, Range part,
                            Strided<const float> key_rows, const ScratchTile& queries, const ScratchTile& scores,
                            float* scratch, Upcoming upcoming) const {
  const MaskEffect mask = read_mask(arguments, block, part, columns_of(scores), scratch);
  if (mask == MaskEffect::hides_all) return false;
  multiply(key_rows, queries, scores, mask == MaskEffect::terms, upcoming);
  hide_unseen(block, part, scores, kernels);
  return true;
}

void AttentionLayout::multiply(Strided<const float> a, Index depth, const float* b, Index b_step, const ScratchTile& c,
                               bool add, Upcoming upcoming) const {
  if (c.columns == 0) return;
  const Contraction contraction(machine, c.columns);
  RowTable a_rows;
  RowTable c_rows;
  for (Index row = 0; row < c.rows; row += most_task_rows) {
    const Index rows = std::min(most_task_rows, c.rows - row);
    fill_rows(a_rows, rows, a.row_stride);
    fill_rows(c_rows, rows, c.pitch);
    contraction.multiply({.a = a.data + row * a.row_stride,
                          .a_rows = a_rows.data(),
                          .rows = rows,
                          .a_step = a.column_stride,
                          .depth = depth,
                          .b = b,
                          .panels = {0, contraction.panel_count()},
                          .b_step = b_step,
                          .upcoming = upcoming,
                          .c = c.row(row),
                          .c_rows = c_rows.data(),
                          .finish = {.addend = add ? c.row(row) : nullptr}});
  }
}

Index attention_pitch(Index floats, const Machine& machine) {
  const TileKernels& tiles = tile_kernels(machine.isa);
  const Index lines = round_up(std::max<Index>(floats, 1), line_floats);
  return floats <= tiles.most_vectors * tiles.lanes ? lines : spread_pitch(lines);
}

void clear_tile(const ScratchTile& tile) { std::fill_n(tile.data, tile.rows * tile.pitch, 0.0F); }

}  // namespace ranvier::detail::cpu

#include "cpu/plans/mosaic.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "cpu/plans/blocking.hpp"
#include "cpu/plans/store_mode.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A chunk is worth a task, and with its sources fits in a small L2. Between these bounds it grows with the frame, as
/// long as there is one for each core, and with the pieces, each of which takes as long to find as a tenth of this.
constexpr Index least_chunk_bytes = streaming_task_elements * sizeof(float);
constexpr Index most_chunk_bytes = 4 * least_chunk_bytes;
constexpr Index least_chunks = 64;
constexpr Index chunk_bytes_per_piece = 4096;
/// A piece in another layout than the frame's is read in at most so many runs, each of several cache lines.
constexpr Index runs_per_chunk = 256;
/// A smaller matrix fills no vector, and a shorter loop does not pay for a kernel's call.
constexpr Index least_matrix = 16;
constexpr Index least_repeats = 8;
/// Up to this many terms are added straight to an f32, which keeps even equal ones within 1e-5.
constexpr Index most_folded_terms = 256;
/// Rows are joined in registers if their parts are on average this long, and are looked for among this few pieces.
constexpr Index least_joined_part = 32;
constexpr std::size_t most_joined_pieces = 32;
/// The lines at both ends of such a matrix go through the caches, so it must have many others.
constexpr Index least_joined_matrix = 1024;

using CopyAxes = SmallVector<CopyAxis, max_rank>;

/// Removes and returns the first of the axes with the least rank, or an axis of size 1 if there are none.
template <class Rank>
CopyAxis take_best(CopyAxes& axes, const Rank& rank) {
  if (axes.empty()) return {};
  CopyAxis* best = std::ranges::min_element(axes, {}, rank);
  const CopyAxis taken = *best;
  std::copy(best + 1, axes.end(), best);
  axes.pop_back();
  return taken;
}

/// Takes the axes that a kernel is given from those of a box, which are in the frame's order.
CopyBox take_box(CopyAxes& axes) {
  CopyBox box;
  box[0] = take_best(axes, [](const CopyAxis& /*axis*/) { return 0; });
  // A side that is not contiguous along the columns may be so along the rows, which makes a transposition.
  box[1] = take_best(axes, [&](const CopyAxis& axis) {
    if (box[0].size * axis.size < least_matrix) return least_matrix - axis.size;
    return (box[0].to != 1 ? axis.to : std::abs(box[0].from) > 1 ? axis.from : 1) == 1 ? Index{-1} : Index{0};
  });
  box[2] = take_best(axes, [](const CopyAxis& axis) { return std::min(std::abs(axis.from), std::abs(axis.to)); });
  box[3] = take_best(axes, [](const CopyAxis& axis) { return -std::min(axis.size, least_repeats); });
  return box;
}

/// Calls `visit` with the offsets of both sides.
template <class Visit>
void for_each_position(const CopyAxes& axes, const Visit& visit) {
  std::array<Index, max_rank> index{};
  for (Index from = 0, to = 0;;) {
    visit(from, to);
    std::size_t i = 0;
    for (; i < axes.size(); ++i) {
      const Index step = index[i] + 1 < axes[i].size ? 1 : -index[i];
      index[i] += step;
      from += step * axes[i].from;
      to += step * axes[i].to;
      if (step == 1) break;
    }
    if (i == axes.size()) return;
  }
}

Index volume_of(const Mosaic::Piece& piece, std::size_t rank) {
  Index count = 1;
  for (std::size_t i = 0; i < rank; ++i) count *= piece.sides[i].size;
  return count;
}

bool holds(const Mosaic::Piece& piece, const std::array<Index, max_rank>& place, std::size_t rank) {
  for (std::size_t i = 0; i < rank; ++i) {
    if (place[i] < piece.sides[i].start || place[i] >= piece.sides[i].start + piece.sides[i].size) return false;
  }
  return true;
}

/// The first axis is contiguous on both sides. Each row is copied once the next is known, which it starts to fetch.
void stream_box_rows(const std::byte* from, std::byte* to, CopyAxes axes, Index width, const ArrayKernels& arrays) {
  const Index bytes = std::exchange(axes[0].size, 1) * width;
  const std::byte* source = from;
  std::byte* target = nullptr;
  for_each_position(axes, [&](Index next_from, Index next_to) {
    if (target) arrays.stream_uncached(source, target, bytes, from + next_from * width);
    source = from + next_from * width;
    target = to + next_to * width;
  });
  arrays.stream_uncached(source, target, bytes, source + bytes);
}

/// Sums in doubles along the axes on which `to` has stride 0.
void add_long_fold(AnyFloats from, float* to, const CopyAxes& axes, const TransposeKernels& transposes) {
  CopyAxes kept;
  CopyAxes folded;
  for (const CopyAxis& axis : axes) (axis.to == 0 ? folded : kept).push_back(axis);
  const CopyAxis along = take_best(folded, [](const CopyAxis& axis) { return -axis.size; });
  for_each_position(kept, [&](Index first, Index result) {
    double sum = to[result];
    for_each_position(folded, [&](Index start, Index /*result*/) {
      float terms[most_folded_terms];
      for (Index done = 0; done < along.size; done += most_folded_terms) {
        const Index count = std::min(most_folded_terms, along.size - done);
        transposes.copy_matrix({from + (first + start + done * along.from), 0, along.from}, {terms, 0, 1}, 1, count);
        sum = std::accumulate(terms, terms + count, sum);
      }
    });
    to[result] = static_cast<float>(sum);
  });
}

/// Copies a box from one type of float to another.
void convert_box(AnyFloats from, AnyFloats to, CopyAxes axes, const TransposeKernels& transposes) {
  const CopyBox box = take_box(axes);
  axes.push_back(box[2]);
  axes.push_back(box[3]);
  for_each_position(axes, [&](Index source, Index target) {
    transposes.copy_matrix({from + source, box[1].from, box[0].from}, {to + target, box[1].to, box[0].to}, box[1].size,
                           box[0].size);
  });
}

}  // namespace

Mosaic::Piece Mosaic::piece_of(const TensorSpec& spec, std::size_t operand) {
  Piece piece{operand};
  for (int axis = 0; axis < spec.rank(); ++axis) piece.sides[axis] = {0, spec.shape[axis], spec.strides[axis]};
  return piece;
}

Mosaic::Mosaic(const TensorSpec& frame, std::span<const Piece> pieces, const Machine& machine, int ordered_axis)
    : pool_(machine.pool),
      kernels_(box_kernels(machine.isa)),
      arrays_(array_kernels(machine.isa)),
      transposes_(transpose_kernels(machine.isa)),
      dtype_(frame.dtype),
      width_(bytes_of(frame.dtype)),
      pieces_(pieces) {
  if (element_count(frame.shape) == 0) return;
  const Dims order = memory_order(frame);
  for (int place = frame.rank() - 1; place >= 0; --place) {
    const auto axis = static_cast<int>(order[place]);
    const auto is_folded = [&](const Piece& piece) { return piece.sides[axis].folded; };
    if (frame.shape[axis] == 1 && std::ranges::none_of(pieces, is_folded)) continue;
    add_axis(frame.shape[axis], frame.strides[axis], pieces, axis);
    if (axis == ordered_axis) ordered_axis_ = static_cast<int>(axes_.size()) - 1;
  }
  const bool sums = is_narrow_float(dtype_) && std::ranges::count(pieces, Action::add_in, &Piece::action) > 0;
  cut_chunks(sums ? Index{sizeof(float)} : width_);
  if (sums) {
    sum_floats_ = 1;
    for (const FrameAxis& axis : axes_) sum_floats_ *= axis.chunk_size;
    sum_floats_ = round_up(sum_floats_, line_floats);
  }
  if (chunks_ > 1) route_ = choose_route(element_count(frame.shape), machine);
}

/// The axis joins the one inside it if every piece spans that one, and steps through both evenly.
void Mosaic::add_axis(Index size, Index stride, std::span<const Piece> pieces, int axis) {
  const std::size_t last = axes_.size() - 1;
  bool joins = !axes_.empty() && stride == axes_[last].size * axes_[last].stride;
  for (std::size_t i = 0; joins && i < pieces.size(); ++i) {
    const Side& inner = pieces_[i].sides[last];
    const Side& outer = pieces[i].sides[axis];
    joins = !inner.folded && !outer.folded && inner.size == axes_[last].size &&
            (outer.size == 1 || outer.stride == inner.size * inner.stride);
  }
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const Side& outer = pieces[i].sides[axis];
    if (joins) {
      Side& inner = pieces_[i].sides[last];
      inner = {outer.start * inner.size, outer.size * inner.size, inner.stride};
    } else {
      pieces_[i].sides[axes_.size()] = outer;
    }
  }
  if (joins) {
    axes_[last].size *= size;
  } else {
    axes_.push_back({size, stride});
  }
}

void Mosaic::cut_chunks(Index width) {
  Index elements = 1;
  for (const FrameAxis& axis : axes_) elements *= axis.size;
  const Index wanted = std::max(elements * width / least_chunks, std::ssize(pieces_) * chunk_bytes_per_piece);
  const Index budget = std::clamp(wanted, least_chunk_bytes, most_chunk_bytes) / width;
  const Index least_run = budget / runs_per_chunk;
  chunks_ = 1;
  if (elements <= 2 * budget) {
    for (FrameAxis& axis : axes_) axis.chunk_size = axis.size;
    return;
  }
  // Equal parts of whole cache lines, where they are long enough for that to matter.
  const auto cut = [&](FrameAxis& axis, Index parts) {
    const Index size = ceil_div(axis.size, std::max<Index>(parts, 1));
    const Index line = cache_line_bytes / width_;
    axis.chunk_size = std::min(size >= 2 * line ? round_up(size, line) : size, axis.size);
  };

  // A chunk first grows along the memory of the largest piece, and then along that of the frame.
  const Piece& largest =
      *std::ranges::max_element(pieces_, {}, [&](const Piece& piece) { return volume_of(piece, axes_.size()); });
  Index volume = 1;
  for (std::size_t round = 0; round < axes_.size() && volume < least_run; ++round) {
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      if (axes_[i].chunk_size > 1 || std::abs(largest.sides[i].stride) != volume) continue;
      cut(axes_[i], axes_[i].size / ceil_div(least_run, volume));
      volume *= axes_[i].chunk_size;
      break;
    }
  }
  for (FrameAxis& axis : axes_) {
    const Index others = volume / axis.chunk_size;
    cut(axis, ceil_div(axis.size, std::max(axis.chunk_size, budget / others)));
    volume = others * axis.chunk_size;
    axis.chunks = ceil_div(axis.size, axis.chunk_size);
    chunks_ *= axis.chunks;
  }
}

Mosaic::Route Mosaic::choose_route(Index elements, const Machine& machine) const {
  const bool fills =
      pieces_.size() == 1 && std::ranges::all_of(pieces_[0].sides, [](const Side& side) { return side.stride == 0; });
  const Index floats = (fills ? 1 : 2) * elements * width_ / Index{sizeof(float)};
  if (store_mode_for(floats, machine) != StoreMode::streamed) return Route::cached;

  Index written = 0;
  Index parts_of_rows = 0;
  bool all_long = true;
  bool all_joinable = kernels_.stream_joined && width_ == sizeof(float) && pieces_.size() <= most_joined_pieces;
  for (const Piece& piece : pieces_) {
    if (piece.action == Action::add_in) return Route::cached;
    const Side& row = piece.sides[0];
    written += volume_of(piece, axes_.size());
    parts_of_rows += volume_of(piece, axes_.size()) / row.size;
    all_long = all_long && row.stride == 1 && row.size * width_ >= least_streamed_bytes;
    all_joinable =
        all_joinable && piece.action == Action::copy_in && (row.size == 1 || row.stride == 0 || row.stride == 1);
  }
  // Pieces that overlap would be written to memory twice.
  if (written > elements) return Route::cached;
  const bool rows_meet = axes_.size() > 1 && axes_[1].stride == axes_[0].chunk_size;
  const Index matrix = axes_[0].chunk_size * (rows_meet ? axes_[1].chunk_size : 1);
  const bool joins = all_joinable && axes_[0].stride == 1 && matrix >= least_joined_matrix &&
                     elements >= least_joined_part * parts_of_rows;
  return joins && !all_long ? Route::streamed_rows : Route::streamed_pieces;
}

void Mosaic::run(void* frame, std::span<void* const> operands, float* sums) const {
  pool_.parallel_for(chunks_, [&](Index chunk, int worker) {
    run_chunk(chunk, frame, operands, sum_floats_ == 0 ? nullptr : sums + (chunks_ > 1 ? worker : 0) * sum_floats_);
  });
}

void Mosaic::run_chunk(Index chunk, void* frame, std::span<void* const> operands, float* sums) const {
  Chunk ranges;
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    const FrameAxis& axis = axes_[i];
    ranges[i] = {0, axis.size};
    if (axis.chunks == 1) continue;
    ranges[i] = block_of(axis.size, axis.chunk_size, chunk % axis.chunks);
    chunk /= axis.chunks;
  }
  if (route_ == Route::streamed_rows) return stream_rows(ranges, static_cast<std::byte*>(frame), operands);
  std::span<const Piece> pieces = pieces_;
  if (ordered_axis_ >= 0) {
    const auto start = [&](const Piece& piece) { return piece.sides[ordered_axis_].start; };
    pieces = {std::ranges::upper_bound(pieces, ranges[ordered_axis_].begin, {}, start) - 1,
              std::ranges::lower_bound(pieces, ranges[ordered_axis_].end, {}, start)};
  }
  for (const Piece& piece : pieces) {
    move_piece(piece, ranges, static_cast<std::byte*>(frame), static_cast<std::byte*>(operands[piece.operand]), sums);
  }
  if (sums) round_sums(ranges, sums, static_cast<std::byte*>(frame));
  if (route_ != Route::cached) arrays_.finish_streaming();
}

/// In bands of rows that cross the same pieces.
void Mosaic::stream_rows(const Chunk& chunk, std::byte* frame, std::span<void* const> operands) const {
  const std::size_t rank = axes_.size();
  const bool rows_meet = rank > 1 && axes_[1].stride == chunk[0].size();
  std::array<Index, max_rank> place{};
  for (std::size_t i = 0; i < rank; ++i) place[i] = chunk[i].begin;
  for (bool more = true; more;) {
    SmallVector<RowPart, most_joined_pieces> parts;
    Index rows = rows_meet ? chunk[1].end - place[1] : 1;
    for (place[0] = chunk[0].begin; place[0] < chunk[0].end; place[0] += parts.back().size) {
      const Piece& piece = *std::ranges::find_if(pieces_, [&](const Piece& any) { return holds(any, place, rank); });
      const auto left = [&](std::size_t i) { return piece.sides[i].start + piece.sides[i].size - place[i]; };
      Index offset = piece.offset;
      for (std::size_t i = 0; i < rank; ++i) offset += (place[i] - piece.sides[i].start) * piece.sides[i].stride;
      if (rows_meet) rows = std::min(rows, left(1));
      parts.push_back({static_cast<const std::byte*>(operands[piece.operand]) + offset * width_, piece.sides[1].stride,
                       std::min(left(0), chunk[0].end - place[0]), piece.sides[0].stride != 1});
    }
    Index offset = chunk[0].begin;
    for (std::size_t i = 1; i < rank; ++i) offset += place[i] * axes_[i].stride;
    kernels_.stream_joined(parts, rows, frame + offset * width_);

    more = false;
    for (std::size_t i = 1; i < rank && !more; ++i) {
      place[i] += i == 1 ? rows : 1;
      more = place[i] < chunk[i].end;
      if (!more) place[i] = chunk[i].begin;
    }
  }
  arrays_.finish_streaming();
}

void Mosaic::round_sums(const Chunk& chunk, const float* sums, std::byte* frame) const {
  CopyAxes axes;
  Index stride = 1;
  for (std::size_t i = 0; i < axes_.size(); stride *= chunk[i++].size()) {
    frame += chunk[i].begin * axes_[i].stride * width_;
    if (chunk[i].size() > 1) axes.push_back({chunk[i].size(), stride, axes_[i].stride});
  }
  convert_box(sums, {frame, dtype_}, axes, transposes_);
}

/// If there are `sums`, they hold the chunk without gaps, and take the frame's place.
void Mosaic::move_piece(const Piece& piece, const Chunk& chunk, std::byte* frame, std::byte* operand,
                        float* sums) const {
  const bool out = piece.action == Action::copy_out;
  operand += piece.offset * width_;
  CopyAxes axes;
  Index folded_terms = 1;
  Index sum_stride = 1;
  for (std::size_t i = 0; i < axes_.size(); sum_stride *= chunk[i++].size()) {
    const Side& side = piece.sides[i];
    const Index begin = std::max(side.start, chunk[i].begin);
    const Index end = std::min(side.start + (side.folded ? 1 : side.size), chunk[i].end);
    if (end <= begin) return;
    frame += begin * axes_[i].stride * width_;
    operand += (begin - side.start) * side.stride * width_;
    if (sums) sums += (begin - chunk[i].begin) * sum_stride;
    CopyAxis axis{end - begin, side.stride, sums ? sum_stride : axes_[i].stride};
    if (side.folded) {
      axis = {side.size, side.stride, 0};
      folded_terms *= side.size;
    }
    if (out) std::swap(axis.from, axis.to);
    if (axis.size > 1) axes.push_back(axis);
  }
  if (piece.action == Action::add_in) {
    const AnyFloats terms(operand, dtype_);
    float* totals = sums ? sums : reinterpret_cast<float*>(frame);
    if (folded_terms > most_folded_terms) return add_long_fold(terms, totals, axes, transposes_);
    const CopyBox box = take_box(axes);
    return for_each_position(axes, [&](Index from, Index to) { kernels_.add(terms + from, totals + to, box); });
  }
  if (sums) return convert_box({operand, dtype_}, sums, axes, transposes_);
  const std::byte* source = out ? frame : operand;
  std::byte* target = out ? operand : frame;
  const bool streams = route_ == Route::streamed_pieces;
  const bool long_rows = !axes.empty() && axes[0].to == 1 && axes[0].size * width_ >= least_streamed_bytes;
  if (streams && long_rows && axes[0].from == 1) return stream_box_rows(source, target, axes, width_, arrays_);
  const int width = std::countr_zero(static_cast<unsigned>(width_));
  if (streams && long_rows && axes[0].from == 0 && kernels_.stream_filled[width]) {
    const Index count = std::exchange(axes[0].size, 1);
    return for_each_position(axes, [&](Index from, Index to) {
      kernels_.stream_filled[width](source + from * width_, target + to * width_, count);
    });
  }
  const auto stream = streams ? kernels_.stream_transposed[width] : nullptr;
  const CopyBox box = take_box(axes);
  const BoxKernels::Kernel kernel = kernels_.copy[width];
  for_each_position(axes, [&](Index from, Index to) {
    if (stream && stream(source + from * width_, target + to * width_, box)) return;
    kernel(source + from * width_, target + to * width_, box);
  });
}

}  // namespace ranvier::detail::cpu

#include "cpu/plans/norm_tiling.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace ranvier::detail::cpu {
namespace {

/// Below this, the chains of latency at the ends of a piece's steps begin to show.
constexpr Index ample_piece_floats = 16384;
/// A page of each pixel, which is as far as a hardware prefetcher runs.
constexpr Index most_across_channels = 1024;
/// A channels-last block narrower than its tensor falls into few of a cache's sets. That is worth the saving of a
/// second parallel loop only for a tensor of few pixels that fits in L2 even so.
constexpr Index most_narrow_block_pixels = 256;
constexpr Index most_narrow_block_tensor_floats = 131072;
constexpr Index least_narrow_block_channels = 64;
/// A channels-last piece has enough pixels to dwarf the rows that it adds to its table: more, if that leaves many
/// pieces.
constexpr Index least_across_pixels = 64;
constexpr Index ample_across_pixels = 256;
constexpr Index many_pieces = 32;
/// However many channels a channels-first piece has, its rows are long enough to stream.
constexpr Index least_along_pixels = 512;
/// With this many blocks for each, threads wait little for the last.
constexpr Index blocks_per_thread = 4;
/// The table entries that are worth a task.
constexpr Index least_settled_entries = 4096;

/// A multiple of `unit`, near `wanted`, that cuts `total` evenly, and if into few parts then into an even number.
Index balanced_size(Index total, Index wanted, Index unit) {
  Index parts = ceil_div(total, std::max<Index>(wanted, 1));
  if (parts <= 1) return std::max<Index>(total, 1);
  if (parts < many_pieces) parts += parts % 2;
  return std::min(round_up(ceil_div(total, parts), unit), total);
}

/// The task that has the same place as `task` from the other end of the share that the pool deals to a thread.
Index mirrored_in_share(Index task, Index count, int threads) {
  const Index shares = std::min<Index>(count, threads);
  const Index size = count / shares;
  const Index larger = count % shares;
  const Range share = even_part(count, shares, task < larger * (size + 1) ? task / (size + 1) : (task - larger) / size);
  return share.begin + share.end - 1 - task;
}

/// The loops over some of the operands' axes.
Axes loops_over(std::initializer_list<const TensorSpec*> operands, unsigned axes) {
  std::array<const TensorSpec*, max_operands> specs{};
  std::ranges::copy(operands, specs.begin());
  TensorSpec first = *specs[0];
  for (int axis = 0; axis < first.rank(); ++axis) {
    if ((axes >> axis & 1U) == 0) first.shape[axis] = 1;
  }
  specs[0] = &first;
  return coalesce_axes({specs.data(), operands.size()});
}

/// Lanes go the way that memory does, unless that would leave most of them empty.
bool lanes_go_across(const Axis& channel, const Axis& pixel, bool folded) {
  if (channel.size <= 1 || pixel.size <= 1) return channel.size > 1;
  const Index channel_stride = std::abs(channel.strides[0]);
  if (channel_stride != 0 && channel_stride < std::abs(pixel.strides[0])) {
    return folded || channel.size >= std::min(line_floats / 2, pixel.size);
  }
  return pixel.size < line_floats && channel.size > pixel.size;
}

}  // namespace

NormTiling::NormTiling(std::initializer_list<const TensorSpec*> operands, unsigned measured_axes,
                       const Channels& channels, ScratchLayout& scratch, const Machine& machine)
    : machine_(machine),
      dtype_((*operands.begin())->dtype),
      kernel_dtype_(channels.typed ? dtype_ : DType::f32),
      measured_(loops_over(operands, measured_axes)),
      outer_(loops_over(operands, ~(measured_axes | channels.axis))),
      length_(position_count(measured_)) {
  Axes named = loops_over(operands, channels.axis);
  channel_ = take_axis(channels.axis != 0 ? named : outer_, 0);
  pixel_ = take_axis(measured_, 0);
  plane_ = take_axis(measured_, 0);
  across_ = lanes_go_across(channel_, pixel_, channels.folded);

  Index present = 0;
  bool transposes = false;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands.begin()[i]->defined()) continue;
    ++present;
    const bool apart = (across_ ? channel_ : pixel_).strides[i] != 1;
    staged_[i] = apart || kernel_dtype_ != dtype_;
    transposes = transposes || (apart && channel_.strides[i] == 1);
  }
  choose_sizes(channels.group, transposes);

  blocks_per_outer_ = ceil_div(channel_.size, most_.channels);
  blocks_ = blocks_per_outer_ * position_count(outer_);
  pieces_per_block_ =
      ceil_div(pixel_.size, most_.pixels) * ceil_div(plane_.size, most_.planes) * position_count(measured_);
  const Index threads = machine.threads();
  const Index piece_floats = most_.planes * most_.channels * most_.pixels;
  block_by_block_ = pieces_per_block_ <= 1 || blocks_ % threads == 0 || blocks_ >= blocks_per_thread * threads;
  store_mode_ = store_mode_for(in_floats(present * element_count((*operands.begin())->shape), dtype_), machine);
  // Results are streamed, and take no room.
  two_blocks_fit_ = 2 * (present - 1) * length_ * most_.channels * bytes_of(dtype_) <= machine.l2_bytes;
  const Index tiles = block_by_block_ ? blocks_ : blocks_ * pieces_per_block_;
  tasks_ = TileTasks(tiles, block_by_block_ ? length_ * most_.channels : piece_floats, machine,
                     least_per_task(tiles, store_mode_, machine));
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (staged_[i]) buffers_[i] = scratch.add(in_floats(piece_floats + 1, kernel_dtype_), slots());
  }
}

void NormTiling::choose_sizes(Index group, bool transposes) {
  const Index outer = position_count(outer_);
  const Index total = outer * channel_.size * length_;
  const Index floats = std::max(floats_per_tile(total), std::min(total / 2, ample_piece_floats));
  const Index fitting_channels = floats / std::max<Index>(length_, 1);
  const bool narrow = length_ <= most_narrow_block_pixels && total <= most_narrow_block_tensor_floats;

  Index channels = fitting_channels;
  if (across_ && narrow) {
    // Such a block's few rows have to pay for the work on each channel and for the ends of each row, so it is larger.
    const Index wide = std::min(2 * fitting_channels, ceil_div(channel_.size * outer, 2));
    channels = std::max({fitting_channels, wide, least_narrow_block_channels});
  } else if (across_) {
    channels = most_across_channels;
  }
  const Index line = cache_line_bytes / bytes_of(dtype_);
  channel_unit_ = across_ || transposes ? std::lcm(group, line) : group;
  most_.channels = balanced_size(channel_.size, channels, channel_unit_);

  Index elements = std::max(floats / most_.channels, across_ ? 1 : least_along_pixels);
  if (across_) {
    const Index affordable = total / (most_.channels * many_pieces);
    elements = narrow ? length_ : std::max(elements, std::clamp(affordable, least_across_pixels, ample_across_pixels));
  } else if (most_.channels * length_ <= 2 * floats) {
    elements = length_;
  }
  // Pieces start on cache lines, if the tensor does.
  most_.pixels = balanced_size(pixel_.size, elements, across_ && channel_.size % line == 0 ? 1 : line);
  most_.planes = balanced_size(plane_.size, elements / most_.pixels, 1);
}

NormBlock NormTiling::block_at(Index number, int slot) const {
  return {number / blocks_per_outer_, block_of(channel_.size, most_.channels, number % blocks_per_outer_),
          block_by_block_ ? slot : static_cast<int>(number)};
}

NormPiece NormTiling::piece_at(const NormBlock& block, Index number, int slot) const {
  NormPiece piece{
      block, {plane_.size, block.channels.size(), pixel_.size, across_}, number, slot, offsets_at(outer_, block.outer)};
  advance(piece.offsets, channel_, block.channels.begin);
  if (pieces_per_block_ == 1) return piece;

  const Index pixel_parts = ceil_div(pixel_.size, most_.pixels);
  const Index plane_parts = ceil_div(plane_.size, most_.planes);
  const Range pixels = block_of(pixel_.size, most_.pixels, number % pixel_parts);
  const Range planes = block_of(plane_.size, most_.planes, number / pixel_parts % plane_parts);
  piece.shape.pixels = pixels.size();
  piece.shape.planes = planes.size();
  advance(piece.offsets, pixel_, pixels.begin);
  advance(piece.offsets, plane_, planes.begin);
  advance(piece.offsets, {1, offsets_at(measured_, number / pixel_parts / plane_parts)}, 1);
  return piece;
}

void NormTiling::run_pieces(PieceStep step, bool reversed, Denormals denormals) const {
  const auto run_task = [&](Index task, int worker) {
    const int slot = tasks_.slot_of(task, worker);
    const Range tiles = tasks_.tiles_of(reversed ? mirrored_in_share(task, tasks_.count(), machine_.threads()) : task);
    const Index pieces_per_tile = block_by_block_ ? pieces_per_block_ : 1;
    const Range pieces{tiles.begin * pieces_per_tile, tiles.end * pieces_per_tile};
    for (Index done = 0; done < pieces.size(); ++done) {
      const Index i = reversed ? pieces.end - 1 - done : pieces.begin + done;
      step(piece_at(block_at(i / pieces_per_block_, slot), i % pieces_per_block_, slot));
    }
  };
  machine_.pool.parallel_for(tasks_.count(), run_task, denormals);
}

void NormTiling::for_each_piece(PieceStep step, Denormals denormals) const { run_pieces(step, false, denormals); }

void NormTiling::run_steps(PieceStep measure, BlockStep settle, const PieceStep* finish, Denormals denormals) const {
  if (block_by_block_) {
    const auto run_blocks = [&](Index task, int worker) {
      const int slot = tasks_.slot_of(task, worker);
      const Range blocks = tasks_.tiles_of(task);
      for (Index number = blocks.begin; number < blocks.end; ++number) {
        const NormBlock block = block_at(number, slot);
        for (Index i = 0; i < pieces_per_block_; ++i) measure(piece_at(block, i, slot));
        settle(block, {0, block.channels.size()});
        for (Index i = pieces_per_block_ - 1; finish && i >= 0; --i) (*finish)(piece_at(block, i, slot));
      }
    };
    return machine_.pool.parallel_for(tasks_.count(), run_blocks, denormals);
  }

  const Index run_channels =
      round_up(ceil_div(least_settled_entries, pieces_per_block_), std::lcm(channel_unit_, line_floats));
  const Index runs = ceil_div(most_.channels, run_channels);
  const auto settle_run = [&](Index task, int /*worker*/) {
    const NormBlock block = block_at(task / runs, 0);
    const Range channels = block_of(block.channels.size(), run_channels, task % runs);
    if (!channels.empty()) settle(block, channels);
  };
  run_pieces(measure, false, denormals);
  machine_.pool.parallel_for(blocks_ * runs, settle_run, denormals);
  if (finish) run_pieces(*finish, true, denormals);
}

StagedBox NormTiling::staged_box(std::size_t operand, const PieceShape& shape) const {
  StagedBox box;
  box.add_axis(shape.planes, plane_.strides[operand], shape.channels * shape.pixels);
  box.add_axis(shape.channels, channel_.strides[operand], across_ ? 1 : shape.pixels);
  box.add_axis(shape.pixels, pixel_.strides[operand], across_ ? shape.channels : 1);
  return box;
}

PieceRows<AnyFloat> NormTiling::target(std::size_t operand, void* tensor, const NormPiece& piece,
                                       const Arguments& arguments) const {
  if (!tensor) return {};
  if (!staged_[operand]) {
    return {AnyFloats(tensor, dtype_) + piece.offsets[operand], plane_.size > 1 ? plane_.strides[operand] : 0,
            (across_ ? pixel_ : channel_).strides[operand]};
  }
  const PieceShape& shape = piece.shape;
  return {{buffers_[operand].in(arguments, piece.slot), kernel_dtype_},
          shape.channels * shape.pixels,
          across_ ? shape.channels : shape.pixels};
}

PieceRows<AnyFloat> NormTiling::read(std::size_t operand, const void* tensor, const NormPiece& piece,
                                     const Arguments& arguments) const {
  const PieceRows<AnyFloat> rows = target(operand, const_cast<void*>(tensor), piece, arguments);
  if (tensor && staged_[operand]) {
    staged_box(operand, piece.shape)
        .copy_in(AnyFloats(tensor, dtype_) + piece.offsets[operand], rows.data, transpose_kernels(machine_.isa));
  }
  return rows;
}

void NormTiling::write_back(std::size_t operand, PieceRows<AnyFloat> rows, void* tensor, const NormPiece& piece) const {
  if (!staged_[operand]) return;
  staged_box(operand, piece.shape)
      .copy_out(rows.data, AnyFloats(tensor, dtype_) + piece.offsets[operand], transpose_kernels(machine_.isa));
}

Index NormTiling::to_later_piece(std::size_t operand, const NormPiece& piece, Index pieces) const {
  if (!streams() || staged_[operand]) return 0;
  const Index block = piece.block.outer * blocks_per_outer_ + piece.block.channels.begin / most_.channels;
  const Index later = block * pieces_per_block_ + piece.number + pieces;
  if (later >= blocks_ * pieces_per_block_) return 0;
  return piece_at(block_at(later / pieces_per_block_, 0), later % pieces_per_block_, 0).offsets[operand] -
         piece.offsets[operand];
}

Index NormTiling::to_next_block(std::size_t operand, const NormPiece& piece) const {
  return block_by_block_ && two_blocks_fit_ ? to_later_piece(operand, piece, pieces_per_block_) : 0;
}

Index NormTiling::to_next_piece(std::size_t operand, const NormPiece& piece) const {
  return to_later_piece(operand, piece, 1);
}

StoreMode NormTiling::store_mode(std::size_t operand, bool in_place) const {
  return staged_[operand] || in_place ? StoreMode::plain : store_mode_;
}

}  // namespace ranvier::detail::cpu

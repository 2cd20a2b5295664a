// The skeleton of an op that measures each channel of a tensor and then rewrites it: batch, group and instance norm,
// and softmax, for which a channel is a row.
//
// The tensor is cut into blocks of whole channels, and a block into pieces, by the shapes and strides alone. Each piece
// is measured into a table, each block's table is settled, and then each piece is finished. With enough blocks a thread
// takes one through all three steps while it is in cache. Otherwise the threads share each step, and finish their
// pieces in reverse, starting with what is still in cache. The sums are the same either way.
#pragma once

#include <array>
#include <initializer_list>

#include "base/function_ref.hpp"
#include "cpu/kernels/pieces.hpp"
#include "cpu/plans/axes.hpp"
#include "cpu/plans/staging.hpp"
#include "cpu/plans/store_mode.hpp"

namespace ranvier::detail::cpu {

struct NormBlock {
  /// Which position it has on the axes that are neither measured over nor the channels, such as the sample.
  Index outer;
  Range channels;
  /// Which of `table_count()` tables is its own until it is finished.
  int table;
};

struct NormPiece {
  NormBlock block;
  PieceShape shape;
  /// Its place among the block's pieces.
  Index number;
  /// Which of `slots()` copies of any scratch memory is its own during this step.
  int slot;
  Offsets offsets;
};

class NormTiling {
 public:
  struct Channels {
    /// A bit for the axis; with none, it is the innermost of those that are not measured over.
    unsigned axis = 0;
    /// Blocks hold whole groups of this many.
    Index group = 1;
    /// Whether the kernels fill their vectors with several pixels where channels are few.
    bool folded = false;
    /// Whether they take the operands' type. If not, they take f32.
    bool typed = true;
  };
  /// The operands have one shape and type, or are absent. The first sets the order of the axes, of which
  /// `measured_axes` has a bit for each that statistics are taken over.
  NormTiling(std::initializer_list<const TensorSpec*> operands, unsigned measured_axes, const Channels& channels,
             ScratchLayout& scratch, const Machine& machine);

  bool across() const { return across_; }
  /// Of the rows that kernels see.
  DType kernel_dtype() const { return kernel_dtype_; }
  /// The elements of a channel.
  Index length() const { return length_; }
  Index most_block_channels() const { return most_.channels; }
  Index pieces_per_block() const { return pieces_per_block_; }
  int table_count() const { return static_cast<int>(block_by_block_ ? tasks_.slots() : blocks_); }
  int slots() const { return tasks_.slots(); }

  using PieceStep = FunctionRef<void(const NormPiece&)>;
  /// It may be given a block in several runs of whole groups, which are counted from the block's first channel.
  using BlockStep = FunctionRef<void(const NormBlock&, Range channels)>;
  void run(PieceStep measure, BlockStep settle, PieceStep finish, Denormals denormals = Denormals::keep) const {
    run_steps(measure, settle, &finish, denormals);
  }
  /// For an op whose pieces need nothing from the table.
  void run(PieceStep measure, BlockStep settle) const { run_steps(measure, settle, nullptr, Denormals::keep); }
  /// For an op that needs only one step.
  void for_each_piece(PieceStep step, Denormals denormals = Denormals::keep) const;

  // An operand's piece is used where it lies if it has the kernels' layout and type, else it is staged.

  PieceRows<AnyFloat> read(std::size_t operand, const void* tensor, const NormPiece& piece,
                           const Arguments& arguments) const;
  /// Where to compute a piece, which `write_back` then delivers.
  PieceRows<AnyFloat> target(std::size_t operand, void* tensor, const NormPiece& piece,
                             const Arguments& arguments) const;
  void write_back(std::size_t operand, PieceRows<AnyFloat> rows, void* tensor, const NormPiece& piece) const;
  /// Nothing is streamed that is staged, or that was just read because the op runs in place.
  StoreMode store_mode(std::size_t operand, bool in_place) const;
  bool streams() const { return store_mode_ == StoreMode::streamed; }

  // How many elements after a piece of an operand is the one to fetch from memory meanwhile, or 0 for none.

  /// The same piece of the next block, if two blocks fit in L2.
  Index to_next_block(std::size_t operand, const NormPiece& piece) const;
  Index to_next_piece(std::size_t operand, const NormPiece& piece) const;

 private:
  void choose_sizes(Index group, bool transposes);
  NormBlock block_at(Index number, int slot) const;
  NormPiece piece_at(const NormBlock& block, Index number, int slot) const;
  Index to_later_piece(std::size_t operand, const NormPiece& piece, Index pieces) const;
  void run_steps(PieceStep measure, BlockStep settle, const PieceStep* finish, Denormals denormals) const;
  void run_pieces(PieceStep step, bool reversed, Denormals denormals) const;
  StagedBox staged_box(std::size_t operand, const PieceShape& shape) const;

  const Machine& machine_;
  DType dtype_;
  DType kernel_dtype_;
  Axis channel_{};
  Axis pixel_{};
  Axis plane_{};
  /// Further axes that are measured over, and those that are not.
  Axes measured_;
  Axes outer_;
  Index length_ = 0;
  bool across_ = false;
  /// The largest piece.
  PieceShape most_{};
  /// Blocks start at multiples of this many channels.
  Index channel_unit_ = 1;
  Index blocks_per_outer_ = 0;
  Index blocks_ = 0;
  Index pieces_per_block_ = 0;
  bool block_by_block_ = false;
  bool two_blocks_fit_ = false;
  /// Of blocks if it goes block by block, else of pieces.
  TileTasks tasks_;
  StoreMode store_mode_ = StoreMode::plain;
  std::array<bool, max_operands> staged_{};
  std::array<ScratchLayout::Piece<float>, max_operands> buffers_{};
};

}  // namespace ranvier::detail::cpu

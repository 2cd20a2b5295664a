// The skeleton of the ops that only move elements.
//
// One tensor, the frame, is covered with pieces: boxes that are copied from other tensors or to them. A copy has one
// piece, a concat one for each input, and a padded image nine. The frame is cut into chunks that stay in cache, and a
// task does every piece's part of its chunk, so that memory is passed over once however thin the pieces are.
// Results that overflow the caches are written around them, wherever that can be done in whole lines.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "base/small_vector.hpp"
#include "cpu/kernels/arrays.hpp"
#include "cpu/kernels/boxes.hpp"
#include "cpu/kernels/transpose.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

class Mosaic {
 public:
  enum class Action { copy_in, add_in, copy_out };

  /// Where a piece lies along one axis of the frame, and its stride in its own tensor.
  struct Side {
    Index start = 0;
    Index size = 1;
    Index stride = 0;
    /// All of its elements are added to the frame's one at `start`.
    bool folded = false;
  };

  struct Piece {
    /// Which of the operands of `run` it belongs to, and the offset of its first element there.
    std::size_t operand = 0;
    Index offset = 0;
    std::array<Side, max_rank> sides{};
    Action action = Action::copy_in;
  };
  using Pieces = SmallVector<Piece, 9>;

  /// All of a tensor, at the frame's origin.
  static Piece piece_of(const TensorSpec& spec, std::size_t operand = 0);

  /// The pieces are not empty, cover the frame, and are done in order. If they follow each other along an axis,
  /// `ordered_axis` is that.
  Mosaic(const TensorSpec& frame, std::span<const Piece> pieces, const Machine& machine, int ordered_axis = -1);
  /// A copy into the frame from operand 0, which has its shape.
  Mosaic(const TensorSpec& frame, const TensorSpec& from, const Machine& machine)
      : Mosaic(frame, std::array{piece_of(from)}, machine) {}

  Index chunks() const { return chunks_; }
  /// Narrow floats that are added are summed in f32, a chunk at a time. Each thread needs this many for that.
  Index sum_floats() const { return sum_floats_; }
  void run_chunk(Index chunk, void* frame, std::span<void* const> operands, float* sums = nullptr) const;
  /// Every chunk, on the pool.
  void run(void* frame, std::span<void* const> operands, float* sums = nullptr) const;

 private:
  /// These run from the innermost outwards, and the sides of `pieces_` match them.
  struct FrameAxis {
    Index size;
    Index stride;
    Index chunk_size = 1;
    Index chunks = 1;
  };
  using Chunk = std::array<Range, max_rank>;
  /// How a chunk is written: through the caches, or around them piece by piece, or else row by row of the frame.
  enum class Route { cached, streamed_pieces, streamed_rows };

  void add_axis(Index size, Index stride, std::span<const Piece> pieces, int axis);
  void cut_chunks(Index width);
  Route choose_route(Index elements, const Machine& machine) const;
  void stream_rows(const Chunk& chunk, std::byte* frame, std::span<void* const> operands) const;
  void move_piece(const Piece& piece, const Chunk& chunk, std::byte* frame, std::byte* operand, float* sums) const;
  void round_sums(const Chunk& chunk, const float* sums, std::byte* frame) const;

  const ThreadPool& pool_;
  const BoxKernels& kernels_;
  const ArrayKernels& arrays_;
  const TransposeKernels& transposes_;
  DType dtype_;
  Index width_;
  Index sum_floats_ = 0;
  SmallVector<FrameAxis, max_rank> axes_;
  Pieces pieces_;
  int ordered_axis_ = -1;
  Index chunks_ = 0;
  Route route_ = Route::cached;
};

/// `spec` with strides of 0, to read one element throughout.
inline TensorSpec one_element_throughout(const TensorSpec& spec) {
  return {spec.dtype, spec.shape, Dims::filled(spec.rank(), 0)};
}

}  // namespace ranvier::detail::cpu

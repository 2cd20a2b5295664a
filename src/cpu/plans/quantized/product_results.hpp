// Where a strip's results are written: in the output if its channels are contiguous and nothing follows the product,
// else in a buffer, from which they pass through the epilogue to the output.
#pragma once

#include "cpu/kernels/byte_tile.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/quantized/product_shape.hpp"
#include "cpu/plans/tile_epilogue.hpp"

namespace ranvier::detail::cpu {

class ProductResults {
 public:
  /// `shape` outlives this.
  ProductResults(const Problem& problem, const Machine& machine, const ProductShape& shape, const PerAxis& largest,
                 ScratchLayout& scratch, int workers);

  /// The type in which results are written, and the distances between them along each axis.
  DType dtype() const { return in_f32_ ? DType::f32 : shape_.result.dtype; }
  const PerAxis& strides() const { return strides_; }

  struct Strip {
    const Dims& copy;
    const Box& box;
    /// Within the copy.
    Range columns;
    /// The first of them among all the output's channels.
    Index channel;
  };
  void* target(const Arguments& arguments, int worker, const Strip& strip) const {
    return staged_ ? buffer_.in(arguments, worker) : in_output(arguments, strip);
  }
  /// Brings what was written there to the output.
  void complete(const Arguments& arguments, int worker, const Strip& strip) const;

 private:
  void* in_output(const Arguments& arguments, const Strip& strip) const;
  void run_epilogue(const Arguments& arguments, const Strip& strip, float* values) const;

  const ProductShape& shape_;
  Isa isa_;
  Index element_bytes_;
  bool accumulate_;
  TileEpilogue epilogue_;
  bool in_f32_;
  bool staged_;
  PerAxis strides_;
  ScratchLayout::Piece<float> buffer_;
  ScratchLayout::Piece<float> old_values_;
};

}  // namespace ranvier::detail::cpu

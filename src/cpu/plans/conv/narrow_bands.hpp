// The product of a box of pixels whose input or output is narrow, a band of rows at a time.
//
// Converting a whole box costs a trip to L2 and back that no arithmetic hides, which a thin layer cannot afford. A band
// is widened into L1 instead, and its product fetches the next band.
#pragma once

#include <vector>

#include "cpu/plans/contraction.hpp"

namespace ranvier::detail::cpu {

class NarrowBands {
 public:
  struct Shape {
    /// The types of A and C. If A is narrow, the sum has one segment.
    DType input;
    DType output;
    Index depth;
    /// The most in one product.
    Index rows;
    Index columns;
    /// Whether B is packed already, so that a second band need not pack it again.
    bool packed;
    /// Whether the rows follow each other without gaps.
    bool dense_input;
    bool dense_output;
    /// Whether a dense C is beyond the cache.
    bool streams_output;
  };

  NarrowBands(const Machine& machine, const Contraction& contraction, const Shape& shape);

  Index buffer_floats() const { return input_floats_ + (joins_ ? band_rows_ * shape_.columns : 0); }
  /// Gives each band of the product to `multiply`, with an A of f32.
  void run(Product& product, float* buffer, FunctionRef<void(const Product&)> multiply) const;

 private:
  bool widens() const { return is_narrow_float(shape_.input); }

  Shape shape_;
  const NarrowTileKernels* input_kernels_;
  const NarrowTileKernels* output_kernels_;
  bool one_panel_;
  /// Whether a band's sums are rounded as one run. Short rows on their own would leave lanes empty.
  bool joins_;
  Index pitch_;
  Index band_rows_;
  Index input_floats_;
  /// Where the rows of a band's A are, then those of its joined sums.
  std::vector<Index> rows_;
};

}  // namespace ranvier::detail::cpu

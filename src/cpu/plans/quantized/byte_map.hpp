// Runs an element-wise 8-bit kernel, which takes whole blocks of contiguous elements, on a rectangle with any strides.
//
// Long contiguous rows are taken where they lie. Their ends, short rows and other layouts go through tiles in L1, in
// which the rows are joined and the parameters are repeated to match.
#pragma once

#include <array>
#include <span>

#include "cpu/kernels/arrays.hpp"
#include "cpu/kernels/boxes.hpp"
#include "cpu/kernels/quantize.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

struct ByteMapRectangle {
  /// The result, then the inputs. Strides count elements.
  std::array<Strided<std::byte>, QuantizedRun::most_tensors> tensors;
  /// The first parameter, whose strides are 0 or 1. Each later one is `pitch` further.
  Strided<const float> parameters;
  Index pitch;
  Index rows;
  Index columns;
};

class ByteMap {
 public:
  /// `tensors` are the result and then the inputs. `slots` rectangles may be run at the same time.
  ByteMap(QuantizeKernels::Map kernel, std::span<const TensorSpec* const> tensors, int parameters, int slots,
          ScratchLayout& scratch, const Machine& machine);

  /// The place of an element of one of the tensors.
  std::byte* at(std::size_t tensor, void* first, Index offset) const {
    return static_cast<std::byte*>(first) + offset * widths_[tensor];
  }
  void run(const ByteMapRectangle& rectangle, const Arguments& arguments, int slot) const;

 private:
  /// What was last gathered into a tile, which need not be again if it is broadcast.
  struct Held {
    const void* first = nullptr;
    Index rows = 0;
    Index columns = 0;

    /// Returns whether it has to be gathered.
    bool replace(const Held& wanted) {
      if (first == wanted.first && rows >= wanted.rows && columns == wanted.columns) return false;
      *this = wanted;
      return true;
    }
  };
  /// The parameters take the result's place.
  using HeldTiles = std::array<Held, QuantizedRun::most_tensors>;

  ByteMapRectangle part_of(const ByteMapRectangle& whole, Range rows, Range columns) const;
  void run_in_place(const ByteMapRectangle& row) const;
  void run_tile(const ByteMapRectangle& tile, float* buffers, HeldTiles& held) const;
  void copy(Index width, const void* from, void* to, const CopyBox& box) const;

  QuantizeKernels::Map kernel_;
  const BoxKernels& boxes_;
  const ArrayKernels& arrays_;
  std::size_t tensors_;
  std::array<DType, QuantizedRun::most_tensors> dtypes_{};
  std::array<Index, QuantizedRun::most_tensors> widths_{};
  int parameters_;
  bool streams_;
  ScratchLayout::Piece<float> buffers_;
};

}  // namespace ranvier::detail::cpu

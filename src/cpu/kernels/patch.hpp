// Convolutions with 3×3 taps whose groups are narrower than a vector.
//
// A vector holds the outputs of a few whole groups, and a patch of such vectors stays in registers. The inputs under it
// are copied to the stack once, with zeros for a border. Then there is a round for each of a group's inputs, which
// permutes every copied vector once for up to nine products, and has no branch and no address to work out.
#pragma once

#include <cstdint>

#include "cpu/kernels/any_floats.hpp"
#include "cpu/kernels/tile.hpp"

namespace ranvier::detail::cpu {

constexpr int patch_taps = 3;
constexpr int most_patch_size = 4;

/// The offsets, or `no_offset`, of the lines or columns under a patch. Tap k of its output i reads number i·stride + k.
using PatchOffsets = std::array<Index, 2 * (most_patch_size - 1) + patch_taps>;

struct Patch {
  const float* input;
  PatchOffsets lines;
  const PatchOffsets* columns;
  /// The channels of all the vector's groups.
  Index inputs;
  Index outputs;

  Index rounds;
  /// If the inputs are more than a vector holds, they are copied again after so many rounds, from so much further on.
  Index rounds_per_copy;
  /// For each round after a copy and each lane, the lane of the copy that it reads.
  const std::int32_t* permutations;
  /// [round][tap][lane].
  float* weights;

  /// The patch starts `offset` elements into the output, and into any addend. Only `forward` takes a narrow output:
  /// with no addend, and with whole vectors unless `narrows_any_outputs`.
  AnyFloats output;
  Index offset;
  Index row_stride;
  Index column_stride;
  /// As in Finish.
  const float* bias;
  const float* addend;
  bool relu;

  /// Memory that is drawn into L2 meanwhile, at so many lines a round. It need not be readable. A kernel moves it on.
  struct Ahead {
    const float* first = nullptr;
    Index lines = 0;
  };
  std::array<Ahead, 2> later;
};

struct PatchKernels {
  using Kernel = void (*)(Patch& patch);
  /// By the stride, the rows and the columns, each less one.
  using Table = std::array<std::array<std::array<Kernel, most_patch_size>, most_patch_size>, 2>;

  /// It is 0 on a target that lacks these kernels.
  int most_rows;
  bool narrows_any_outputs;
  /// output = Σ input · weights.
  Table forward;
  /// weights += Σ input · output.
  Table weight_gradient;
};

const PatchKernels& patch_kernels(Isa isa);

}  // namespace ranvier::detail::cpu

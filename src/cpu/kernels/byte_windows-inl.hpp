// A 3×3 depthwise kernel that sums whole windows straight from their bytes, two outputs at a time, for
// byte_depthwise.cpp. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_BYTE_WINDOWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_BYTE_WINDOWS_INL
#undef RANVIER_BYTE_WINDOWS_INL
#else
#define RANVIER_BYTE_WINDOWS_INL
#endif

#include "cpu/kernels/byte_channels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE::blocks {

/// Adds the windows of neighbouring outputs, given `input(row, column)` and the weights of `window_words`.
/// Each row is asked for its columns in order, and for each once.
template <int Stride, int Outputs, class Input>
HWY_INLINE void add_windows(Integers (&sums)[Outputs][4], const std::int32_t* weights, const Input& input) {
  constexpr int columns = (Outputs - 1) * Stride + 3;
  RANVIER_UNROLL
  for (int column = 0; column < columns; ++column) {
    // The upper rows make a word at each column, and the last row at every other.
    RANVIER_UNROLL
    for (int row = 0; row <= 2; row += 2) {
      if (row == 2 && column % 2 != 0) continue;
      weights = opaque(weights);  // Weights that are used twice are not worth a register.
      const Block first = input(row, column);
      const Block second = row == 0 ? input(1, column) : column + 1 < columns ? input(2, column + 1) : first;
      const Halves pairs = zip<std::uint8_t>(first, second);
      RANVIER_UNROLL
      for (int j = 0; j < 4; ++j) {
        const Halves shorts = shorts_of(j < 2 ? pairs.low : pairs.high);
        RANVIER_UNROLL
        for (int i = 0; i < Outputs; ++i) {
          const int tap = column - i * Stride;
          if (tap < (row == 0 ? 0 : -1) || tap > 2) continue;
          const int word = row == 0 ? tap : 4 + tap;
          add_short_products(sums[i][j], j % 2 == 0 ? shorts.low : shorts.high,
                             load_word(weights + word * word_size, j));
        }
      }
    }
  }
}

/// The three input rows under a row of outputs. A row of padding is one block, with a stride of 0.
struct WindowRows {
  const std::uint8_t* starts[3];
  Index strides[3];

  HWY_INLINE WindowRows(const DepthwiseBlock& block, Index output_row, const std::uint8_t* padding) {
    const auto& [batch, depth, height, width] = *block.axes;
    const Range planes = block.inputs[0];
    const Range rows = block.inputs[1];
    const Index plane = depth.position(block.depth, 0);
    RANVIER_UNROLL
    for (int h = 0; h < 3; ++h) {
      const Index row = height.position(output_row, h);
      const bool inside = plane >= planes.begin && plane < planes.end && row >= rows.begin && row < rows.end;
      starts[h] = inside ? block.input + (plane - planes.begin) * block.input_strides[0] +
                               (row - rows.begin) * block.input_strides[1]
                         : padding;
      strides[h] = inside ? block.input_strides[2] : 0;
    }
  }
  HWY_INLINE const std::uint8_t* at(int row, Index column) const { return starts[row] + column * strides[row]; }
};

/// Neighbouring outputs, whose inputs are at `place(row, column)`. `Plain` is for u8 inputs and the usual results, with
/// no offsets.
template <int Stride, bool Plain>
class WindowOutputs {
 public:
  HWY_INLINE WindowOutputs(const DepthwiseBlock& block, const Channels& channels)
      : block_(block), channels_(channels), results_(channels, *block.how), flip_(each_byte(word_flip<2>(block))) {}

  /// Moves `to` past them.
  template <int Outputs, class Place>
  HWY_INLINE void store(std::uint8_t*& to, const Place& place) const {
    Integers sums[Outputs][4];
    const Integers* const starts = opaque(&channels_.starts[0]);
    RANVIER_UNROLL
    for (int k = 0; k < 4 * Outputs; ++k) sums[k / 4][k % 4] = starts[k % 4];
    add_windows<Stride>(sums, block_.weights + word_size, [&](int row, int column) RANVIER_INLINED {
      const Block bytes = load_block(place(row, column));
      return Plain ? bytes : hn::Xor(bytes, flip_);
    });
    RANVIER_UNROLL
    for (int i = 0; i < Outputs; ++i, to += block_.output_stride) {
      if (Plain || channels_.usual) {
        results_(sums[i], to);
      } else {
        store_unusual({sums[i][0], sums[i][1], sums[i][2], sums[i][3]}, channels_, *block_.how, to);
      }
    }
  }

 private:
  const DepthwiseBlock& block_;
  const Channels& channels_;
  ByteResults<!Plain> results_;
  Block flip_;
};

template <int Stride, bool Plain>
HWY_NOINLINE void convolve_windows(const DepthwiseBlock& block, const Channels& channels) {
  const WindowOutputs<Stride, Plain> outputs(block, channels);
  HWY_ALIGN std::uint8_t padding[block_bytes];
  store_block(each_byte(block.how->zero_point[0]), padding);
  const Index columns = HWY_MAX(block.inputs[2].size(), Index{0});
  const Index first_column = (*block.axes)[width_axis].position(block.first_column, 0) - block.inputs[2].begin;

  for (Index r = 0; r < block.rows.size(); ++r) {
    const WindowRows rows(block, block.rows.begin + r, padding);
    std::uint8_t* to = block.output + r * block.output_row_stride;
    Index column = first_column;
    const auto at_border = [&](int h, int w) RANVIER_INLINED {
      return static_cast<std::uint64_t>(column + w) < static_cast<std::uint64_t>(columns) ? rows.at(h, column + w)
                                                                                          : padding;
    };
    Index left = block.columns;
    while (left > 1) {
      Index pairs = 1;
      if (column < 0 || column + Stride + 3 > columns) {
        outputs.template store<2>(to, at_border);
      } else {
        pairs = HWY_MIN(left / 2, (columns - column + Stride - 3) / (2 * Stride));
        // Each of these moves on two columns at a time, and so ends where the next two outputs start.
        const std::uint8_t* next[3] = {rows.at(0, column), rows.at(1, column), rows.at(2, column)};
        for (Index pair = 0; pair < pairs; ++pair) {
          outputs.template store<2>(to, [&](int h, int w) RANVIER_INLINED {
            if (w > 0 && w % 2 == 0) next[h] = opaque(next[h] + 2 * rows.strides[h]);
            return next[h] + w % 2 * rows.strides[h];
          });
        }
      }
      left -= 2 * pairs;
      column += 2 * pairs * Stride;
    }
    if (left > 0) outputs.template store<1>(to, at_border);
  }
}

#if HWY_TARGET == HWY_AVX2
inline void convolve_by_windows(const DepthwiseBlock& block) {
  Channels channels;
  prepare_channels(block, (block.how->zero_point[0] ^ word_flip<2>(block)) & 0xff, channels);
  const bool plain = channels.usual && !block.is_signed && !block.how->has_float_bias();
  if ((*block.axes)[width_axis].stride == 1) {
    (plain ? convolve_windows<1, true> : convolve_windows<1, false>)(block, channels);
  } else {
    (plain ? convolve_windows<2, true> : convolve_windows<2, false>)(block, channels);
  }
}
#endif

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE::blocks
HWY_AFTER_NAMESPACE();

#endif

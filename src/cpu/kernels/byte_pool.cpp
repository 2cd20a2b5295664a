#include "cpu/kernels/byte_pool.hpp"

#include <cstdint>
#include <limits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/byte_pool.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/byte_blocks-inl.hpp"
#include "cpu/kernels/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {
namespace byte_pools {

using namespace blocks;

/// Calls `body` with the first channel of each block.
template <class Body>
HWY_INLINE void for_each_block(Index channels, const Body& body) {
  const Index last = HWY_MAX(channels - block_bytes, Index{0});
  for (Index channel = 0; channel < channels; channel += block_bytes) body(HWY_MIN(channel, last));
}

/// Calls `body` with the start of each row of a window's taps.
template <class Body>
HWY_INLINE void for_each_row(const ByteWindows& windows, const std::uint8_t* plane, const Body& body) {
  for (Index d = windows.taps[0]; d > 0; --d, plane += windows.tap_strides[0]) {
    const std::uint8_t* row = plane;
    for (Index h = windows.taps[1]; h > 0; --h, row += windows.tap_strides[1]) body(row);
  }
}

/// Several windows share the cost of the loops over their few taps.
template <class T, int Count>
HWY_INLINE void largest_of(const ByteWindows& windows, Index first) {
  for_each_block(windows.channels, [&](Index channel) RANVIER_INLINED {
    Block best[Count];
    RANVIER_UNROLL
    for (Block& block : best) block = each_byte(std::numeric_limits<T>::min());
    const std::uint8_t* corner = windows.input + first * windows.input_stride + channel;
    for_each_row(windows, corner, [&](const std::uint8_t* tap) RANVIER_INLINED {
      for (Index w = windows.taps[2]; w > 0; --w, tap += windows.tap_strides[2]) {
        RANVIER_UNROLL
        for (int i = 0; i < Count; ++i) best[i] = larger<T>(best[i], load_block(tap + i * windows.input_stride));
      }
    });
    RANVIER_UNROLL
    for (int i = 0; i < Count; ++i)
      store_block(best[i], windows.output + (first + i) * windows.output_stride + channel);
  });
}

template <class T>
void largest_as(const ByteWindows& given) {
  constexpr int together = 4;
  const ByteWindows windows = given;  // A store of bytes could change the original.
  Index first = 0;
  for (; first + together <= windows.count; first += together) largest_of<T, together>(windows, first);
  for (; first < windows.count; ++first) largest_of<T, 1>(windows, first);
}

void largest(const ByteWindows& windows) {
  if (windows.dtype == DType::i8) return largest_as<std::int8_t>(windows);
  largest_as<std::uint8_t>(windows);
}

/// So many bytes add up to at most 65,535.
constexpr Index most_short_terms = 257;

/// Sums of unsigned bytes, which are kept in 16 bits for as long as they fit.
class ByteSums {
 public:
  HWY_INLINE ByteSums() : shorts_{integer(0), integer(0)} {}
  HWY_INLINE void add(Block bytes) {
    const Halves terms = shorts_of(bytes);
    shorts_ = {blocks::add<std::uint16_t>(shorts_.low, terms.low),
               blocks::add<std::uint16_t>(shorts_.high, terms.high)};
  }
  /// Adds them to `totals`, in zipped order, and starts again.
  HWY_INLINE void move_to(Integers (&totals)[4]) {
    Integers sums[4];
    zip_shorts(shorts_, {integer(0), integer(0)}, sums);
    RANVIER_UNROLL
    for (int j = 0; j < 4; ++j) totals[j] = hn::Add(totals[j], sums[j]);
    shorts_ = {integer(0), integer(0)};
  }

 private:
  Halves shorts_;
};

template <bool Long>
void average_of(const ByteWindows& given, const AverageParameters& parameters, float share) {
  const ByteWindows windows = given;
  const Block flip = each_byte(sign_flip(windows.dtype));
  const auto taps = static_cast<std::int32_t>(windows.taps[0] * windows.taps[1] * windows.taps[2]);
  for_each_block(windows.channels, [&](Index channel) RANVIER_INLINED {
    const Index line = parameters.varies ? channel : 0;
    Vector multipliers[4];
    Integers starts[4];
    Integers zero_points[4];
    RANVIER_UNROLL
    for (int j = 0; j < 4; ++j) {
      multipliers[j] = hn::Mul(load_zipped(floats, parameters.multipliers + line, j), splat(share));
      starts[j] = hn::Mul(load_zipped(integers, parameters.input_zero_points + line, j), integer(-taps));
      zero_points[j] = load_zipped(integers, parameters.output_zero_points + line, j);
    }
    for (Index i = 0; i < windows.count; ++i) {
      Integers values[4] = {starts[0], starts[1], starts[2], starts[3]};
      ByteSums sums;
      Index room = most_short_terms;
      const std::uint8_t* corner = windows.input + i * windows.input_stride + channel;
      for_each_row(windows, corner, [&](const std::uint8_t* tap) RANVIER_INLINED {
        for (Index w = windows.taps[2]; w > 0; --w, tap += windows.tap_strides[2]) {
          sums.add(hn::Xor(load_block(tap), flip));
          if (Long && --room == 0) {
            sums.move_to(values);
            room = most_short_terms;
          }
        }
      });
      sums.move_to(values);
      RANVIER_UNROLL
      for (int j = 0; j < 4; ++j) {
        const Vector steps = hn::Mul(hn::ConvertTo(floats, values[j]), multipliers[j]);
        values[j] = hn::Add(nearest(hn::Min(steps, splat(255))), zero_points[j]);
      }
      store_block(hn::Xor(narrowed(values, integer(0)), flip), windows.output + i * windows.output_stride + channel);
    }
  });
}

void average(const ByteWindows& windows, const AverageParameters& parameters, float share) {
  const bool is_long = windows.taps[0] * windows.taps[1] * windows.taps[2] > most_short_terms;
  (is_long ? average_of<true> : average_of<false>)(windows, parameters, share);
}

}  // namespace byte_pools
}  // namespace

constexpr BytePoolKernels byte_pool_table{
    .block = blocks::block_bytes, .largest = byte_pools::largest, .average = byte_pools::average};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const BytePoolKernels& byte_pool_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, byte_pool_table); }

}  // namespace ranvier::detail::cpu
#endif

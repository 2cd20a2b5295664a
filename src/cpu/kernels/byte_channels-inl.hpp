// From a depthwise block's sums to its results, for byte_depthwise.cpp. Compiled once per target, hence the toggling
// guard.
#if defined(RANVIER_BYTE_CHANNELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_BYTE_CHANNELS_INL
#undef RANVIER_BYTE_CHANNELS_INL
#else
#define RANVIER_BYTE_CHANNELS_INL
#endif

#include "cpu/kernels/byte_words-inl.hpp"
#include "cpu/kernels/requantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE::blocks {

/// What turns a block's sums into results, in zipped order.
struct Channels {
  Integers starts[4];
  Vector multipliers[4];
  Vector offsets[4];
  /// Whether the results are bytes, whose steps cannot pass what `nearest` takes.
  bool usual;
};

/// A block's values of a line, in zipped order. Those of fewer channels are repeated.
template <class Tag>
HWY_INLINE void load_channels(Tag tag, Line<hn::TFromD<Tag>> line, Range channels, hn::Vec<Tag> (&to)[4]) {
  if (line.stride == 0) {
    to[0] = to[1] = to[2] = to[3] = hn::Set(tag, *line.data);
    return;
  }
  HWY_ALIGN hn::TFromD<Tag> buffer[block_bytes];
  const auto* values = line.data + channels.begin * line.stride;
  if (line.stride != 1 || channels.size() < block_bytes) {
    for (Index i = 0; i < block_bytes; ++i)
      buffer[i] = i < channels.size() ? values[i * line.stride] : buffer[i - channels.size()];
    values = buffer;
  }
  RANVIER_UNROLL
  for (int j = 0; j < 4; ++j) to[j] = load_zipped(tag, values, j);
}

HWY_NOINLINE inline void prepare_channels(const DepthwiseBlock& block, int zero_point, Channels& to) {
  const Requantization& how = *block.how;
  const auto& axes = *block.axes;
  const Vector most_sum = splat(static_cast<float>(axes[1].kernel * axes[2].kernel * axes[3].kernel * 255 * 255));
  Integers biases[4];
  Vector scales[4];
  Vector offsets[4];
  load_channels(integers, how.integer_bias, block.channels, biases);
  load_channels(floats, how.weight_scale, block.channels, scales);
  load_channels(floats, how.bias, block.channels, offsets);
  const bool biased = how.has_float_bias();
  Vector furthest = zero();
  RANVIER_UNROLL
  for (int j = 0; j < 4; ++j) {
    const Vector multiplier = in_result_units(how, hn::Mul(splat(how.scale[0]), scales[j]));
    const Vector offset = biased ? in_result_units(how, offsets[j]) : zero();
    to.starts[j] = hn::Sub(biases[j], hn::Mul(load_word(block.weights, j), integer(zero_point)));
    to.multipliers[j] = multiplier;
    to.offsets[j] = offset;
    const Vector reach = hn::Add(most_sum, hn::Abs(hn::ConvertTo(floats, biases[j])));
    furthest = hn::Max(furthest, hn::MulAdd(reach, hn::Abs(multiplier), hn::Abs(offset)));
  }
  to.usual = how.gives_bytes() && hn::AllTrue(floats, hn::Lt(furthest, splat(0x1p30F)));
}

/// Results other than the usual bytes.
HWY_NOINLINE inline void store_unusual(const Integers (&sums)[4], const Channels& channels, const Requantization& how,
                                       std::uint8_t* to) {
  const Requantizer requantizer(how);
  const auto scaled = [&](int j) RANVIER_INLINED {
    return requantizer.scaled(sums[j], channels.multipliers[j], channels.offsets[j]);
  };
  if (how.gives_bytes()) {
    const ByteRange range(static_cast<int>(how.low), static_cast<int>(how.high), how.output_zero_point);
    return store_block(range({nearest(scaled(0)), nearest(scaled(1)), nearest(scaled(2)), nearest(scaled(3))}), to);
  }
  RANVIER_UNROLL
  for (int j = 0; j < 4; ++j) {
    if (how.dtype == DType::i32) {
      store_zipped(sums[j], integers, reinterpret_cast<std::int32_t*>(to), j);
    } else {
      store_zipped(scaled(j), floats, reinterpret_cast<float*>(to), j);
    }
  }
}

/// Stores the usual bytes.
template <bool Offsets = true>
class ByteResults {
 public:
  HWY_INLINE ByteResults(const Channels& channels, const Requantization& how)
      : channels_(channels), range_(static_cast<int>(how.low), static_cast<int>(how.high), how.output_zero_point) {}

  HWY_INLINE void operator()(const Integers (&sums)[4], std::uint8_t* to) const {
    Integers steps[4];
    RANVIER_UNROLL
    for (int j = 0; j < 4; ++j) {
      const Vector product = hn::Mul(hn::ConvertTo(floats, sums[j]), channels_.multipliers[j]);
      steps[j] = nearest(Offsets ? hn::Add(product, channels_.offsets[j]) : product);
    }
    store_block(range_(steps), to);
  }

 private:
  const Channels& channels_;
  ByteRange range_;
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE::blocks
HWY_AFTER_NAMESPACE();

#endif

#include "cpu/kernels/quantize.hpp"

#include <cstdint>
#include <type_traits>

#include "cpu/kernels/arrays.hpp"
#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/quantize.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/byte_blocks-inl.hpp"
#include "cpu/kernels/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {
namespace maps {

using namespace blocks;

/// A parameter of a run, as vectors.
template <bool Varies>
class Parameter {
 public:
  HWY_INLINE Parameter(const QuantizedRun& run, int number)
      : data_(run.parameters + number * run.pitch), same_(splat(*data_)) {}
  /// For vector j of the block at `first`.
  HWY_INLINE Vector operator()(Index first, int j) const { return Varies ? load(data_ + first + j * lanes) : same_; }

 private:
  const float* data_;
  Vector same_;
};

template <class Body>
HWY_INLINE void with_variation(const QuantizedRun& run, const Body& body) {
  if (run.varies) return body(std::true_type());
  body(std::false_type());
}

/// For the block at `values`, fetches one that is further on.
template <class T>
HWY_INLINE void fetch_ahead(const T* values) {
  RANVIER_UNROLL
  for (Index at = 0; at < block_bytes * Index{sizeof(T)}; at += cache_line_bytes) {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(values) + at + bytes_fetched_ahead);
  }
}

/// A byte under the high half of this float's bits adds itself to it, which saves a conversion.
constexpr float byte_carrier = 0x1p23F;

/// byte_carrier + each byte, in zipped order.
HWY_INLINE void carry(Block bytes, Integers (&to)[4]) {
  const Block high = each_short(__builtin_bit_cast(std::int32_t, byte_carrier) >> 16);
  zip_shorts(shorts_of(bytes), {high, high}, to);
}
HWY_INLINE Vector less_zero_point(Integers carried, Vector zero_point) {
  return hn::Sub(hn::BitCast(floats, carried), hn::Add(splat(byte_carrier), zero_point));
}

template <bool Varies, class Float>
HWY_INLINE void quantize_from(const Float* from, const QuantizedRun& run) {
  const Parameter<Varies> scale(run, AffineParameter::scale);
  const Parameter<Varies> zero_point(run, AffineParameter::zero_point);
  const Block flip = each_byte(sign_flip(run.dtypes[0]));
  std::byte* to = run.data[0];
  for (Index i = 0, count = run.count; i < count; i += block_bytes) {
    fetch_ahead(from + i);
    Integers values[4];
    RANVIER_UNROLL
    for (int j = 0; j < 4; ++j) {
      const Vector steps = quotient_of(load(from + i + j * lanes), scale(i, j));
      const Vector limited = hn::IfThenElseZero(hn::Eq(steps, steps), hn::Min(steps, splat(255)));
      values[j] = hn::Add(nearest(limited), nearest(zero_point(i, j)));
    }
    store_block(hn::Xor(from_plain_order(narrowed(values, integer(0))), flip), to + i);
  }
}

void quantize(const QuantizedRun& run) {
  with_type({run.data[1], run.dtypes[1]}, [&](const auto* from) RANVIER_INLINED {
    with_variation(run, [&](auto varies) RANVIER_INLINED { quantize_from<varies()>(from, run); });
  });
}

template <bool Varies, class Float>
HWY_INLINE void dequantize_to(Float* to, const QuantizedRun& run) {
  const Parameter<Varies> scale(run, AffineParameter::scale);
  const Parameter<Varies> zero_point(run, AffineParameter::zero_point);
  const Block flip = each_byte(sign_flip(run.dtypes[1]));
  const std::byte* bytes = run.data[1];
  const auto* sums = run.dtypes[1] == DType::i32 ? reinterpret_cast<const std::int32_t*>(bytes) : nullptr;
  for (Index i = 0, count = run.count; i < count; i += block_bytes) {
    Vector values[4];
    if (sums) {
      fetch_ahead(sums + i);
      RANVIER_UNROLL
      for (int j = 0; j < 4; ++j) values[j] = hn::ConvertTo(floats, hn::LoadU(integers, sums + i + j * lanes));
    } else {
      fetch_ahead(bytes + i);
      Integers carried[4];
      carry(for_plain_order(hn::Xor(load_block(bytes + i), flip)), carried);
      RANVIER_UNROLL
      for (int j = 0; j < 4; ++j) values[j] = less_zero_point(carried[j], zero_point(i, j));
    }
    RANVIER_UNROLL
    for (int j = 0; j < 4; j += 2) {
      store_pair(hn::Mul(values[j], scale(i, j)), hn::Mul(values[j + 1], scale(i, j + 1)), to + i + j * lanes);
    }
  }
}

void dequantize(const QuantizedRun& run) {
  with_type({run.data[0], run.dtypes[0]}, [&](auto* to) RANVIER_INLINED {
    with_variation(run, [&](auto varies) RANVIER_INLINED { dequantize_to<varies()>(to, run); });
  });
}

/// One side of a sum. Its bytes keep their order only if the parameters need that.
template <bool Varies>
struct Addend {
  HWY_INLINE Addend(const QuantizedRun& run, std::size_t tensor, int multiplier_number, int zero_point_number)
      : multiplier(run, multiplier_number),
        zero_point(run, zero_point_number),
        flip(each_byte(sign_flip(run.dtypes[tensor]))),
        data(run.data[tensor]) {}

  HWY_INLINE void steps(Index first, Vector (&to)[4]) const {
    fetch_ahead(data + first);
    const Block bytes = hn::Xor(load_block(data + first), flip);
    Integers carried[4];
    carry(Varies ? for_plain_order(bytes) : bytes, carried);
    RANVIER_UNROLL
    for (int j = 0; j < 4; ++j)
      to[j] = hn::Mul(less_zero_point(carried[j], zero_point(first, j)), multiplier(first, j));
  }

  Parameter<Varies> multiplier;
  Parameter<Varies> zero_point;
  Block flip;
  const std::byte* data;
};

/// With `Small`, no sum can pass what `nearest` takes.
template <bool Varies, bool Small>
void add_bytes(const QuantizedRun& run) {
  using P = SumParameter;
  const Addend<Varies> a(run, 1, P::a_multiplier, P::a_zero_point);
  const Addend<Varies> b(run, 2, P::b_multiplier, P::b_zero_point);
  const Parameter<Varies> low(run, P::low);
  const Parameter<Varies> high(run, P::high);
  const Parameter<Varies> zero_point(run, P::zero_point);
  const auto whole = [&](int number) { return static_cast<int>(run.parameters[number * run.pitch]); };
  const int flip = sign_flip(run.dtypes[0]);
  const ByteRange range =
      Varies ? ByteRange(0, 255, flip) : ByteRange(whole(P::low), whole(P::high), whole(P::zero_point) + flip);
  std::byte* to = run.data[0];
  for (Index i = 0, count = run.count; i < count; i += block_bytes) {
    Vector of_a[4];
    Vector of_b[4];
    a.steps(i, of_a);
    b.steps(i, of_b);
    Integers values[4];
    RANVIER_UNROLL
    for (int j = 0; j < 4; ++j) {
      Vector steps = hn::Add(of_a[j], of_b[j]);
      if (!Small) steps = hn::Min(steps, high(i, j));
      values[j] = Varies ? hn::Add(nearest(hn::Max(steps, low(i, j))), nearest(zero_point(i, j))) : nearest(steps);
    }
    store_block(Varies ? from_plain_order(range(values)) : range(values), to + i);
  }
}

void add_runs(const QuantizedRun& run) {
  if (run.varies) return add_bytes<true, false>(run);
  const auto small = [&](int number) { return __builtin_fabsf(run.parameters[number * run.pitch]) < 0x1p20F; };
  if (small(SumParameter::a_multiplier) && small(SumParameter::b_multiplier)) return add_bytes<false, true>(run);
  add_bytes<false, false>(run);
}

/// As signed integers, the bits of positive floats are in order and above all others; as unsigned ones, so are those of
/// negative floats. Either way a NaN comes last, so two integer maxima find a range and lose no NaN.
template <class Float>
HWY_INLINE void extend_range(const Float* row, Index count, FloatRange& range) {
  const hn::ScalableTag<std::uint32_t> words;
  auto lows = hn::BitCast(words, splat(range.low));
  auto highs = hn::BitCast(integers, splat(range.high));
  for_each_strip({0, count}, [&](const auto strip) RANVIER_INLINED {
    if (strip.vectors > 1) fetch_ahead(row + strip.offset);
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) {
      const Vector values = strip.load(row, v);
      lows = hn::Max(lows, hn::BitCast(words, values));
      highs = hn::Max(highs, hn::BitCast(integers, values));
    }
  });
  range = {hn::GetLane(hn::BitCast(floats, hn::MaxOfLanes(words, lows))),
           hn::GetLane(hn::BitCast(floats, hn::MaxOfLanes(integers, highs)))};
}

void extend_ranges(AnyMatrix values, Index rows, Index columns, FloatRange* ranges, Index range_stride) {
  with_type(values.data, [&](const auto* first) RANVIER_INLINED {
    for (Index r = 0; r < rows; ++r) extend_range(first + r * values.row_stride, columns, ranges[r * range_stride]);
  });
}

}  // namespace maps
}  // namespace

constexpr QuantizeKernels quantize_table{.quantize = maps::quantize,
                                         .dequantize = maps::dequantize,
                                         .add = maps::add_runs,
                                         .extend_ranges = maps::extend_ranges};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const QuantizeKernels& quantize_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, quantize_table); }

}  // namespace ranvier::detail::cpu
#endif

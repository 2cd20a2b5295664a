#include "cpu/kernels/quantize_groups.hpp"

#include <algorithm>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/quantize_groups.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/packed_words-inl.hpp"
#include "cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector stored_as(DType dtype, Vector value) {
  if (dtype == DType::bf16) return narrow::widened<Bf16>(narrow::narrowed<Bf16>(value));
  return dtype == DType::f16 ? narrow::widened<F16>(narrow::narrowed<F16>(value)) : value;
}

HWY_FLATTEN void round_groups(const GroupRounding& rounding, float* values, float* scales, float* zero_points) {
  const bool symmetric = rounding.symmetric;
  const auto most = static_cast<float>((1 << (symmetric ? rounding.bits - 1 : rounding.bits)) - 1);
  for (Index group = 0; group < rounding.groups; ++group) {
    const Range ks = block_of(rounding.depth, rounding.span, group);
    float* const first = values + ks.begin;
    Vector lows = zero();
    Vector highs = zero();
    Vector not_finite = zero();
    for_each_vector(ks.size(), [&](Index k, const auto& part) HWY_ATTR {
      const Vector value = part.load(first + k);
      lows = hn::Min(lows, value);
      highs = hn::Max(highs, symmetric ? hn::Abs(value) : value);
      not_finite = hn::MulAdd(value, zero(), not_finite);
    });
    const float low = symmetric ? 0 : hn::GetLane(hn::MinOfLanes(floats, lows));
    const double range = double{hn::GetLane(hn::MaxOfLanes(floats, highs))} - low + sum_of_lanes(not_finite);
    const Vector scale = stored_as(rounding.scale_dtype, splat(static_cast<float>(range / most)));
    const auto steps = [&](Vector value) HWY_ATTR {
      return hn::IfThenElseZero(hn::Gt(scale, zero()), hn::Round(quotient_of(value, scale)));
    };
    const Vector zero_point = symmetric ? zero() : hn::Min(steps(splat(-low)), splat(most));
    for_each_vector(ks.size(), [&](Index k, const auto& part) HWY_ATTR {
      const Vector whole =
          clamp(hn::Add(steps(part.load(first + k)), zero_point), splat(symmetric ? -most : 0), splat(most));
      part.store(rounding.scales_back ? hn::Mul(whole, scale) : whole, first + k);
    });
    scales[group] = hn::GetLane(scale);
    if (zero_points) zero_points[group] = hn::GetLane(zero_point);
  }
}

template <int Bits>
void pack_words(const float* values, Index count, std::int32_t* words) {
  for (Index i = 0; i < count; i += Index{32 / Bits} * lanes, words += lanes) {
    Vector fields[32 / Bits];
    load_by_words(values + i, fields);
    store_words(packed_fields<Bits>(fields), words);
  }
}

void pack(const float* values, Index count, Index bits, std::int32_t* words) {
  (bits == 4 ? pack_words<4> : pack_words<8>)(values, count, words);
}

}  // namespace

constexpr QuantizeGroupsKernels quantize_groups_table{.round = round_groups, .pack = pack};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const QuantizeGroupsKernels& quantize_groups_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, quantize_groups_table); }
}  // namespace ranvier::detail::cpu
#endif

#include "cpu/kernels/scan.hpp"

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/scan.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/doubles-inl.hpp"
#include "cpu/kernels/stores-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// The rows that a sum stays in a register for: few enough streams, read and written, for hardware prefetchers.
constexpr Index scanned_rows = 4;
/// How far a row is fetched ahead: the latency of memory, at its rate.
constexpr Index scan_lookahead = 32 * line_floats;

struct Adding {
  [[maybe_unused]] static constexpr double identity = 0;
  static HWY_INLINE double combined(double a, double b) { return a + b; }
  static HWY_INLINE DoubleVector combined(DoubleVector a, DoubleVector b) { return hn::Add(a, b); }
  static HWY_INLINE DoubleVector only(hn::Mask<Doubles> wanted, DoubleVector x) {
    return hn::IfThenElseZero(wanted, x);
  }
  static HWY_INLINE double settled(double total) { return total; }
  static HWY_INLINE DoubleVector settled(DoubleVector total) { return total; }
};

struct Multiplying {
  static constexpr double identity = 1;
  static HWY_INLINE double combined(double a, double b) { return a * b; }
  static HWY_INLINE DoubleVector combined(DoubleVector a, DoubleVector b) { return hn::Mul(a, b); }
  static HWY_INLINE DoubleVector only(hn::Mask<Doubles> wanted, DoubleVector x) {
    return hn::IfThenElse(wanted, x, hn::Set(Doubles(), identity));
  }
  /// A denormal becomes 0. Factors above 1/2 would keep it denormal for good, and each would be many times as slow.
  static HWY_INLINE double settled(double total) {
    return std::abs(total) < std::numeric_limits<double>::min() ? std::copysign(0.0, total) : total;
  }
  static HWY_INLINE DoubleVector settled(DoubleVector total) {
    const auto denormal = hn::Lt(hn::Abs(total), hn::Set(Doubles(), std::numeric_limits<double>::min()));
    return hn::IfThenElse(denormal, hn::And(total, hn::SignBit(Doubles())), total);
  }
};

/// How many of `count` sums that run up or down from `edge` are streamed: all whole lines, if it starts one.
template <class T>
HWY_INLINE Index streamed_sums(const T* edge, Index count, StoreMode mode) {
  const bool starts_line = reinterpret_cast<std::uintptr_t>(edge) % cache_line_bytes == 0;
  return can_stream && mode == StoreMode::streamed && starts_line ? count - count % line_elements<T> : 0;
}

HWY_INLINE void store_sums(DoubleVector sums, float* to, bool streamed) {
  const hn::Rebind<float, Doubles> narrow;
  if (can_stream && streamed) return hn::Stream(hn::DemoteTo(narrow, sums), narrow, to);
  store_demoted(sums, to);
}

template <class Rule>
void scan_columns(const ScanMatrix& given) {
  const ScanMatrix matrix = given;  // Vector stores may alias anything whose address is known outside.
  const Index streamed = matrix.to_stride % line_floats == 0 ? streamed_sums(matrix.to, matrix.lines, matrix.mode) : 0;
  for (Index first = 0; first < matrix.length; first += scanned_rows) {
    const Index end = HWY_MIN(first + scanned_rows, matrix.length);
    // Row by row, since the parts of a line must be streamed one straight after another.
    for (Index i = first; i < end; ++i) {
      const float* from = matrix.from + i * matrix.from_stride;
      for (Index line = 0; line < streamed; line += double_lanes) {
        __builtin_prefetch(from + scanned_rows * matrix.from_stride + line, 0, 2);
        const DoubleVector total =
            Rule::combined(hn::LoadU(Doubles(), matrix.totals + line), load_promoted(from + line));
        hn::StoreU(Rule::settled(total), Doubles(), matrix.totals + line);
        store_sums(total, matrix.to + i * matrix.to_stride + line, true);
      }
    }
    Index line = streamed;
    for (; line + double_lanes <= matrix.lines; line += double_lanes) {
      DoubleVector total = hn::LoadU(Doubles(), matrix.totals + line);
      for (Index i = first; i < end; ++i) {
        total = Rule::combined(total, load_promoted(matrix.from + i * matrix.from_stride + line));
        if (matrix.to) store_demoted(total, matrix.to + i * matrix.to_stride + line);
      }
      hn::StoreU(Rule::settled(total), Doubles(), matrix.totals + line);
    }
    for (; line < matrix.lines; ++line) {
      double total = matrix.totals[line];
      for (Index i = first; i < end; ++i) {
        total = Rule::combined(total, matrix.from[i * matrix.from_stride + line]);
        if (matrix.to) matrix.to[i * matrix.to_stride + line] = static_cast<float>(total);
      }
      matrix.totals[line] = Rule::settled(total);
    }
  }
  complete_stores(matrix.mode);
}

struct RunningSums {
  DoubleVector sums;
  /// The last of them, in every lane.
  DoubleVector total;
};

#if HWY_TARGET == HWY_AVX2
/// Shuffles across the halves of a vector are slow, so there is only one.
template <class Rule, int Direction>
struct LaneScan {
  HWY_INLINE RunningSums operator()(DoubleVector x) const {
    const Doubles tag;
    const DoubleVector none = hn::Set(tag, Rule::identity);
    const DoubleVector pairs =
        Rule::combined(x, Direction > 0 ? hn::InterleaveLower(tag, none, x) : hn::InterleaveUpper(tag, x, none));
    const DoubleVector halves = Direction > 0 ? hn::DupOdd(pairs) : hn::DupEven(pairs);
    const DoubleVector others = hn::SwapAdjacentBlocks(halves);
    const DoubleVector before =
        Direction > 0 ? hn::ConcatUpperLower(tag, others, none) : hn::ConcatUpperLower(tag, none, others);
    return {Rule::combined(pairs, before), Rule::combined(halves, others)};
  }
};
#else
/// The running sums of a vector, in as many steps as its lanes have bits, towards its last lane or its first.
template <class Rule, int Direction>
class LaneScan {
 public:
  HWY_INLINE LaneScan() {
    const auto lane = hn::Iota(Integers(), 0);
    const auto last = hn::Set(Integers(), double_lanes - 1);
    for (int step = 0; step < steps; ++step) {
      const auto source = hn::Sub(lane, hn::Set(Integers(), Direction * (1 << step)));
      sources_[step] = hn::IndicesFromVec(Doubles(), hn::And(source, last));
      inside_[step] = hn::RebindMask(Doubles(), hn::Eq(hn::And(source, last), source));
    }
    end_ = hn::IndicesFromVec(Doubles(), Direction > 0 ? last : hn::Zero(Integers()));
  }
  HWY_INLINE RunningSums operator()(DoubleVector x) const {
    RANVIER_UNROLL
    for (int step = 0; step < steps; ++step) {
      x = Rule::combined(x, Rule::only(inside_[step], hn::TableLookupLanes(x, sources_[step])));
    }
    return {x, hn::TableLookupLanes(x, end_)};
  }

 private:
  using Integers = hn::RebindToSigned<Doubles>;
  using Indices = decltype(hn::IndicesFromVec(Doubles(), hn::Zero(Integers())));
  static constexpr int steps = std::countr_zero(unsigned{double_lanes});

  Indices sources_[steps + 1];
  hn::Mask<Doubles> inside_[steps + 1];
  Indices end_;
};
#endif

template <class Rule, int Direction>
void scan_rows(const ScanMatrix& given) {
  const ScanMatrix matrix = given;
  const LaneScan<Rule, Direction> scan{};
  for (Index line = 0; line < matrix.lines; ++line) {
    const float* from = matrix.from + line * matrix.from_stride;
    float* to = matrix.to ? matrix.to + line * matrix.to_stride : nullptr;
    DoubleVector before = hn::Set(Doubles(), matrix.totals[line]);
    Index i = 0;
    const auto scan_vector = [&](bool streamed) HWY_ATTR {
      const Index at = Direction > 0 ? i : 1 - double_lanes - i;
      const RunningSums own = scan(load_promoted(from + at));
      if (to) store_sums(Rule::combined(before, own.sums), to + at, streamed);
      before = Rule::settled(Rule::combined(before, own.total));
    };
    if (to && matrix.mode != StoreMode::plain) {
      for (const Index end = streamed_sums(Direction > 0 ? to : to + 1, matrix.length, matrix.mode); i < end;
           i += double_lanes) {
        __builtin_prefetch(from + Direction * (i + scan_lookahead));
        scan_vector(true);
      }
      for (; i + double_lanes <= matrix.length; i += double_lanes) {
        __builtin_prefetch(from + Direction * (i + scan_lookahead));
        __builtin_prefetch(to + Direction * HWY_MIN(i + scan_lookahead, matrix.length - 1));
        scan_vector(false);
      }
    }
    for (; i + double_lanes <= matrix.length; i += double_lanes) scan_vector(false);
    double total = hn::GetLane(before);
    for (; i < matrix.length; ++i) {
      total = Rule::combined(total, from[Direction * i]);
      if (to) to[Direction * i] = static_cast<float>(total);
    }
    matrix.totals[line] = total;
  }
  complete_stores(matrix.mode);
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
template <int Half, class AnyStrip, NarrowFloat T>
HWY_INLINE DoubleVector promoted(AnyStrip strip, const T* row, int v) {
  if constexpr (std::is_same_v<AnyStrip, TailStrip>) return promoted_half<Half>(Doubles(), strip.load(row));
  return load_promoted(row + strip.offset + Index{2 * v + Half} * double_lanes);
}

template <class Rule, NarrowFloat T>
HWY_INLINE void scan_typed_row(const T* from, T* to, Index length, double total, StoreMode mode) {
  const LaneScan<Rule, 1> scan{};
  DoubleVector before = hn::Set(Doubles(), total);
  const auto next_sums = [&](DoubleVector terms) HWY_ATTR {
    const RunningSums own = scan(terms);
    const auto result = hn::DemoteTo(hn::Half<Floats>(), Rule::combined(before, own.sums));
    before = Rule::settled(Rule::combined(before, own.total));
    return result;
  };
  // Where the vectors start decides the order of a sum, so it must not depend on the alignment.
  const Index streamed = streamed_sums(to, length, mode);
  for_each_strip<2>({0, length}, [&](const auto strip) RANVIER_INLINED {
    prefetch_strip(strip, from + 2 * scan_lookahead);
    Vector sums[decltype(strip)::vectors];
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) {
      const auto low = next_sums(promoted<0>(strip, from, v));
      sums[v] = hn::Combine(floats, next_sums(promoted<1>(strip, from, v)), low);
    }
    store_strip(strip, sums, to, strip.offset < streamed ? mode : StoreMode::prefetched);
  });
}

template <class Rule>
void scan_narrow_row(AnyFloats from, AnyFloats to, Index length, double total, StoreMode mode) {
  if (from.dtype() == DType::bf16) return scan_typed_row<Rule>(from.as<Bf16>(), to.as<Bf16>(), length, total, mode);
  scan_typed_row<Rule>(from.as<F16>(), to.as<F16>(), length, total, mode);
}
#else
template <class Rule>
constexpr decltype(ScanKernels::narrow_row) scan_narrow_row = nullptr;
#endif

template <class Rule>
constexpr ScanKernels scans_by{.columns = scan_columns<Rule>,
                               .rows = scan_rows<Rule, 1>,
                               .falling_rows = scan_rows<Rule, -1>,
                               .narrow_row = scan_narrow_row<Rule>};

}  // namespace

constexpr ScanKernels sum_scan_table = scans_by<Adding>;
constexpr ScanKernels product_scan_table = scans_by<Multiplying>;

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const ScanKernels& sum_scan_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, sum_scan_table); }
const ScanKernels& product_scan_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, product_scan_table); }

}  // namespace ranvier::detail::cpu
#endif

// Depthwise kernels on planes whose vectors hold pixels of several rows. Compiled once per target, hence the
// toggling guard.
#if defined(RANVIER_PLANE_FLAT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_PLANE_FLAT_INL
#undef RANVIER_PLANE_FLAT_INL
#else
#define RANVIER_PLANE_FLAT_INL
#endif

#include <cstdint>

#include "cpu/kernels/plane_block-inl.hpp"

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3

/// The lanes that count in each vector of a plane that is taken as one run of pixels. They are the same for all planes.
template <int Size>
class FlatMasks {
 public:
  struct Step {
    /// By row of taps: the sources that exist.
    hn::Mask<Floats> lines[Size];
    /// By column of taps: the sources whose target is in their own row.
    hn::Mask<Floats> columns[Size];
  };

  HWY_INLINE explicit FlatMasks(const PlaneBlock& block) : count_(ceil_div(block.rows * block.target_width, lanes)) {
    constexpr hn::RebindToUnsigned<Floats> naturals;
    const auto all = [&](Index value) HWY_ATTR { return hn::Set(naturals, static_cast<std::uint32_t>(value)); };
    // Numbers below the range wrap around to above it.
    const auto among = [&](auto numbers, Index begin, Index count) HWY_ATTR {
      return hn::RebindMask(floats, hn::Lt(hn::Sub(numbers, all(begin)), all(count)));
    };
    const Index width = block.target_width;
    HWY_ALIGN std::uint32_t first[lanes + 1] = {};
    for (int lane = 0; lane < lanes; ++lane) first[lane + 1] = first[lane] + 1 == width ? 0 : first[lane] + 1;
    auto columns = hn::Load(naturals, first);
    auto pixels = hn::Iota(naturals, 0);
    for (Index i = 0; i < count_; ++i, pixels = hn::Add(pixels, all(lanes))) {
      const auto exist = among(pixels, 0, block.rows * width);
      RANVIER_UNROLL
      for (int tap = 0; tap < Size; ++tap) {
        steps_[i].lines[tap] = among(pixels, (block.lines.begin - tap) * width, block.lines.size() * width);
        steps_[i].columns[tap] = hn::And(exist, among(columns, tap - Size / 2, width));
      }
      columns = hn::Add(columns, all(first[lanes]));
      columns = hn::Min(columns, hn::Sub(columns, all(width)));
    }
  }

  HWY_INLINE const Step* begin() const { return steps_; }
  HWY_INLINE const Step* end() const { return steps_ + count_; }

 private:
  Index count_;
  Step steps_[most_flat_pixels / lanes];
};

/// How far ahead a run of pixels is drawn into L1, where a load that straddles two lines must find both.
constexpr Index flat_lead = 32 * line_floats;

/// Left to itself, GCC loads it again for each multiplication, and such a load straddles two lines.
HWY_INLINE Vector load_once(const float* from) {
  auto raw = load(from).raw;
  asm("" : "+v"(raw));
  return Vector{raw};
}

/// Adds the columns of taps on one `Side` of the middle. Those to the right complete the vector `before`.
template <int Side, int Distance = 1, int Size>
HWY_INLINE Vector add_shifted(Vector total, const Vector (&before)[Size], const Vector (&sums)[Size]) {
  constexpr int x = Size / 2 + Side * Distance;
  total = hn::Add(total, lanes_from<(Side * Distance + lanes) % lanes>(before[x], sums[x]));
  if constexpr (Distance < Size / 2) return add_shifted<Side, Distance + 1>(total, before, sums);
  return total;
}

/// Each column of taps is first summed where its sources lie, which takes one load per line. Those sums are then
/// shifted to their targets.
template <int Size>
HWY_FLATTEN void flat_forward(const PlaneBlock& given) {
  constexpr int half = Size / 2;
  const PlaneBlock block = given;
  const Finisher finisher(block);
  const FlatMasks<Size> masks(block);
  const Span last((masks.end() - masks.begin() - 1) * lanes, block.rows * block.target_width);
  // The steps whose lines all exist need no masks to load, and no test for an addend.
  const Index width = block.target_width;
  const Index steps = masks.end() - masks.begin();
  const Index first_inner = HWY_MIN(HWY_MAX(ceil_div(block.lines.begin * width, lanes), 1), steps);
  const Index end_inner = HWY_MIN(floor_div((block.lines.end - (Size - 1)) * width, lanes), steps);
  const auto* const inner = block.finish.addend || end_inner <= first_inner ? nullptr : masks.begin() + first_inner;
  Vector nothing[Size];
  RANVIER_UNROLL
  for (int x = 0; x < Size; ++x) nothing[x] = zero();
  for (Index plane = 0; plane < block.planes; ++plane) {
    Vector taps[Size][Size];
    broadcast_taps(block, plane, taps);
    const Vector bias = bias_of(block, plane);
    const float* source = block.source + plane * block.source_plane_stride;
    Index offset = plane * block.target_plane_stride;
    // The sums of the vector before. Its middle one has those to its left in it already.
    Vector before[Size];
    RANVIER_UNROLL
    for (int x = 0; x < Size; ++x) before[x] = zero();
    const auto step = [&](const typename FlatMasks<Size>::Step& mask, bool at_edge) HWY_ATTR {
      Vector sums[Size];
      RANVIER_UNROLL
      for (int y = 0; y < Size; ++y) {
        const float* const from = source + y * block.line_stride;
        const Vector values = at_edge ? hn::MaskedLoad(mask.lines[y], floats, from) : load_once(from);
        RANVIER_UNROLL
        for (int x = 0; x < Size; ++x) {
          sums[x] = y == 0 && x != half ? hn::Mul(values, taps[y][x])
                                        : hn::MulAdd(values, taps[y][x], y == 0 ? bias : sums[x]);
        }
      }
      source = opaque(source + lanes);
      RANVIER_UNROLL
      for (int x = 0; x < Size; ++x) sums[x] = x == half ? sums[x] : hn::IfThenElseZero(mask.columns[x], sums[x]);
      const Vector results = add_shifted<1>(before[half], before, sums);
      sums[half] = add_shifted<-1>(sums[half], before, sums);
      RANVIER_UNROLL
      for (int x = 0; x < Size; ++x) before[x] = sums[x];
      return results;
    };
    step(*masks.begin(), true);
    for (const auto* mask = masks.begin() + 1; mask != masks.end(); ++mask, offset += lanes) {
      if (mask == inner) {
        const auto inner_step = [&]() HWY_ATTR {
          __builtin_prefetch(source + flat_lead);
          __builtin_prefetch(block.target + offset + flat_lead);
          finisher.store(step(*mask++, false), Whole(), offset, false);
          offset += lanes;
        };
        const auto* const end = masks.begin() + end_inner;
        // Two at a time, the sums need not change registers.
        while (Size == 3 && mask + 1 < end) {
          inner_step();
          inner_step();
        }
        while (mask != end) inner_step();
        if (mask == masks.end()) break;
      }
      finisher.store(step(*mask, true), Whole(), offset);
    }
    finisher.store(add_shifted<1>(before[half], before, nothing), last, offset);
  }
}

/// Here it is the gradients that are shifted to their sources, as they are loaded.
template <int Size>
HWY_FLATTEN void flat_weight_gradient(const PlaneBlock& given) {
  const PlaneBlock block = given;
  const FlatMasks<Size> masks(block);
  for (Index plane = 0; plane < block.planes; ++plane) {
    Vector sums[Size][Size];
    RANVIER_UNROLL
    for (int tap = 0; tap < Size * Size; ++tap) sums[tap / Size][tap % Size] = zero();
    const float* source = block.source + plane * block.source_plane_stride;
    const float* gradient = block.target + plane * block.target_plane_stride;
    for (const auto& mask : masks) {
      Vector values[Size];
      RANVIER_UNROLL
      for (int y = 0; y < Size; ++y) values[y] = hn::MaskedLoad(mask.lines[y], floats, source + y * block.line_stride);
      RANVIER_UNROLL
      for (int x = 0; x < Size; ++x) {
        const Vector term = hn::MaskedLoad(mask.columns[x], floats, gradient + Size / 2 - x);
        RANVIER_UNROLL
        for (int y = 0; y < Size; ++y)
          sums[y][x] = hn::IfThenElse(mask.columns[x], hn::MulAdd(values[y], term, sums[y][x]), sums[y][x]);
      }
      source = opaque(source + lanes);
      gradient += lanes;
    }
    float* const totals = block.weights + plane * block.weight_stride;
    RANVIER_UNROLL
    for (int tap = 0; tap < Size * Size; ++tap)
      store(hn::Add(load(totals + tap * lanes), sums[tap / Size][tap % Size]), totals + tap * lanes);
  }
}

/// At stride 2. The lines that one row of taps reads for a vector of rows are loaded into two vectors, half of them
/// each, and every tap picks its sources from those. Lane 15 is always zero, and stands for the padding.
template <int Size>
HWY_FLATTEN void narrow_forward(const PlaneBlock& given) {
  const PlaneBlock block = given;
  const Finisher finisher(block);
  const Index width = block.source_width;
  const Index half_rows = narrow_half_rows(width, block.target_width);
  const Index upper = 2 * half_rows * width;
  HWY_ALIGN std::int32_t places[Size][lanes] = {};
  for (Index row = 0, lane = 0; row < 2 * half_rows; ++row) {
    const Index start = 2 * row * width + (row < half_rows ? 0 : lanes - upper);
    for (Index column = 0; column < block.target_width; ++column, ++lane) {
      for (int x = 0; x < Size; ++x) {
        const Index source = 2 * column + x - block.padding;
        places[x][lane] = static_cast<std::int32_t>(source >= 0 && source < width ? start + source : lanes - 1);
      }
    }
  }
  __m512i picks[Size];
  RANVIER_UNROLL
  for (int x = 0; x < Size; ++x) picks[x] = _mm512_load_si512(places[x]);
  for (Index row = 0; row < block.rows; row += 2 * half_rows) {
    const Span span(0, HWY_MIN(2 * half_rows, block.rows - row) * block.target_width);
    Span lines[Size][2];
    RANVIER_UNROLL
    for (int i = 0; i < 2 * Size; ++i) {
      const Index first = (2 * row + i / 2 - block.lines.begin) * width + i % 2 * upper;
      lines[i / 2][i % 2] = Span(first, HWY_MIN(block.lines.size() * width, first + lanes - 1));
    }
    const float* source = block.source + 2 * row * width;
    const float* weights = block.weights;
    Index offset = row * block.target_width;
    for (Index plane = 0; plane < block.planes; ++plane) {
      const float* from = source;
      Vector sums[Size];
      RANVIER_UNROLL
      for (int y = 0; y < Size; ++y, from = opaque(from + width)) {
        const Vector low = lines[y][0].load(from);
        const Vector high = lines[y][1].load(from + upper);
        RANVIER_UNROLL
        for (int x = 0; x < Size; ++x) {
          const Vector values{_mm512_permutex2var_ps(low.raw, picks[x], high.raw)};
          const Vector tap = splat(weights[y * Size + x]);
          sums[y] = x + y == 0 ? hn::MulAdd(values, tap, bias_of(block, plane))
                    : x == 0   ? hn::Mul(values, tap)
                               : hn::MulAdd(values, tap, sums[y]);
        }
        if (y > 0) sums[0] = hn::Add(sums[0], sums[y]);
      }
      finisher.store(sums[0], span, offset);
      source = opaque(source + block.source_plane_stride);
      weights = opaque(weights + block.weight_stride);
      offset += block.target_plane_stride;
    }
  }
}

template <int Size>
constexpr PlaneSlideKernels::Pair flat{flat_forward<Size>, flat_weight_gradient<Size>};
template <int Size>
constexpr PlaneSlideKernels::Kernel for_narrow_planes = narrow_forward<Size>;

#else
/// Eight lanes are seldom idle in a strip, and cost two shuffles to shift.
template <int Size>
constexpr PlaneSlideKernels::Pair flat{};
template <int Size>
constexpr PlaneSlideKernels::Kernel for_narrow_planes = nullptr;
#endif

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif

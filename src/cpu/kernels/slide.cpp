#include "cpu/kernels/slide.hpp"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/slide.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/addresses-inl.hpp"
#include "cpu/kernels/ramp-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr Index float_bytes = sizeof(float);

/// Prefetches one of the even parts of some cache lines. All of them at once would leave no buffers for the loads.
[[maybe_unused]] HWY_INLINE void prefetch(const float* first, Index lines, int part, int parts) {
  const Index begin = lines * part / parts;
  const Index end = lines * (part + 1) / parts;
  RANVIER_UNROLL
  for (Index line = begin; line < end; ++line) __builtin_prefetch(first + line * line_floats, 0, 2);
}

/// A vector of channels on its way along a band. `held_` is the outputs of a step or a few: their sums going forward,
/// and their gradients going back.
template <int Size, int Stride, int Gap, int Rows, bool Gradient, class Part>
class Slide {
 public:
  HWY_INLINE Slide(SlideBand& band, Index channel, const Part& part)
      : band_(&band),
        part_(part),
        channel_(channel),
        input_(opaque(band.input + channel)),
        output_(opaque(band.output + channel)),
        weights_(band.weights + channel * Size * Size) {}

  HWY_INLINE void run(const Index* step, const Index* end) {
    if constexpr (resident) {
      RANVIER_UNROLL
      for (int k = 0; k < Size; ++k) open_taps(k);
    }
    const Vector bias = !Gradient && band_->finish.bias ? part_.load(band_->finish.bias + channel_) : zero();
    if (most_steps > 1 && band_->overlapping) {
      for (; end - step >= most_steps * entry; step += most_steps * entry) take<most_steps>(step, bias);
    }
    for (; step != end; step += entry) take<1>(step, bias);
    if constexpr (Gradient && resident) {
      RANVIER_UNROLL
      for (int k = 0; k < Size; ++k) close_taps(k);
    }
  }

 private:
  static constexpr int entry = Size + 1;
  static constexpr int outer = Size / 2;
  static constexpr int inner = (Rows - 1) * Stride + 1;
  /// Whether all the taps stay in registers, or only a column of them.
  static constexpr bool resident = Size * Size + Rows + 2 <= vector_registers;
  static constexpr bool prefetches = slide_prefetches(Size, Stride, Gradient);
  static constexpr int most_steps = Rows == 1 || Gap > 1 || (Size > 3 && Stride == 1) || !std::is_same_v<Part, Whole>
                                        ? 1
                                        : std::clamp((vector_registers - Size * Size - 1) / Rows, 1, slide_steps(Rows));

  template <int Steps>
  HWY_INLINE void take(const Index* step, Vector bias) {
    // The band is read afresh each time. Otherwise GCC parks it in vector registers, at the cost of their ports.
    asm volatile("" : "+r"(band_));
    const float* const later_input = prefetches ? band_->later_input.first : nullptr;
    const float* const later_output = band_->later_output.first;
    if (later_input != nullptr) {
      band_->later_input.first += Steps * band_->later_input.step;
      band_->later_output.first += Steps * band_->later_output.step;
    }
    RANVIER_UNROLL
    for (int s = 0; s < Steps; ++s) {
      for_each_row(output_ + step[s * entry],
                   [&](int row, const float* from) HWY_ATTR { held_[s][row] = Gradient ? part_.load(from) : bias; });
    }
    constexpr int columns = (Steps - 1) * Stride + Size;
    const Index line_bytes = band_->lines.stride * float_bytes;
    RANVIER_UNROLL
    for (int column = 0; column < columns; ++column) {
      if (later_input != nullptr) {
        prefetch(later_input, ceil_div(Steps * Rows * lanes, Gap * Gap * line_floats), column, columns);
        prefetch(later_output, ceil_div(Steps * Rows * lanes, line_floats), column, columns);
      }
      const int s = HWY_MIN(column / Stride, Steps - 1);
      const Index offset = step[s * entry + 1 + column - s * Stride];
      if (HWY_UNLIKELY(offset == no_offset)) continue;
      if constexpr (!resident) open_taps(column);
      add_column<Steps>(column, opaque(input_ + offset), line_bytes);
      if constexpr (!resident && Gradient) close_taps(column);
    }
    if constexpr (!Gradient) close_outputs<Steps>(step);
  }

  template <class Body>
  HWY_INLINE void for_each_tap(int column, const Body& body) {
    for_each_address<Size>(weights_ + column * band_->tap_stride, Size * band_->tap_stride * float_bytes, body);
  }
  template <class Float, class Body>
  HWY_INLINE void for_each_row(Float* first, const Body& body) {
    for_each_address<Rows>(first, band_->row_stride * float_bytes, body);
  }

  HWY_INLINE void open_taps(int column) {
    for_each_tap(column, [&](int k, const float* tap) HWY_ATTR { taps_[column][k] = Gradient ? zero() : load(tap); });
  }
  HWY_INLINE void close_taps(int column) {
    for_each_tap(column, [&](int k, float* tap) HWY_ATTR { store(hn::Add(taps_[column][k], load(tap)), tap); });
  }

  template <int Steps>
  HWY_INLINE void close_outputs(const Index* step) {
    if (HWY_UNLIKELY(band_->finish.addend != nullptr)) {
      RANVIER_UNROLL
      for (int s = 0; s < Steps; ++s) {
        for_each_row(band_->finish.addend + channel_ + step[s * entry], [&](int row, const float* from) HWY_ATTR {
          held_[s][row] = hn::Add(held_[s][row], part_.load(from));
        });
      }
    }
    if (band_->finish.relu) {
      RANVIER_UNROLL
      for (int i = 0; i < Steps * Rows; ++i) held_[i / Rows][i % Rows] = rectified(held_[i / Rows][i % Rows]);
    }
    const Ramp* const ramp = band_->finish.ramp;
    RANVIER_UNROLL
    for (int s = 0; s < Steps; ++s) {
      if (ramp) apply_ramp(*ramp, held_[s]);
      for_each_row(output_ + step[s * entry], [&](int row, float* to) HWY_ATTR { part_.store(held_[s][row], to); });
    }
  }

  template <int Steps>
  HWY_INLINE void add_input(int column, int line, const float* from) {
    const Vector value = part_.load(from);
    RANVIER_UNROLL
    for (int s = 0; s < Steps; ++s) {
      const int across = column - s * Stride;
      if (across < 0 || across >= Size) continue;
      RANVIER_UNROLL
      for (int k = Size - 1; k >= 0; --k) {
        const int first = line + outer - k;
        if (first < 0 || first >= inner || first % Stride != 0) continue;
        if constexpr (Gradient) {
          add_product(taps_[across][k], value, held_[s][first / Stride]);
        } else {
          add_product(held_[s][first / Stride], value, taps_[across][k]);
        }
      }
    }
  }

  /// Adds a line that the band lists, unless it is missing.
  template <int Steps>
  HWY_INLINE void add_listed(int column, int line, int listed, const float* input) {
    if (line % Gap != 0) return;
    const Index offset = band_->lines.offsets[static_cast<std::size_t>(listed)];
    if (HWY_LIKELY(offset != no_offset)) add_input<Steps>(column, line, input + offset);
  }

  template <int Steps>
  HWY_INLINE void add_column(int column, const float* input, Index line_bytes) {
    RANVIER_UNROLL
    for (int k = 0; k < outer; ++k) add_listed<Steps>(column, k - outer, k, input);
    if constexpr (Rows == 1) {
      add_listed<Steps>(column, 0, outer, input);
    } else {
      for_each_address<ceil_div(inner, Gap)>(input + band_->lines.offsets[outer], line_bytes,
                                             [&](int i, const float* from)
                                                 HWY_ATTR { add_input<Steps>(column, i * Gap, from); });
    }
    RANVIER_UNROLL
    for (int k = 0; k < outer; ++k) add_listed<Steps>(column, inner + k, outer + 1 + k, input);
  }

  static_assert(resident || most_steps == 1);
  SlideBand* band_;
  Part part_;
  Index channel_;
  const float* input_;
  float* output_;
  float* weights_;
  Vector taps_[Size][Size];
  Vector held_[most_steps][Rows];
};

template <int Size, int Stride, int Gap, int Rows, bool Gradient>
HWY_FLATTEN void slide_band(SlideBand& band) {
  for (Index first = 0; first < band.step_count; first += band.run) {
    const Index* const steps = band.steps + first * (Size + 1);
    const Index* const end = steps + HWY_MIN(band.run, band.step_count - first) * (Size + 1);
    Index channel = 0;
    for (; channel + lanes <= band.channels; channel += lanes)
      Slide<Size, Stride, Gap, Rows, Gradient, Whole>(band, channel, {}).run(steps, end);
    if constexpr (Size <= most_ragged_slide_size) {
      if (channel < band.channels)
        Slide<Size, Stride, Gap, Rows, Gradient, Partial>(band, channel, Partial(band.channels - channel))
            .run(steps, end);
    }
  }
}

template <int Size, int Stride, int Gap, int Rows, bool Gradient>
constexpr SlideKernels::Kernel kernel() {
  if constexpr (Rows == 1) {
    return slide_band<Size, 1, 1, 1, Gradient>;
  } else if constexpr (Gap == 1 || (Rows % Gap == 0 && !Gradient)) {
    return slide_band<Size, Stride, Gap, Rows, Gradient>;
  } else {
    return nullptr;
  }
}

template <int Size, int Stride, int Gap, int... Row>
constexpr SlideKernels::Variant variant(std::integer_sequence<int, Row...> /*rows*/) {
  // The portable and SSE4 targets make do with the channelwise kernels, which keeps the library small.
  if constexpr (lanes >= 8 || (HWY_ARCH_ARM_A64 && lanes > 1)) {
    return {Size,
            Stride,
            Gap,
            sizeof...(Row),
            {kernel<Size, Stride, Gap, Row + 1, false>()...},
            {kernel<Size, Stride, Gap, Row + 1, true>()...}};
  } else {
    return {};
  }
}
template <int Size, int Stride, int Gap, int MostRows>
constexpr SlideKernels::Variant variant_of = variant<Size, Stride, Gap>(std::make_integer_sequence<int, MostRows>());

}  // namespace

// More rows than these leave no registers for the taps, or gain too little for the size of their code.
constexpr SlideKernels slide_table{{
    variant_of < 3,
    1,
    1,
    vector_registers == 32 ? 7 : 5 >,
    variant_of<3, 2, 1, 4>,
    variant_of<3, 1, 2, 8>,
    variant_of<5, 1, 1, 5>,
    variant_of<5, 2, 1, 3>,
    variant_of<5, 1, 2, 6>,
    variant_of<7, 1, 1, 7>,
}};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const SlideKernels& slide_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, slide_table); }
}  // namespace ranvier::detail::cpu
#endif

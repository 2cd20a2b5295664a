#include "cpu/kernels/cascade.hpp"

#include <type_traits>
#include <utility>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/cascade.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/columns-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

[[maybe_unused]] HWY_INLINE void prefetch(CascadeBand::Ahead& ahead) {
  const std::byte* const end = ahead.first + ahead.step;
  RANVIER_KEEP_ROLLED
  for (const std::byte* line = ahead.first; line < end; line += cache_line_bytes) __builtin_prefetch(line, 0, 2);
  ahead.first = end;
}

/// A vector of channels on its way along a band. The columns that it holds are sums going forward, and the output's
/// gradient going back. Unless `Fixed` is void, it is the type of both tensors, and there is no addend.
template <int Size, int Stride, int Gap, int Rows, bool Gradient, class Fixed>
class Cascade {
 public:
  HWY_INLINE Cascade(CascadeBand& band, Index channel, float* stack)
      : band_(&band),
        part_(HWY_MIN(band.channels - channel, Index{lanes})),
        input_(opaque((band.input + channel).as<std::byte>())),
        output_(opaque((band.output + channel).as<std::byte>())),
        weights_(band.weights + channel * Size * Size),
        stack_(stack),
        lines_(band.lines),
        row_stride_(band.row_stride),
        relu_(band.relu) {
    // The bias may be all of a result, and so has to come from arithmetic too.
    if constexpr (!Gradient) store(band.bias ? hn::Add(part_.load(band.bias + channel), zero()) : zero(), stack_);
  }

  /// The bias going forward, and going back any sums over a run that have no registers.
  static constexpr int stack_floats = (Gradient ? Size * Size : 1) * lanes;

  /// Gives the step after the run.
  HWY_INLINE const CascadeStep* run(const CascadeStep* step) {
    if constexpr (Gradient || resident) {
      RANVIER_UNROLL
      for (int i = 0; i < Size * Size; ++i) set_tap(i, Gradient ? zero() : load(weights_ + i * lanes));
    }
    RANVIER_UNROLL
    for (int i = 0; i < carried * Rows; ++i) held_[i / Rows][i % Rows] = Gradient ? zero() : load(stack_);
    do {
      // Two columns swap their registers at each step, so a pair of steps moves none.
      if constexpr (fixed && carried == 2) {
        if (take(*step); step++->ends_run) break;
      }
      take(*step);
    } while (!step++->ends_run);
    if constexpr (Gradient) {
      RANVIER_UNROLL
      for (int i = 0; i < Size * Size; ++i) store(hn::Add(tap(i), load(weights_ + i * lanes)), weights_ + i * lanes);
    }
    return step;
  }

 private:
  static constexpr bool fixed = !std::is_void_v<Fixed>;
  static constexpr int outer = Size / 2;
  /// The lines of a single row are all free.
  static constexpr int line_gap = Rows == 1 ? 1 : Gap;
  static constexpr int inner = (Rows - 1) * Stride + 1;
  static constexpr int carried = ceil_div(Size, Stride) - Gap;
  /// Whether the taps stay in registers, beside what it takes to round.
  static constexpr bool resident =
      Size * Size + ceil_div(inner + 2 * outer, line_gap) + carried * Rows + (Gradient ? 1 : 5) <= vector_registers;
  using Column = Vector[Rows];
  using Inputs = Vector[inner + 2 * outer];

  HWY_INLINE Vector tap(int i) const { return resident ? taps_[i] : load((Gradient ? stack_ : weights_) + i * lanes); }
  HWY_INLINE void set_tap(int i, Vector value) {
    if constexpr (resident) {
      taps_[i] = value;
    } else {
      store(value, stack_ + i * lanes);
    }
  }

  HWY_INLINE void take(const CascadeStep& step) {
    // These are read afresh each time. Otherwise GCC keeps them in registers that it does not have.
    asm volatile("" : "+r"(band_), "+m"(*reinterpret_cast<float(*)[stack_floats]>(stack_)));
    if (HWY_UNLIKELY(band_->later[0].step != 0)) {
      prefetch(band_->later[0]);
      prefetch(band_->later[1]);
    }
    Inputs inputs;
    read_inputs(step.inputs[0], inputs);
    move_on<carried + Gap - 1>(step, inputs);
    if constexpr (Stride == 2) {
      read_inputs(step.inputs[1], inputs);
      multiply<1>(step, inputs, held_[0]);
      if constexpr (carried > 1) multiply<3>(step, inputs, held_[1]);
    }
  }

  /// Brings the inputs to the column of this age, and then to the younger ones, for which it has made room.
  template <int Age>
  HWY_INLINE void move_on(const CascadeStep& step, const Inputs& inputs) {
    Column column;
    if constexpr (Age >= Gap) {
      RANVIER_UNROLL
      for (int row = 0; row < Rows; ++row) column[row].raw = held_[Age - Gap][row].raw;
    } else if constexpr (Gradient) {
      read_gradients(step.outputs[0], column);
    } else {
      RANVIER_UNROLL
      for (int row = 0; row < Rows; ++row) column[row] = load(stack_);
    }
    multiply<Age * Stride>(step, inputs, column);
    if constexpr (Age < carried) {
      RANVIER_UNROLL
      for (int row = 0; row < Rows; ++row) held_[Age][row].raw = column[row].raw;
    } else if constexpr (!Gradient) {
      write(step.outputs[Age - carried], column);
    }
    if constexpr (Age > 0) move_on<Age - 1>(step, inputs);
  }

  /// Calls `body` with `address` as a pointer to the type of `tensor`.
  template <class Body>
  HWY_INLINE static void in_type_of(const AnyFloats& tensor, const std::byte* address, const Body& body) {
    auto* const data = const_cast<std::byte*>(address);
    if constexpr (fixed) {
      body(reinterpret_cast<Fixed*>(data));
    } else {
      if (HWY_LIKELY(tensor.dtype() == DType::bf16)) return body(reinterpret_cast<Bf16*>(data));
      if (HWY_LIKELY(tensor.dtype() == DType::f16)) return body(reinterpret_cast<F16*>(data));
      body(reinterpret_cast<float*>(data));
    }
  }

  HWY_INLINE void read_inputs(Index offset, Inputs& inputs) const {
    if (HWY_UNLIKELY(offset == no_offset)) {
      RANVIER_UNROLL
      for (int line = 0; line < inner + 2 * outer; ++line) inputs[line] = zero();
      return;
    }
    in_type_of(band_->input, input_ + offset, [&](const auto* first) HWY_ATTR {
      const BandLines& lines = fixed ? lines_ : band_->lines;
      const auto read_listed = [&](int line, int listed) HWY_ATTR {
        if (line % line_gap != 0) return;
        const Index distance = lines.offsets[static_cast<std::size_t>(listed)];
        inputs[outer + line] = HWY_LIKELY(distance != no_offset) ? part_.load(moved(first, distance)) : zero();
      };
      RANVIER_UNROLL
      for (int k = 0; k < outer; ++k) read_listed(k - outer, k);
      if constexpr (Rows == 1) {
        read_listed(0, outer);
      } else {
        for_each_address<ceil_div(inner, Gap)>(moved(first, lines.offsets[outer]), lines.stride,
                                               [&](int i, const auto* from)
                                                   HWY_ATTR { inputs[outer + i * Gap] = part_.load(from); });
      }
      RANVIER_UNROLL
      for (int k = 0; k < outer; ++k) read_listed(inner + k, outer + 1 + k);
    });
  }

  /// Loads or adds a column of a tensor that is like the output.
  template <bool Adds>
  HWY_INLINE void read_rows(const std::byte* address, Column& column) const {
    in_type_of(band_->output, address, [&](const auto* first) HWY_ATTR {
      for_each_address<Rows>(first, band_->row_stride, [&](int row, const auto* from) HWY_ATTR {
        const Vector value = part_.load(from);
        column[row].raw = Adds ? hn::Add(column[row], value).raw : value.raw;
      });
    });
  }

  HWY_INLINE void read_gradients(Index offset, Column& column) const {
    if (HWY_LIKELY(offset != no_offset)) return read_rows<false>(output_ + offset, column);
    RANVIER_UNROLL
    for (int row = 0; row < Rows; ++row) column[row] = zero();
  }

  template <int Across>
  HWY_INLINE void multiply(const CascadeStep& step, const Inputs& inputs, Column& column) {
    if (HWY_UNLIKELY((step.taps >> Across & 1) == 0)) return;
    RANVIER_UNROLL
    for (int k = 0; k < Size; ++k) {
      Vector value = tap(k * Size + Across);
      RANVIER_UNROLL
      for (int row = 0; row < Rows; ++row) {
        if ((row * Stride + k - outer) % line_gap != 0) continue;
        if constexpr (Gradient) {
          add_product(value, inputs[row * Stride + k], column[row]);
        } else {
          add_product(column[row], inputs[row * Stride + k], value);
        }
      }
      if constexpr (Gradient) set_tap(k * Size + Across, value);
    }
  }

  HWY_INLINE void write(Index offset, Column& column) const {
    if (HWY_UNLIKELY(offset == no_offset)) return;
    if (!fixed && HWY_UNLIKELY(band_->addend != nullptr)) {
      read_rows<true>(band_->addend + (output_ - band_->output.as<std::byte>()) + offset, column);
    }
    if (fixed ? relu_ : band_->relu) {
      RANVIER_UNROLL
      for (int row = 0; row < Rows; ++row) column[row] = rectified(column[row]);
    }
    in_type_of(band_->output, output_ + offset,
               [&](auto* first) HWY_ATTR { part_.store(column, first, fixed ? row_stride_ : band_->row_stride); });
  }

  CascadeBand* band_;
  ColumnChannels part_;
  const std::byte* input_;
  const std::byte* output_;
  float* weights_;
  float* stack_;
  /// The band's, for a fixed type, which leaves registers for them.
  BandLines lines_;
  Index row_stride_;
  bool relu_;
  Vector taps_[Size * Size];
  Column held_[carried];
};

template <int Size, int Stride, int Gap, int Rows, bool Gradient, class Fixed = void>
HWY_FLATTEN HWY_NOINLINE void cascade_band(CascadeBand& band) {
  // With few registers a band is low, and asking for the types is a sixth of a step. The usual bands are spared that.
  if constexpr (std::is_void_v<Fixed> && vector_registers == 16 && !Gradient && Stride * Gap == 1 && Rows > 1) {
    if (band.input.narrow() && band.input.dtype() == band.output.dtype() && !band.addend) {
      if (band.input.dtype() == DType::bf16) return cascade_band<Size, Stride, Gap, Rows, Gradient, Bf16>(band);
      return cascade_band<Size, Stride, Gap, Rows, Gradient, F16>(band);
    }
  }
  using Walk = Cascade<Size, Stride, Gap, Rows, Gradient, Fixed>;
  HWY_ALIGN float stack[Walk::stack_floats];
  for (const CascadeStep* next = band.steps; next != band.steps_end;) {
    const CascadeStep* const run = next;
    Index channel = 0;
    do {
      next = Walk(band, channel, stack).run(run);
    } while ((channel += lanes) < band.channels);
  }
}

template <int Size, int Stride, int Gap, int Rows, bool Gradient>
constexpr CascadeKernels::Kernel kernel() {
  if constexpr (Gap == 1 || (!Gradient && (Rows == 1 || Rows % Gap == 0))) {
    return cascade_band<Size, Stride, Gap, Rows, Gradient>;
  } else {
    return nullptr;
  }
}

/// The rows are as many as leave a few registers free, of 32 or of 16.
template <int Size, int Stride, int Gap, int RowsOf32, int RowsOf16>
constexpr CascadeKernels::Variant variant() {
  constexpr int rows = vector_registers == 32 ? RowsOf32 : RowsOf16;
  if constexpr (lanes >= 8 || (HWY_ARCH_ARM_A64 && lanes > 1)) {
    return []<int... Row>(std::integer_sequence<int, Row...> /*rows*/) {
      return CascadeKernels::Variant{
          rows, {kernel<Size, Stride, Gap, Row + 1, false>()...}, {kernel<Size, Stride, Gap, Row + 1, true>()...}};
    }(std::make_integer_sequence<int, rows>());
  } else {
    return {};
  }
}

}  // namespace

constexpr CascadeKernels cascade_table{Partial::cheap ? 1 : lanes,
                                       {
                                           variant<3, 1, 1, 7, 4>(),
                                           variant<3, 2, 1, 5, 4>(),
                                           variant<3, 1, 2, 8, 6>(),
                                           variant<5, 1, 1, 5, 2>(),
                                           variant<5, 2, 1, 5, 2>(),
                                           variant<5, 1, 2, 6, 2>(),
                                       }};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const CascadeKernels& cascade_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, cascade_table); }
}  // namespace ranvier::detail::cpu
#endif

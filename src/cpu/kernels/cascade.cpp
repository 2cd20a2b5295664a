#include "cpu/kernels/cascade.hpp"

#include <utility>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/cascade.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/columns-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void prefetch(CascadeBand::Ahead& ahead) {
  const std::byte* const end = ahead.first + ahead.step;
  RANVIER_KEEP_ROLLED
  for (const std::byte* line = ahead.first; line < end; line += cache_line_bytes) __builtin_prefetch(line, 0, 2);
  ahead.first = end;
}

/// A vector of channels on its way along a band. The columns that it holds are sums going forward, and the output's
/// gradient going back.
template <int Size, int Stride, int Gap, int Rows, bool Gradient>
class Cascade {
 public:
  /// What may have to stay in memory: the bias, and the taps or their sums over a run.
  struct Room {
    Vector& bias;
    Vector (&taps)[Size * Size];
  };

  HWY_INLINE Cascade(CascadeBand& band, Index channel, Room room)
      : band_(&band),
        part_(HWY_MIN(band.channels - channel, Index{lanes})),
        input_(opaque((band.input + channel).as<std::byte>())),
        output_(opaque((band.output + channel).as<std::byte>())),
        weights_(band.weights + channel * Size * Size),
        room_(room) {
    // The bias may be all of a result, and so has to come from arithmetic too.
    room_.bias = !Gradient && band.bias ? hn::Add(part_.load(band.bias + channel), zero()) : zero();
  }

  /// Gives the step after the run.
  HWY_INLINE const CascadeStep* run(const CascadeStep* step) {
    RANVIER_UNROLL
    for (int i = 0; i < Size * Size && (Gradient || resident); ++i)
      room_.taps[i] = Gradient ? zero() : load(weights_ + i * lanes);
    Column held[carried];
    RANVIER_UNROLL
    for (int i = 0; i < carried * Rows; ++i) held[i / Rows][i % Rows] = room_.bias;
    do {
      // These are read afresh each time. Otherwise GCC keeps them in registers that it does not have.
      asm volatile("" : "+r"(band_), "+r"(weights_));
      if constexpr (!Gradient) asm volatile("" : "+m"(room_.bias));
      if constexpr (Gradient && !resident) asm volatile("" : "+m"(room_.taps));
      if (HWY_UNLIKELY(band_->later[0].step != 0)) {
        prefetch(band_->later[0]);
        prefetch(band_->later[1]);
      }
      take(*step, held);
    } while (!step++->ends_run);
    RANVIER_UNROLL
    for (int i = 0; i < Size * Size && Gradient; ++i)
      store(hn::Add(room_.taps[i], load(weights_ + i * lanes)), weights_ + i * lanes);
    return step;
  }

 private:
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

  /// The oldest column goes first, to make room for the newest.
  HWY_INLINE void take(const CascadeStep& step, Column (&held)[carried]) const {
    Inputs inputs;
    read_inputs(step.inputs[0], inputs);
    RANVIER_UNROLL
    for (int age = carried + Gap - 1; age >= 0; --age) {
      Column column;
      if (Gradient && age == 0) {
        read_gradients(step.outputs[0], column);
      } else {
        RANVIER_UNROLL
        for (int row = 0; row < Rows; ++row) column[row] = age < Gap ? room_.bias : held[age - Gap][row];
      }
      multiply(step, age * Stride, inputs, column);
      if (age < carried) {
        RANVIER_UNROLL
        for (int row = 0; row < Rows; ++row) held[age][row] = column[row];
      } else if constexpr (!Gradient) {
        write(step.outputs[static_cast<std::size_t>(age - carried)], column);
      }
    }
    if constexpr (Stride == 2) {
      read_inputs(step.inputs[1], inputs);
      RANVIER_UNROLL
      for (int age = 0; age < carried; ++age) multiply(step, 2 * age + 1, inputs, held[age]);
    }
  }

  /// Calls `body` with `address` as a pointer to the type of `tensor`.
  template <class Body>
  HWY_INLINE static void in_type_of(const AnyFloats& tensor, const std::byte* address, const Body& body) {
    auto* const data = const_cast<std::byte*>(address);
    if (HWY_LIKELY(tensor.dtype() == DType::bf16)) return body(reinterpret_cast<Bf16*>(data));
    if (HWY_LIKELY(tensor.dtype() == DType::f16)) return body(reinterpret_cast<F16*>(data));
    body(reinterpret_cast<float*>(data));
  }

  HWY_INLINE void read_inputs(Index offset, Inputs& inputs) const {
    if (HWY_UNLIKELY(offset == no_offset)) {
      RANVIER_UNROLL
      for (Vector& value : inputs) value = zero();
      return;
    }
    in_type_of(band_->input, input_ + offset, [&](const auto* first) HWY_ATTR {
      const BandLines& lines = band_->lines;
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

  /// Calls `body(row, value)` down a column of a tensor that is like the output.
  template <class Body>
  HWY_INLINE void read_rows(const std::byte* address, const Body& body) const {
    in_type_of(band_->output, address, [&](const auto* first) HWY_ATTR {
      for_each_address<Rows>(first, band_->row_stride,
                             [&](int row, const auto* from) HWY_ATTR { body(row, part_.load(from)); });
    });
  }

  HWY_INLINE void read_gradients(Index offset, Column& column) const {
    if (HWY_LIKELY(offset != no_offset))
      return read_rows(output_ + offset, [&](int row, Vector value) HWY_ATTR { column[row] = value; });
    RANVIER_UNROLL
    for (Vector& value : column) value = zero();
  }

  HWY_INLINE void multiply(const CascadeStep& step, int across, const Inputs& inputs, Column& column) const {
    if (HWY_UNLIKELY((step.taps >> across & 1) == 0)) return;
    RANVIER_UNROLL
    for (int k = 0; k < Size; ++k) {
      const int place = k * Size + across;
      Vector tap = Gradient || resident ? room_.taps[place] : load(weights_ + place * lanes);
      RANVIER_UNROLL
      for (int row = 0; row < Rows; ++row) {
        if ((row * Stride + k - outer) % line_gap != 0) continue;
        if constexpr (Gradient) {
          add_product(tap, inputs[row * Stride + k], column[row]);
        } else {
          add_product(column[row], inputs[row * Stride + k], tap);
        }
      }
      if constexpr (Gradient) room_.taps[place] = tap;
    }
  }

  HWY_INLINE void write(Index offset, Column& column) const {
    if (HWY_UNLIKELY(offset == no_offset)) return;
    if (HWY_UNLIKELY(band_->addend != nullptr)) {
      read_rows(band_->addend + (output_ - band_->output.as<std::byte>()) + offset,
                [&](int row, Vector value) HWY_ATTR { column[row] = hn::Add(column[row], value); });
    }
    if (band_->relu) {
      RANVIER_UNROLL
      for (Vector& sum : column) sum = rectified(sum);
    }
    in_type_of(band_->output, output_ + offset,
               [&](auto* first) HWY_ATTR { part_.store(column, first, band_->row_stride); });
  }

  CascadeBand* band_;
  ColumnChannels part_;
  const std::byte* input_;
  const std::byte* output_;
  float* weights_;
  Room room_;
};

template <int Size, int Stride, int Gap, int Rows, bool Gradient>
HWY_FLATTEN void cascade_band(CascadeBand& band) {
  Vector bias;
  Vector taps[Size * Size];
  for (const CascadeStep* next = band.steps; next != band.steps_end;) {
    const CascadeStep* const run = next;
    Index channel = 0;
    do {
      next = Cascade<Size, Stride, Gap, Rows, Gradient>(band, channel, {bias, taps}).run(run);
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

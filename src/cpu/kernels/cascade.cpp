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
  const char* const end = ahead.first + ahead.step;
  RANVIER_KEEP_ROLLED
  for (const char* line = ahead.first; line < end; line += cache_line_bytes) __builtin_prefetch(line, 0, 2);
  ahead.first = end;
}

/// A vector of channels on its way along a band.
template <int Size, int Stride, int Gap, int Rows>
class Cascade {
 public:
  HWY_INLINE Cascade(CascadeBand& band, Index channel)
      : band_(&band),
        part_(HWY_MIN(band.channels - channel, Index{lanes})),
        channel_(channel),
        weights_(band.weights + channel * Size * Size) {}

  /// Gives the step after the run.
  HWY_INLINE const CascadeStep* run(const CascadeStep* step) {
    // The bias may be all of a result, and so has to come from arithmetic too.
    HWY_ALIGN float bias[lanes];
    store(band_->bias ? hn::Add(part_.load(band_->bias + channel_), zero()) : zero(), bias);
    Column sums[carried];
    RANVIER_UNROLL
    for (Column& column : sums) start(column, bias);
    do {
      // The band is read afresh each time. Otherwise GCC parks it in vector registers, at the cost of their ports.
      asm volatile("" : "+r"(band_), "+m"(bias));
      if (band_->later[0].step != 0) {
        prefetch(band_->later[0]);
        prefetch(band_->later[1]);
      }
      take(*step, sums, bias);
    } while (!step++->ends_run);
    return step;
  }

 private:
  static constexpr int outer = Size / 2;
  /// The lines of a single row are all free.
  static constexpr int line_gap = Rows == 1 ? 1 : Gap;
  static constexpr int inner = (Rows - 1) * Stride + 1;
  static constexpr int carried = ceil_div(Size, Stride) - Gap;
  using Column = Vector[Rows];
  using Inputs = Vector[inner + 2 * outer];

  HWY_INLINE static void start(Column& column, const float* bias) {
    RANVIER_UNROLL
    for (Vector& sum : column) sum = load(bias);
  }

  HWY_INLINE void take(const CascadeStep& step, Column (&sums)[carried], const float* bias) const {
    Inputs inputs;
    read(step.inputs[0], inputs);
    RANVIER_UNROLL
    for (int age = carried + Gap - 1; age >= 0; --age) {
      Column column;
      RANVIER_UNROLL
      for (int row = 0; row < Rows; ++row) column[row] = age < Gap ? load(bias) : sums[age - Gap][row];
      add(step, age * Stride, inputs, column);
      if (age >= carried) {
        write(step.outputs[static_cast<std::size_t>(age - carried)], column);
      } else {
        RANVIER_UNROLL
        for (int row = 0; row < Rows; ++row) sums[age][row] = column[row];
      }
    }
    if constexpr (Stride == 2) {
      read(step.inputs[1], inputs);
      RANVIER_UNROLL
      for (int age = 0; age < carried; ++age) add(step, 2 * age + 1, inputs, sums[age]);
    }
  }

  HWY_INLINE void read(Index column, Inputs& inputs) const {
    if (HWY_UNLIKELY(column == no_offset)) {
      RANVIER_UNROLL
      for (Vector& value : inputs) value = zero();
      return;
    }
    with_type(band_->input, [&](const auto* first) HWY_ATTR {
      first = opaque(first + channel_ + column);
      const BandLines& lines = band_->lines;
      const auto read_listed = [&](int line, int listed) HWY_ATTR {
        if (line % line_gap != 0) return;
        const Index offset = lines.offsets[static_cast<std::size_t>(listed)];
        inputs[outer + line] = HWY_LIKELY(offset != no_offset) ? part_.load(first + offset) : zero();
      };
      RANVIER_UNROLL
      for (int k = 0; k < outer; ++k) read_listed(k - outer, k);
      if constexpr (Rows == 1) {
        read_listed(0, outer);
      } else {
        for_each_address<ceil_div(inner, Gap)>(first + lines.offsets[outer], lines.stride * Index{sizeof(*first)},
                                               [&](int i, const auto* from)
                                                   HWY_ATTR { inputs[outer + i * Gap] = part_.load(from); });
      }
      RANVIER_UNROLL
      for (int k = 0; k < outer; ++k) read_listed(inner + k, outer + 1 + k);
    });
  }

  HWY_INLINE void add(const CascadeStep& step, int across, const Inputs& inputs, Column& column) const {
    if (HWY_UNLIKELY((step.taps >> across & 1) == 0)) return;
    const Index stride = band_->tap_stride;
    for_each_address<Size>(weights_ + across * stride, Size * stride * Index{sizeof(float)},
                           [&](int k, const float* from) HWY_ATTR {
                             const Vector tap = load(from);
                             RANVIER_UNROLL
                             for (int row = 0; row < Rows; ++row) {
                               if ((row * Stride + k - outer) % line_gap == 0)
                                 add_product(column[row], inputs[row * Stride + k], tap);
                             }
                           });
  }

  HWY_INLINE void write(Index offset, Column& column) const {
    if (HWY_UNLIKELY(offset == no_offset)) return;
    offset += channel_;
    if (HWY_UNLIKELY(static_cast<bool>(band_->addend))) {
      with_type(band_->addend, [&](const auto* first) HWY_ATTR {
        for_each_address<Rows>(first + offset, band_->row_stride * Index{sizeof(*first)},
                               [&](int row, const auto* from)
                                   HWY_ATTR { column[row] = hn::Add(column[row], part_.load(from)); });
      });
    }
    if (band_->relu) {
      RANVIER_UNROLL
      for (Vector& sum : column) sum = rectified(sum);
    }
    with_type(band_->output, [&](auto* first) HWY_ATTR { part_.store(column, first + offset, band_->row_stride); });
  }

  CascadeBand* band_;
  ColumnChannels part_;
  Index channel_;
  const float* weights_;
};

template <int Size, int Stride, int Gap, int Rows>
HWY_FLATTEN void cascade_band(CascadeBand& band) {
  for (const CascadeStep* next = band.steps; next != band.steps_end;) {
    const CascadeStep* const run = next;
    Index channel = 0;
    do {
      next = Cascade<Size, Stride, Gap, Rows>(band, channel).run(run);
    } while ((channel += lanes) < band.channels);
  }
}

template <int Size, int Stride, int Gap, int Rows>
constexpr CascadeKernels::Kernel kernel() {
  if constexpr (Rows == 1 || Rows % Gap == 0) return cascade_band<Size, Stride, Gap, Rows>;
  return nullptr;
}

/// The rows are as many as leave a few registers free, of 32 or of 16.
template <int Size, int Stride, int Gap, int RowsOf32, int RowsOf16>
constexpr CascadeKernels::Variant variant() {
  if constexpr (lanes >= 8 || (HWY_ARCH_ARM_A64 && lanes > 1)) {
    return []<int... Row>(std::integer_sequence<int, Row...> /*rows*/) {
      return CascadeKernels::Variant{sizeof...(Row), {kernel<Size, Stride, Gap, Row + 1>()...}};
    }(std::make_integer_sequence<int, vector_registers == 32 ? RowsOf32 : RowsOf16>());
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

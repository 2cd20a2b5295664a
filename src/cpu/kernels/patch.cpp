#include "cpu/kernels/patch.hpp"

#include <utility>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/patch.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/columns-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// Narrower targets make do with the channelwise kernels, which keeps the library small.
constexpr int most_rows = lanes < 8 ? 0 : vector_registers == 32 ? most_patch_size : 2;
/// The rows of taps that are in registers at a time.
constexpr int tap_rows = vector_registers == 32 ? patch_taps : 1;

[[maybe_unused]] constexpr int reach_of(int outputs, int stride) { return (outputs - 1) * stride + patch_taps; }

template <int Columns>
HWY_INLINE void copy_inputs(const Patch& patch, Index first, int lines, float* copy) {
  const Partial part(HWY_MIN(patch.inputs - first, Index{lanes}));
  const float* const input = patch.input + first;
  const Index* const columns = patch.columns->data();
  RANVIER_KEEP_ROLLED
  for (const Index* line = patch.lines.data(); lines > 0; --lines, ++line, copy += Columns * lanes) {
    if (HWY_UNLIKELY(*line == no_offset)) {
      RANVIER_UNROLL
      for (int j = 0; j < Columns; ++j) store(zero(), copy + j * lanes);
      continue;
    }
    const float* const from = opaque(input + *line);
    RANVIER_UNROLL
    for (int j = 0; j < Columns; ++j)
      store(HWY_UNLIKELY(columns[j] == no_offset) ? zero() : part.load(from + columns[j]), copy + j * lanes);
  }
}

[[maybe_unused]] HWY_INLINE void prefetch(Patch::Ahead& ahead) {
  if (ahead.lines == 0) return;
  const float* line = ahead.first;
  const float* const end = line + ahead.lines * line_floats;
  for (; line != end; line += line_floats) __builtin_prefetch(line, 0, 2);
  ahead.first = end;
}

/// `held` is the sums going forward, and the output's gradient going back.
template <int Stride, bool Gradient, int Rows, int Columns>
HWY_INLINE void add_round(Vector (&held)[Rows][Columns], const float* copy, const std::int32_t* permutation,
                          float* weights) {
  constexpr int width = reach_of(Columns, Stride);
  const auto indices = hn::SetTableIndices(floats, permutation);
  RANVIER_UNROLL
  for (int top = 0; top < patch_taps; top += tap_rows, weights += tap_rows * patch_taps * lanes) {
    // Keeps GCC from holding on to the copy in registers that it does not have.
    asm volatile("" : "+r"(copy));
    Vector taps[tap_rows * patch_taps];
    RANVIER_UNROLL
    for (int k = 0; k < tap_rows * patch_taps; ++k) taps[k] = Gradient ? zero() : load(weights + k * lanes);
    RANVIER_UNROLL
    for (int i = 0; i < (Rows - 1) * Stride + tap_rows; ++i) {
      RANVIER_UNROLL
      for (int j = 0; j < width; ++j) {
        const Vector value = hn::TableLookupLanes(load(copy + ((top + i) * width + j) * lanes), indices);
        RANVIER_UNROLL
        for (int k = 0; k < tap_rows * patch_taps; ++k) {
          const int y = i - k / patch_taps;
          const int x = j - k % patch_taps;
          if (y < 0 || x < 0 || y % Stride != 0 || x % Stride != 0 || y >= Rows * Stride || x >= Columns * Stride)
            continue;
          if constexpr (Gradient) {
            add_product(taps[k], value, held[y / Stride][x / Stride]);
          } else {
            add_product(held[y / Stride][x / Stride], value, taps[k]);
          }
        }
      }
    }
    if constexpr (Gradient) {
      RANVIER_UNROLL
      for (int k = 0; k < tap_rows * patch_taps; ++k)
        store(hn::Add(taps[k], load(weights + k * lanes)), weights + k * lanes);
    }
  }
}

template <class T, int Rows, int Columns>
HWY_INLINE void round_patch(const Vector (&sums)[Rows][Columns], const Patch& patch) {
  const ColumnChannels part(patch.outputs);
  T* output = patch.output.as<T>() + patch.offset;
  RANVIER_UNROLL
  for (int y = 0; y < Rows; ++y, output = opaque(output + patch.row_stride)) {
    part.store(sums[y], output, patch.column_stride * Index{sizeof(T)});
  }
}

template <int Stride, bool Gradient, int Rows, int Columns>
HWY_FLATTEN void run_patch(Patch& patch) {
  HWY_ALIGN float copy[reach_of(Rows, Stride) * reach_of(Columns, Stride) * lanes];
  Vector held[Rows][Columns];
  const Partial part(patch.outputs);
  const auto for_each_output = [&](auto* first, const auto& body) HWY_ATTR {
    const Index row_stride = patch.row_stride;
    const Index column_stride = patch.column_stride;
    RANVIER_UNROLL
    for (int y = 0; y < Rows; ++y, first = opaque(first + row_stride)) {
      RANVIER_UNROLL
      for (int x = 0; x < Columns; ++x) body(held[y][x], first + x * column_stride);
    }
  };
  const Vector bias = !Gradient && patch.bias ? part.load(patch.bias) : zero();
  for_each_output(patch.output.as() + patch.offset,
                  [&](Vector& to, const float* from) HWY_ATTR { to = Gradient ? part.load(from) : bias; });

  float* weights = patch.weights;
  Index first = 0;
  do {
    copy_inputs<reach_of(Columns, Stride)>(patch, first, reach_of(Rows, Stride), copy);
    const Index end = HWY_MIN(first + patch.rounds_per_copy, patch.rounds);
    const std::int32_t* permutation = patch.permutations;
    do {
      prefetch(patch.later[0]);
      prefetch(patch.later[1]);
      add_round<Stride, Gradient>(held, copy, permutation, weights);
      permutation += lanes;
      weights += patch_taps * patch_taps * lanes;
    } while (++first < end);
  } while (first < patch.rounds);

  if constexpr (!Gradient) {
    if (HWY_UNLIKELY(patch.addend != nullptr)) {
      for_each_output(patch.addend + patch.offset,
                      [&](Vector& sum, const float* from) HWY_ATTR { sum = hn::Add(sum, part.load(from)); });
    }
    float* const output = patch.output.as() + patch.offset;
    if (patch.relu) for_each_output(output, [](Vector& sum, float*) HWY_ATTR { sum = rectified(sum); });
    if (patch.output.dtype() == DType::bf16) return round_patch<Bf16>(held, patch);
    if (patch.output.dtype() == DType::f16) return round_patch<F16>(held, patch);
    if (!Partial::cheap && patch.outputs == lanes) {
      for_each_output(output, [](Vector& sum, float* to) HWY_ATTR { store(sum, to); });
    } else {
      for_each_output(output, [&](Vector& sum, float* to) HWY_ATTR { part.store(sum, to); });
    }
  }
}

template <bool Gradient, int... Shape>
constexpr PatchKernels::Table table_of(std::integer_sequence<int, Shape...> /*shapes*/) {
  constexpr int size = most_patch_size;
  PatchKernels::Table table{};
  ((table[Shape % 2][Shape / 2 / size][Shape / 2 % size] =
        run_patch<Shape % 2 + 1, Gradient, Shape / 2 / size + 1, Shape / 2 % size + 1>),
   ...);
  return table;
}
constexpr auto shapes = std::make_integer_sequence<int, 2 * most_rows * most_patch_size>();

}  // namespace

constexpr PatchKernels patch_table{most_rows, Partial::cheap, table_of<false>(shapes), table_of<true>(shapes)};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const PatchKernels& patch_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, patch_table); }
}  // namespace ranvier::detail::cpu
#endif

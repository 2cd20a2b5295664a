#include "cpu/kernels/plane_tile.hpp"

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/plane_tile.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/spans-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// Beside the sums and a row of the panel, x86 needs a register for one weight, and Arm for one of each row.
constexpr int most_vectors = HWY_ARCH_ARM_A64 ? 3 : vector_registers / 8;

/// Prefetches the lines in which the vectors of a row end. The one in which it starts came with the panel before.
template <int Vectors>
HWY_INLINE void prefetch_row(const char* row, bool narrow) {
  constexpr int bytes = Vectors * lanes * 4;
  RANVIER_UNROLL
  for (int last = bytes - 1; last >= 0; last -= cache_line_bytes) __builtin_prefetch(row + (last >> int{narrow}), 0, 2);
}

/// The rows of the next panel that are still to be prefetched.
struct Pending {
  const char* row;
  Index count;
};

/// Adds an addend, applies ReLU and stores the first `count` rows.
template <int Rows, int Vectors, class Last>
HWY_INLINE void finish_rows(Vector (&sums)[Rows][Vectors], const float* from, bool relu, float* to, Index stride,
                            Index count, const Last& last) {
  if (from) {
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r, from = opaque(from + stride)) {
      if (HWY_UNLIKELY(r >= count)) break;
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sums[r][v] = hn::Add(sums[r][v], v + 1 < Vectors ? load(from + v * lanes) : last.load(from + v * lanes));
    }
  }
  if (relu) {
    RANVIER_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = rectified(sums[i / Vectors][i % Vectors]);
  }
  RANVIER_UNROLL
  for (int r = 0; r < Rows; ++r, to = opaque(to + stride)) {
    if (HWY_UNLIKELY(r >= count)) break;
    RANVIER_UNROLL
    for (int v = 0; v + 1 < Vectors; ++v) store(sums[r][v], to + v * lanes);
    last.store(sums[r][Vectors - 1], to + (Vectors - 1) * lanes);
  }
}

/// A tile's sums on their way to a narrow result.
struct PassingTile {
  static constexpr Index pitch = Index{most_vectors} * lanes;

  HWY_NOINLINE void round(const PlanePanel& panel, Range rows) const {
    static constexpr Index sum_rows[plane_tile_rows] = {0, pitch, 2 * pitch, 3 * pitch, 4 * pitch, 5 * pitch};
    Index c_rows[plane_tile_rows];
    for (int r = 0; r < plane_tile_rows; ++r) c_rows[r] = opaque((rows.begin + r) * panel.c_stride);
    panel.round({sums, sum_rows, panel.c.as<void>(), panel.addend.as<void>(), c_rows, panel.columns, panel.relu},
                rows.size());
  }

  HWY_ALIGN float sums[plane_tile_rows * pitch];
};

/// The same rows of the next panel's output and addend.
template <int Vectors>
HWY_INLINE void prefetch_results(const PlanePanel& panel, Range rows) {
  const bool narrow = panel.c.narrow();
  const Index stride = panel.c_stride * panel.c.element_bytes();
  const char* next = panel.next_c.as<char>() + rows.begin * stride;
  RANVIER_KEEP_ROLLED
  for (Index row = rows.begin; row < rows.end; ++row, next += stride) {
    prefetch_row<Vectors>(next, narrow);
    if (panel.addend) prefetch_row<Vectors>(panel.addend.as<char>() + (next - panel.c.as<char>()), narrow);
  }
}

/// One step of the sum, with the weights `offset` into their rows.
template <int Rows, int Vectors>
HWY_INLINE void add_step(Vector (&sums)[Rows][Vectors], const float* const (&a)[Rows], Index offset,
                         const Vector (&row)[Vectors]) {
  RANVIER_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const Vector weight = splat(a[r][offset]);
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) add_product(sums[r][v], weight, row[v]);
  }
}

template <int Rows, int Vectors>
HWY_INLINE void add_step(Vector (&sums)[Rows][Vectors], const float* const (&a)[Rows], Index offset, const float* b) {
  Vector row[Vectors];
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) row[v] = load(b + v * lanes);
  add_step(sums, a, offset, row);
}

/// The whole sum, from the planes, which are copied into the buffer on the way.
template <class T, int Rows, int Vectors>
HWY_INLINE void sum_copying(Vector (&sums)[Rows][Vectors], const float* const (&a)[Rows], const PlanePanel& panel,
                            const Partial& last) {
  constexpr int width = Vectors * lanes;
  // The prefetches turn from the last row to the next panel, for an address that is not mapped costs a page walk.
  const Index lead_rows = HWY_MIN(panel.depth, 4);
  const float* const turn = panel.buffer + (panel.depth - lead_rows) * width;
  const Index a_step = panel.a_step;
  const Index b_stride = panel.b_stride;
  const T* b = panel.b.as<T>();
  Index lead = lead_rows * b_stride;
  Index offset = 0;
  RANVIER_KEEP_ROLLED
  for (float *copy = panel.buffer, *const end = copy + panel.depth * width; copy != end; copy += width) {
    if (HWY_UNLIKELY(copy == turn)) lead = opaque(lead - panel.depth * b_stride + width);
    RANVIER_UNROLL
    for (int i = width - 1; i >= 0; i -= cache_line_bytes / sizeof(T)) __builtin_prefetch(b + lead + i);
    Vector row[Vectors];
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      row[v] = v + 1 < Vectors ? load(b + v * lanes) : last.load(b + v * lanes);
      store(row[v], copy + v * lanes);
    }
    add_step(sums, a, offset, row);
    b = opaque(b + b_stride);
    offset = opaque(offset + a_step);
  }
}

/// Prefetches as many weights as so many steps read, and a row of the next panel for every four.
template <int Steps, int Rows, int Vectors>
HWY_INLINE void prefetch_for(const float*& weights, Pending& pending, const PlanePanel& panel) {
  RANVIER_UNROLL
  for (int i = 0; i < Steps * Rows; i += line_floats) __builtin_prefetch(weights + i, 0, 2);
  weights += Steps * Rows;
  if (HWY_UNLIKELY(pending.count > 0)) {
    RANVIER_KEEP_ROLLED
    for (int i = 0; i < (Steps + 3) / 4 && pending.count > 0;
         ++i, --pending.count, pending.row += panel.b_stride * panel.b.element_bytes())
      prefetch_row<Vectors>(pending.row, panel.b.narrow());
  }
}

/// The whole sum, from the buffer.
template <int Rows, int Vectors>
HWY_INLINE void sum_buffered(Vector (&sums)[Rows][Vectors], const float* (&a)[Rows], const PlanePanel& panel,
                             Pending& pending) {
  constexpr int width = Vectors * lanes;
  const Index a_step = panel.a_step;
  const float* b = panel.buffer;
  Index offset = 0;
  if constexpr (lanes >= 8 || HWY_ARCH_ARM_A64) {
    // Where the rows of the weights follow each other, these are those of the next tile but one.
    const float* weights = a[0] + 2 * Rows * panel.a_stride;
    if (a_step == 1) {
      // Contiguous weights lie at constant offsets, which leaves the loop next to nothing of its own to do.
      constexpr int run = 8;
      for (const float* const end = b + (panel.depth & -run) * width; b != end; b = opaque(b + run * width)) {
        RANVIER_UNROLL
        for (int k = 0; k < run; ++k) add_step(sums, a, k, b + k * width);
        RANVIER_UNROLL
        for (int r = 0; r < Rows; ++r) a[r] = opaque(a[r] + run);
        prefetch_for<run, Rows, Vectors>(weights, pending, panel);
      }
    } else {
      // Narrow vectors leave the front end less time for the loop's own instructions.
      constexpr int run = lanes >= 16 ? 2 : 4;
      for (const float* const end = b + (panel.depth & -run) * width; b != end; b = opaque(b + run * width)) {
        RANVIER_UNROLL
        for (int k = 0; k < run; ++k, offset = opaque(offset + a_step)) add_step(sums, a, offset, b + k * width);
        prefetch_for<run, Rows, Vectors>(weights, pending, panel);
      }
    }
  }
  RANVIER_KEEP_ROLLED
  for (const float* const end = panel.buffer + panel.depth * width; b != end; b += width) {
    add_step(sums, a, offset, b);
    offset = opaque(offset + a_step);
  }
}

/// The tiles that start in `rows`. Rows past the panel's last repeat that one, and are not stored.
template <int Rows, int Vectors, bool Copies>
HWY_NOINLINE void multiply_tiles(const PlanePanel& panel, Range rows, Pending& pending) {
  constexpr int width = Vectors * lanes;
  static constexpr float no_bias[Rows] = {};
  const Partial last(panel.columns - (width - lanes));
  PassingTile passing;
  for (Index first = rows.begin; first < rows.end; first += Rows) {
    const Index count = panel.rows - first;
    const float* weights = panel.a + first * panel.a_stride;
    const float* bias = panel.bias ? panel.bias + first : no_bias;
    const float* a[Rows];
    Vector sums[Rows][Vectors];
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) {
      if (r > 0 && HWY_LIKELY(r < count)) {
        weights = opaque(weights + panel.a_stride);
        ++bias;
      }
      a[r] = weights;
      const Vector start = splat(*bias);
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = start;
    }
    if constexpr (!Copies) {
      sum_buffered(sums, a, panel, pending);
    } else if (!panel.b.narrow()) {
      sum_copying<float>(sums, a, panel, last);
    } else if (panel.b.dtype() == DType::bf16) {
      sum_copying<Bf16>(sums, a, panel, last);
    } else {
      sum_copying<F16>(sums, a, panel, last);
    }
    const Range done{first, first + HWY_MIN(count, Rows)};
    const Index offset = first * panel.c_stride;
    const float* const addend = panel.addend ? panel.addend.as() + offset : nullptr;
    if (HWY_UNLIKELY(panel.c.narrow())) {
      finish_rows(sums, nullptr, false, passing.sums, PassingTile::pitch, Rows, Whole());
      passing.round(panel, done);
    } else if (lanes >= 8 && !Partial::cheap && panel.columns == width) {
      finish_rows(sums, addend, panel.relu, opaque(panel.c.as() + offset), panel.c_stride, count, Whole());
    } else {
      finish_rows(sums, addend, panel.relu, opaque(panel.c.as() + offset), panel.c_stride, count, last);
    }
    if (HWY_UNLIKELY(static_cast<bool>(panel.next_c))) prefetch_results<Vectors>(panel, done);
  }
}

template <int Vectors>
void multiply(const PlanePanel& panel) {
  constexpr int tall = plane_tile_rows;
  constexpr int low = 4;
  Pending pending{panel.next_b.as<char>(), panel.next_b ? panel.depth : 0};
  Index first = 0;
  if (panel.b != panel.buffer) {
    multiply_tiles<tall, Vectors, true>(panel, {0, 1}, pending);
    first = tall;
  }
  // Up to two low tiles at the end leave at most one row idle.
  const Index left = panel.rows - first;
  const Index rest = left % tall;
  const Index lows = left <= 0 || rest == 0 || rest > low ? 0 : rest > 2 || left < tall ? 1 : 2;
  const Index middle = lows == 0 ? panel.rows : panel.rows - rest - (lows - 1) * tall;
  if (first < middle) multiply_tiles<tall, Vectors, false>(panel, {first, middle}, pending);
  if (lows > 0) multiply_tiles<low, Vectors, false>(panel, {middle, panel.rows}, pending);
}

template <int Vectors>
constexpr auto multiply_for() -> void (*)(const PlanePanel&) {
  if constexpr (Vectors <= most_vectors) return multiply<Vectors>;
  return nullptr;
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

HWY_FLATTEN void multiply_rim(const PlanePanel& given) {
  constexpr int rows = 8;
  constexpr int pixels = lanes / rim_steps;
  const PlanePanel panel = given;  // A copy, which no store can be thought to change.
  const Partial part(panel.columns);
  with_type(panel.b, [&](const auto* b) HWY_ATTR {
    for (Index k = 0; k < panel.depth; k += rim_steps) {
      const auto row = [&](Index i) HWY_ATTR { return part.load(b + (k + i) * panel.b_stride); };
      store(zip<0>(zip<0>(row(0), row(2)), zip<0>(row(1), row(3))), panel.buffer + k * pixels);
    }
  });
  HWY_ALIGN float results[rows * pixels + lanes] = {};
  for (Index first = 0; first < panel.rows; first += rows) {
    const float* a[rows];
    Vector sums[rows];
    RANVIER_UNROLL
    for (int r = 0; r < rows; ++r) {
      a[r] = opaque(panel.a + HWY_MIN(first + r, panel.rows - 1) * panel.a_stride);
      sums[r] = zero();
    }
    for (Index k = 0; k < panel.depth; k += rim_steps) {
      const Vector values = load(panel.buffer + k * pixels);
      RANVIER_UNROLL
      for (int r = 0; r < rows; ++r) add_product(sums[r], hn::LoadDup128(floats, a[r] + k), values);
    }
    RANVIER_UNROLL
    for (int r = 0; r < rows; r += rim_steps)
      store(sums_of_pairs(sums_of_pairs(sums[r], sums[r + 1]), sums_of_pairs(sums[r + 2], sums[r + 3])),
            results + r * pixels);
    with_type(panel.c, [&]<class T>(T* c) HWY_ATTR {
      for (Index row = first; row < HWY_MIN(first + rows, panel.rows); ++row) {
        Vector sum = hn::LoadDup128(floats, results + (row - first) * pixels);
        if (panel.bias) sum = hn::Add(sum, splat(panel.bias[row]));
        if (panel.addend) sum = hn::Add(sum, part.load(panel.addend.as<T>() + row * panel.c_stride));
        part.store(panel.relu ? rectified(sum) : sum, c + row * panel.c_stride);
      }
    });
  }
}

/// What the columns of taps from `x` on read for up to a vector of neighbouring outputs of one row.
template <int Taps, int Stride, class T>
HWY_INLINE void gather_taps(const PlaneWindows& windows, const T* image, Index row, Index column, Index x,
                            const Span& span, float* panel, Index pitch) {
  const auto& [height, width, output_width, row_stride, channels, channel_stride, channel_step] = windows;
  const Index first = column * Stride + x * width.dilation - width.padding;
  const TapStrip<Taps, Stride, T> strip(first, width.input, width.dilation);
  const Index tap_pitch = width.panel_step * pitch;
  const Index next_row = height.stride * row_stride;
  Index line = row * height.stride - height.padding;
  panel += x * tap_pitch;
  for (Index y = 0; y < height.kernel; ++y, line += height.dilation, panel += height.panel_step * pitch) {
    const bool inside = line >= 0 && line < height.input;
    const T* from = image + line * row_stride + first;
    float* to = panel;
    for (Index c = channels; c > 0; --c, from = opaque(from + channel_stride), to = opaque(to + channel_step * pitch)) {
      Vector values[Taps];
      RANVIER_UNROLL
      for (int i = 0; i < Taps; ++i) values[i] = zero();
      if (HWY_LIKELY(inside)) {
        strip.load(from, values);
        __builtin_prefetch(from + next_row, 0, 2);
      }
      RANVIER_UNROLL
      for (int i = 0; i < Taps; ++i) span.store(values[i], to + i * tap_pitch);
    }
  }
}

template <int Stride, class T>
HWY_INLINE void gather_vector(const PlaneWindows& windows, const T* image, Index row, Index column, const Span& span,
                              float* panel, Index pitch) {
  Index x = 0;
  for (; x + 3 <= windows.width.kernel && (Stride == 1 || windows.width.dilation == 1); x += 3)
    gather_taps<3, Stride>(windows, image, row, column, x, span, panel, pitch);
  for (; x < windows.width.kernel; ++x) gather_taps<1, Stride>(windows, image, row, column, x, span, panel, pitch);
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void gather_from(const PlaneWindows& given, const T* image, Range pixels, float* panel,
                                          Index pitch) {
  const PlaneWindows windows = given;  // A copy, which no store can be thought to change.
  Index row = pixels.begin / windows.output_width;
  Index column = pixels.begin % windows.output_width;
  for (Index done = 0; done < pixels.size();) {
    // Lanes past the end of a row are overwritten from the next, and those past the last pixel are never results.
    const Span span(done, pitch);
    if (windows.width.stride == 1) {
      gather_vector<1>(windows, image, row, column, span, panel + done, pitch);
    } else {
      gather_vector<2>(windows, image, row, column, span, panel + done, pitch);
    }
    const Index count = HWY_MIN(windows.output_width - column, lanes);
    done += count;
    column += count;
    if (column == windows.output_width) {
      column = 0;
      ++row;
    }
  }
}

void gather(const PlaneWindows& windows, AnyFloats image, Range pixels, float* panel, Index pitch) {
  with_type(image, [&](const auto* data) HWY_ATTR { gather_from(windows, data, pixels, panel, pitch); });
}

#else
constexpr std::nullptr_t multiply_rim = nullptr;
constexpr std::nullptr_t gather = nullptr;
#endif

}  // namespace

constexpr PlaneTileKernels plane_tile_table{
    most_vectors, {multiply_for<1>(), multiply_for<2>(), multiply_for<3>(), multiply_for<4>()}, multiply_rim, gather};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const PlaneTileKernels& plane_tile_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, plane_tile_table); }
}  // namespace ranvier::detail::cpu
#endif

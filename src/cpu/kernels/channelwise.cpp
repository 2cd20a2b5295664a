#include "cpu/kernels/channelwise.hpp"

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/channelwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int tile = channelwise_tile;
constexpr int columns_of(int width, int stride) { return (tile - 1) * stride + width; }

/// Loads the inputs of one line.
template <bool Permutes, class Part>
struct LineReader {
  const float* input;
  Part part;
  decltype(hn::SetTableIndices(floats, static_cast<const std::int32_t*>(nullptr))) permutation{};

  HWY_INLINE LineReader(const float* first, const ChannelwiseLine& line, const Part& lanes_used)
      : input(opaque(first + line.input)), part(lanes_used) {
    if constexpr (Permutes) permutation = hn::SetTableIndices(floats, line.permutation);
  }
  HWY_INLINE Vector operator()(Index column) const {
    const Vector value = part.load(input + column);
    return Permutes ? hn::TableLookupLanes(value, permutation) : value;
  }
};

template <int Width, int Stride, class Reader>
HWY_INLINE void add_chunk(Vector (&sums)[tile], const Reader& read, const Index* columns, const float* weights,
                          Index step) {
  constexpr int count = columns_of(Width, Stride);
  Vector taps[Width];
  RANVIER_UNROLL
  for (int k = 0; k < Width; ++k) taps[k] = load(weights + k * step);
  RANVIER_UNROLL
  for (int j = 0; j < count; ++j) {
    const Index column = columns[j];
    if (HWY_UNLIKELY(column == no_offset)) continue;
    const Vector value = read(column);
    RANVIER_UNROLL
    for (int k = 0; k < Width; ++k) {
      if (j >= k && (j - k) % Stride == 0 && (j - k) / Stride < tile)
        add_product(sums[(j - k) / Stride], value, taps[k]);
    }
  }
}

template <int Width, int Stride, class Reader>
HWY_INLINE void add_chunk_gradient(const Vector (&outputs)[tile], Index count, const Reader& read, const Index* columns,
                                   float* weights, Index step) {
  Vector taps[Width];
  Vector values[columns_of(Width, Stride)];
  RANVIER_UNROLL
  for (int k = 0; k < Width; ++k) taps[k] = zero();
  RANVIER_UNROLL
  for (int t = 0; t < tile; ++t) {
    if (HWY_UNLIKELY(t == count)) break;
    RANVIER_UNROLL
    for (int k = 0; k < Width; ++k) {
      const int j = t * Stride + k;
      if (t == 0 || k >= Width - Stride) values[j] = HWY_UNLIKELY(columns[j] == no_offset) ? zero() : read(columns[j]);
      add_product(taps[k], values[j], outputs[t]);
    }
  }
  RANVIER_UNROLL
  for (int k = 0; k < Width; ++k) store(hn::Add(taps[k], load(weights + k * step)), weights + k * step);
}

/// One tile of one vector of channels. `held` is the sums going forward, and the output's gradient going back.
template <int Width, int Stride, bool Permutes, bool Gradient, class In, class Out>
HWY_INLINE void run_tile(const ChannelwiseRow& row, const ChannelwisePass& pass, const ChannelwiseTile& place,
                         const Index* tile_columns, Index vector, const In& in, const Out& out) {
  const Index channel = vector * lanes;
  const Index count = place.count;
  const Index step = pass.weight_step;
  const Index output_step = pass.output_step;
  float* const output = row.output + place.output + channel;
  Vector held[tile];
  const Vector start = row.finish.bias ? out.load(row.finish.bias + channel) : zero();
  RANVIER_UNROLL
  for (int t = 0; t < tile; ++t) held[t] = Gradient && t < count ? out.load(output + t * output_step) : start;

  const float* const input = row.input + vector * row.vector_inputs;
  float* const first_weight = row.weights + vector * row.weight_stride + pass.first_weight;
  for (const ChannelwiseLine* line = row.lines; line != row.lines + row.line_count; ++line) {
    const LineReader<Permutes, In> read(input, *line, in);
    const Index* columns = opaque(tile_columns);
    float* weights = first_weight + line->weight;
    for (Index chunk = pass.chunks; chunk > 0; --chunk, columns += columns_of(Width, Stride), weights += Width * step) {
      if constexpr (Gradient) {
        add_chunk_gradient<Width, Stride>(held, count, read, columns, weights, step);
      } else {
        add_chunk<Width, Stride>(held, read, columns, weights, step);
      }
    }
    for (Index single = pass.singles; HWY_UNLIKELY(single > 0); --single, columns += tile, weights += step) {
      if constexpr (Gradient) {
        add_chunk_gradient<1, 1>(held, count, read, columns, weights, step);
      } else {
        add_chunk<1, 1>(held, read, columns, weights, step);
      }
    }
  }
  if constexpr (!Gradient) {
    const float* const addend = row.finish.addend ? row.finish.addend + place.output + channel : nullptr;
    const bool rectify = row.finish.relu;
    RANVIER_UNROLL
    for (int t = 0; t < tile; ++t) {
      if (HWY_UNLIKELY(t == count)) break;
      if (HWY_UNLIKELY(addend != nullptr)) held[t] = hn::Add(held[t], out.load(addend + t * output_step));
      out.store(rectify ? rectified(held[t]) : held[t], output + t * output_step);
    }
  }
}

template <int Width, int Stride, bool Permutes, bool Gradient>
void run_pass(const ChannelwiseRow& given_row, const ChannelwisePass& given_pass) {
  // Copies, which no store can be thought to change.
  const ChannelwiseRow row = given_row;
  const ChannelwisePass pass = given_pass;
  const Index vectors = ceil_div(row.channels, lanes);
  const Index last_outputs = row.channels - (vectors - 1) * lanes;
  const Index unmasked = row.vector_inputs == lanes ? row.channels / lanes : 0;
  const Index* columns = pass.columns;
  for (const ChannelwiseTile* place = pass.tiles; place != pass.tiles + pass.tile_count; ++place) {
    Index vector = 0;
    for (; vector < unmasked; ++vector)
      run_tile<Width, Stride, Permutes, Gradient>(row, pass, *place, columns, vector, Whole(), Whole());
    for (; vector < vectors; ++vector) {
      const bool last = vector + 1 == vectors;
      const Partial out(last ? last_outputs : lanes);
      const Partial in = Permutes ? Partial(last ? row.last_inputs : row.vector_inputs) : out;
      run_tile<Width, Stride, Permutes, Gradient>(row, pass, *place, columns, vector, in, out);
    }
    columns += pass.chunks * columns_of(Width, Stride) + pass.singles * tile;
  }
}

/// Narrow targets have only the commonest variants, which keeps the library small. Singles stand in for the others.
template <int Width, int Stride, bool Permutes = false>
constexpr ChannelwiseKernels::Variant variant() {
  if constexpr (lanes >= 8 || (Width == 3 && (Stride == 1 || !Permutes)) || (HWY_ARCH_ARM_A64 && Width <= 5)) {
    return {Width, Stride, Permutes, run_pass<Width, Stride, Permutes, false>, run_pass<Width, Stride, Permutes, true>};
  } else {
    return variant<3, 1, Permutes>();
  }
}

}  // namespace

constexpr ChannelwiseKernels channelwise_table{{
    variant<2, 1>(),
    variant<3, 1>(),
    variant<5, 1>(),
    variant<7, 1>(),
    variant<3, 2>(),
    variant<5, 2>(),
    variant<7, 2>(),
    variant<2, 1, true>(),
    variant<3, 1, true>(),
    variant<3, 2, true>(),
}};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const ChannelwiseKernels& channelwise_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, channelwise_table); }
}  // namespace ranvier::detail::cpu
#endif

// The kernels of an exact product of 8-bit operands.
//
// As in tile.hpp, a few rows by a few vectors of sums stay in registers, and the rows of A are wherever a table says.
// A *step* of the sum is four terms, which are neighbours in A and share a lane of B. Tiles only store their sums: a
// second pass over a *strip* of them, in L1, makes the results, so no tile is compiled for each type of result.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/kernels/requantize.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

constexpr Index step_terms = 4;
/// A cache line of 8-bit results, and the distance between rows of sums.
constexpr Index strip_columns = 64;

/// How the products of a step are summed. B is signed.
enum class ByteMethod {
  /// One instruction, which `Machine::dots` must have.
  dot,
  /// Three, on x86. Pairs of products meet in 16 bits, so this is only for panels that `seal` found small.
  pairs,
  /// Six, on x86, for any weights: `pairs` twice, each with one term of a pair. For a lone row, which would not repay
  /// widening them.
  singles,
  /// Four, on operands that have been widened to 16 bits.
  words,
  /// The same for a panel's first tile, which widens B in registers and stores it for the others.
  widening,
};

/// Two products of 255 fit in 16 bits if their weights sum to at most this, as those of opposite signs always do.
constexpr int largest_small_pair = 128;

constexpr bool reads_words(ByteMethod method) { return method >= ByteMethod::words; }

/// sums[r][j] = start[j] + Σ over s and i of a[a_rows[r] + steps[s] + i] · b[s][j][i], wrapping around.
/// Without a start, the terms are added to the sums.
struct ByteTiles {
  const void* a;
  const Index* a_rows;
  const Index* steps;
  Index step_count;
  const std::int32_t* b;
  const std::int32_t* start;
  std::int32_t* sums;
  /// Where `widening` stores B, and how far apart the halves of its steps are.
  std::int32_t* wide_b;
  Index wide_step;
  /// Memory that is drawn into L2 meanwhile, at so many bytes per step. It need not be readable.
  const char* prefetch;
  Index prefetch_step;
};

/// What the columns of a strip start from, and what they are scaled by.
struct alignas(cache_line_bytes) StripFactors {
  std::array<std::int32_t, strip_columns> start;
  std::array<float, strip_columns> multipliers;
  std::array<float, strip_columns> offsets;
  /// Whether no sum can be scaled beyond 32 bits, and whether any offset is not 0.
  bool tame;
  bool offset;
};

/// Rows of sums, and the element of `results` at which each row goes.
struct StripSums {
  const std::int32_t* sums;
  Index rows;
  Index columns;
  void* results;
  const Index* result_rows;
};

/// A row of words, and columns of at least `word_lanes` contiguous bytes. A column's last vector is moved back to fit,
/// so the row's has its terms at the end, after zeros.
struct ThinBytes {
  const std::int16_t* a;
  Index terms;
  const void* b;
  Index b_stride;
  Index columns;
};

struct ByteKernels {
  static constexpr int row_limit = 6;
  static constexpr int vector_limit = 4;
  /// Computes so many tiles, and moves the run's rows, sums and prefetch past them.
  using Tiles = void (*)(ByteTiles& run, Index tiles);
  /// By the number of vectors and of rows, each less one. All are null if the target lacks the method.
  using Family = std::array<std::array<Tiles, row_limit>, vector_limit>;

  int lanes;
  int word_lanes;
  int most_vectors;
  int most_rows;
  /// A tile of `words` may be this wide, and so span neighbouring panels. It has no more sums than any other.
  int most_word_vectors;
  /// A is unsigned for every other method.
  bool dot_takes_signed;
  std::array<Family, 5> tiles;
  /// For unsigned columns, and signed ones.
  std::array<void (*)(const ThinBytes& run, std::int32_t* sums), 2> add_column_dots;

  /// XORs the bytes of a panel of B with `flip`, and sums its columns. Returns whether `pairs` is exact for it.
  bool (*seal)(std::int32_t* panel, Index steps, Index width, std::uint8_t flip, std::int32_t* column_sums);
  /// to = from XOR flip.
  void (*copy_bytes)(const std::uint8_t* from, Index count, std::uint8_t flip, std::uint8_t* to);
  void (*widen_bytes)(const std::uint8_t* from, Index count, std::uint8_t flip, std::uint16_t* to);

  /// For some channels of one row. A sum starts from its bias, less `zero_point` times its column's sum.
  void (*factors)(const Requantization& how, Index row, Range channels, std::int32_t zero_point,
                  const std::int32_t* column_sums, StripFactors& factors);
  /// sums[r][j] −= of_columns[j] · of_rows[r][j mod lanes].
  void (*subtract_products)(std::int32_t* sums, Index rows, Index columns, const std::int32_t* of_columns,
                            const std::int32_t* of_rows);
  void (*finish)(const Requantization& how, const StripFactors& factors, const StripSums& strip);

  Index panel_width() const { return Index{lanes} * most_vectors; }
  Index rows_beside(Index vectors) const {
    return vectors <= most_vectors ? most_rows : most_rows * most_vectors / static_cast<int>(vectors);
  }
  const Family& family(ByteMethod method) const { return tiles[static_cast<std::size_t>(method)]; }
  bool has(ByteMethod method) const { return family(method)[0][0] != nullptr; }
};

const ByteKernels& byte_kernels(Isa isa);

}  // namespace ranvier::detail::cpu

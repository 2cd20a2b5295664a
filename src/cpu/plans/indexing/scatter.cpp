// scatter_add, and index_add as its special case with indices that repeat along the other axes.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <ranvier/ops/indexing.hpp>
#include <type_traits>
#include <utility>

#include "cpu/plans/indexing/operands.hpp"
#include "cpu/plans/indexing/row_scatter.hpp"
#include "cpu/plans/mosaic.hpp"
#include "cpu/plans/staging.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The work as lines along the indexed axis, none of which writes where another does. In each axis the operands are the
/// output, the source, the indices and the input.
struct ScatterLines {
  ScatterLines(const Problem& problem, int axis, TensorSpec indices, double factor)
      : terms{indices.shape[axis], {0, problem.inputs[2].strides[axis], indices.strides[axis]}},
        places(problem.outputs[0].shape[axis]),
        place_stride(problem.outputs[0].strides[axis]),
        input_place_stride(problem.inputs[0].strides[axis]),
        alpha(factor) {
    if (element_count(indices.shape) == 0) {
      terms.size = 0;
      return;
    }
    indices.shape[axis] = 1;
    const TensorSpec output{indices.dtype, indices.shape, problem.outputs[0].strides};
    const TensorSpec source{indices.dtype, indices.shape, problem.inputs[2].strides};
    const TensorSpec input{indices.dtype, indices.shape, problem.inputs[0].strides};
    outer = coalesce_axes(std::array<const TensorSpec*, 4>{&output, &source, &indices, &input});
    cover_output = position_count(outer) * places == element_count(problem.outputs[0].shape);
    share_indices = std::ranges::all_of(outer, [](const Axis& other) { return other.strides[2] == 0; });
    lines = take_axis(outer, 0);
  }

  Axis terms;
  Index places;
  Index place_stride;
  Index input_place_stride;
  double alpha;
  /// The output's innermost axis apart from the indexed one, and the rest.
  Axis lines = unit_axis;
  Axes outer;
  bool share_indices = false;
  bool cover_output = false;
};

class ScatterPlan : public Plan {
 public:
  ScatterPlan(const Problem& problem, const ScatterLines& work, const Machine& machine)
      : machine_(machine),
        work_(work),
        dtype_(problem.outputs[0].dtype),
        check_(problem.inputs[1], work.places, machine),
        copy_(problem.outputs[0], problem.inputs[0], machine) {}

  Index scratch_bytes() const final { return scratch_.bytes(); }

 protected:
  static bool in_place(const Arguments& arguments) { return arguments.outputs[0] == arguments.inputs[0]; }

  const Machine& machine_;
  ScatterLines work_;
  DType dtype_;
  ScratchLayout scratch_;
  IndexCheck check_;
  Mosaic copy_;
};

/// For lines of floats that all have the same indices, and so form rows.
class ScatterRowsPlan final : public ScatterPlan {
 public:
  ScatterRowsPlan(const Problem& problem, const ScatterLines& work, const Machine& machine)
      : ScatterPlan(problem, work, machine),
        indices_({problem.inputs[1].dtype, work.terms.size, work.terms.strides[2]}, scratch_, machine),
        scatter_(work.terms.size, {work.places, {work.place_stride, work.terms.strides[1]}}, work.lines, work.outer,
                 scratch_, machine) {}

  std::string kernel() const override { return "sorted_rows"; }

  void run(const Arguments& arguments) const override {
    check_(arguments.inputs[1]);
    if (!in_place(arguments)) copy_.run(arguments.outputs[0], arguments.inputs);
    const RowScatter::Terms terms{.positions = {0, work_.terms.size},
                                  .indices = indices_.read(arguments.inputs[1], arguments),
                                  .scale = static_cast<float>(work_.alpha)};
    scatter_.run(arguments, terms, {arguments.inputs[2], dtype_}, {arguments.outputs[0], dtype_});
  }

 private:
  FlatOperand<Index> indices_;
  RowScatter scatter_;
};

/// Fewer elements make a poor inner loop, and a poor row.
constexpr Index least_run = 8;
/// Up to this many terms are added straight to an f32, which keeps even equal ones within 1e-5.
constexpr Index most_direct_terms = 256;
/// A band's steps that take about as long as memory's latency.
constexpr Index prefetched_terms = 8;

/// Narrow floats are widened in tiles of this many, and a band of them has few enough sums to stay in L2.
constexpr Index widened_tile = 2048;
constexpr Index most_narrow_sums = 32768;

/// Tasks take bands of neighbouring lines, and add their terms one by one. Long lines of floats are summed in doubles
/// on the side. So are long lines that are too few to share out, in slices whose number depends on the shapes alone.
/// Integers are unsigned here, so that they wrap around. Narrow floats, for which T is float, are always summed aside.
template <class T, class I>
class ScatterLinesPlan final : public ScatterPlan {
 public:
  ScatterLinesPlan(const Problem& problem, const ScatterLines& work, const Machine& machine)
      : ScatterPlan(problem, work, machine) {
    constexpr Index cores_to_feed = 64;
    const Index terms = std::max<Index>(work.terms.size, 1);
    line_by_line_ = terms >= least_run &&
                    (work.lines.size < least_run || std::abs(work.terms.strides[1]) < std::abs(work.lines.strides[1]));
    const bool is_long = terms > most_direct_terms;
    band_ = is_long ? 1 : ceil_div(streaming_task_elements, terms);
    if (narrow()) band_ = std::min(band_, ceil_div(most_narrow_sums, std::max<Index>(work.places, 1)));
    band_ = std::min(line_by_line_ ? band_ : round_up(band_, line_floats), work.lines.size);
    bands_across_ = ceil_div(work.lines.size, band_);
    bands_ = bands_across_ * position_count(work.outer);
    // A slice has more terms than sums to clear and to collect.
    const Index least_slice = std::max(2 * work.places, streaming_task_elements / band_);
    slices_ = is_long ? std::clamp<Index>(terms / least_slice, 1, ceil_div(cores_to_feed, bands_)) : 1;
    aside_ = narrow() || slices_ > 1 || (is_long && std::is_floating_point_v<T>);
    tasks_ = TileTasks(bands_ * slices_, band_ * terms / slices_, machine);
    const int copies = slices_ > 1 ? static_cast<int>(bands_ * slices_) : tasks_.slots();
    if (aside_) sums_ = scratch_.add<Sum>(band_ * work.places, copies);
    copies_bands_ = work.cover_output && slices_ == 1 && work.places <= least_run * terms;
  }

  void run(const Arguments& arguments) const override {
    if (in_place(arguments)) {
      check_(arguments.inputs[1]);
    } else if (!copies_bands_) {
      copy_.run(arguments.outputs[0], arguments.inputs);
    }
    if (work_.terms.size == 0) return;
    machine_.pool.parallel_for(tasks_.count(), [&](Index task, int worker) {
      const Range tiles = tasks_.tiles_of(task);
      for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
        add_tile(arguments, tile, slices_ > 1 ? static_cast<int>(tile) : tasks_.slot_of(task, worker));
      }
    });
    if (slices_ > 1) collect_slices(arguments);
  }

  std::string kernel() const override { return slices_ > 1 ? "line_slices" : aside_ ? "long_lines" : "lines"; }

 private:
  using Sum = std::conditional_t<std::is_floating_point_v<T>, double, T>;

  bool narrow() const { return std::is_floating_point_v<T> && is_narrow_float(dtype_); }

  struct Band {
    Offsets offsets;
    Index lines;
  };
  Band band_at(Index number) const {
    const Range lines = block_of(work_.lines.size, band_, number % bands_across_);
    Band band{offsets_at(work_.outer, number / bands_across_), lines.size()};
    advance(band.offsets, work_.lines, lines.begin);
    return band;
  }
  /// A row for each place, and a column for each line.
  Strided<T> output_of(const Arguments& arguments, const Band& band) const {
    return {arguments.output<T>() + band.offsets[0], work_.place_stride, work_.lines.strides[0]};
  }

  /// A tile is one slice of a band.
  void add_tile(const Arguments& arguments, Index tile, int slot) const {
    const Band band = band_at(tile / slices_);
    const Range terms = even_part(work_.terms.size, slices_, tile % slices_);
    if (copies_bands_ && !in_place(arguments)) {
      const Index width = bytes_of(dtype_);
      const CopyBox box{{{band.lines, work_.lines.strides[3], work_.lines.strides[0]},
                         {work_.places, work_.input_place_stride, work_.place_stride}}};
      box_kernels(machine_.isa)
          .copy[std::countr_zero(static_cast<unsigned>(width))](arguments.input<std::byte>(0) + band.offsets[3] * width,
                                                                arguments.output<std::byte>() + band.offsets[0] * width,
                                                                box);
    }
    if (!aside_) return add_terms(arguments, band, terms, output_of(arguments, band));
    Sum* sums = sums_.in(arguments, slot);
    std::fill_n(sums, band_ * work_.places, -Sum{0});  // Adding −0 changes no float, not even another −0.
    add_terms<Sum>(arguments, band, terms, {sums, band_, 1});
    if (slices_ == 1) collect(arguments, band, {0, work_.places}, sums);
  }

  void collect_slices(const Arguments& arguments) const {
    const Index parts = std::min(work_.places, streaming_tasks(slices_ * band_ * work_.places));
    machine_.pool.parallel_for(bands_ * parts, [&](Index task, int /*worker*/) {
      const Range places = even_part(work_.places, parts, task % parts);
      const auto first = static_cast<int>(task / parts * slices_);
      Sum* sums = sums_.in(arguments, first);
      for (int slice = 1; slice < slices_; ++slice) {
        const Sum* more = sums_.in(arguments, first + slice);
        for (Index i = places.begin * band_, end = places.end * band_; i < end; ++i) sums[i] += more[i];
      }
      collect(arguments, band_at(task / parts), places, sums);
    });
  }

  template <class Total>
  void add_terms(const Arguments& arguments, const Band& band, Range terms, Strided<Total> totals) const {
    Axis inner{terms.size(), {0, work_.terms.strides[1], work_.terms.strides[2]}};
    Axis outer{band.lines, {totals.column_stride, work_.lines.strides[1], work_.lines.strides[2]}};
    Offsets at{0, band.offsets[1], band.offsets[2]};
    advance(at, inner, terms.begin);
    if (!line_by_line_) std::swap(inner, outer);
    if (!narrow()) return add_matrix(arguments, arguments.input<const T>(2), inner, outer, at, totals);
    if constexpr (std::is_floating_point_v<T>) {
      alignas(cache_line_bytes) float tile[widened_tile];
      for_each_tile(outer.size, inner.size, [&](Range down, Range along) {
        Offsets first = at;
        advance(first, outer, down.begin);
        advance(first, inner, along.begin);
        const AnyFloats source = AnyFloats(arguments.inputs[2], dtype_) + std::exchange(first[1], 0);
        transpose_kernels(machine_.isa)
            .copy_matrix({source, outer.strides[1], inner.strides[1]}, {tile, along.size(), 1}, down.size(),
                         along.size());
        add_matrix(arguments, tile, {along.size(), {inner.strides[0], 1, inner.strides[2]}},
                   {down.size(), {outer.strides[0], along.size(), outer.strides[2]}}, first, totals);
      });
    }
  }

  template <class Visit>
  static void for_each_tile(Index rows, Index columns, const Visit& visit) {
    const Index width = std::min(columns, widened_tile);
    for (Index r = 0, height = widened_tile / width; r * height < rows; ++r) {
      for (Index c = 0; c * width < columns; ++c) visit(block_of(rows, height, r), block_of(columns, width, c));
    }
  }

  /// In the axes and in `at`, the operands are the totals, the values and the indices.
  template <class Total>
  void add_matrix(const Arguments& arguments, const T* values, Axis inner, Axis outer, Offsets at,
                  Strided<Total> totals) const {
    using Factor = std::conditional_t<std::is_floating_point_v<T>, double, Index>;
    const auto alpha = static_cast<Total>(static_cast<Factor>(work_.alpha));
    const IndexCheck::Guard checked = check_.guard(arguments.inputs[1]);
    const bool is_plain = inner.strides[0] == 0 && inner.strides[1] == 1 && inner.strides[2] == 1 &&
                          totals.row_stride == 1 && work_.alpha == 1;
    for (Index i = 0; i < outer.size; ++i, advance(at, outer, 1)) {
      Total* total = totals.data + at[0];
      const T* source = values + at[1];
      const I* indices = arguments.input<const I>(1) + at[2];
      if (is_plain) {
#pragma GCC unroll 4
        for (Index j = 0; j < inner.size; ++j) total[checked(indices[j])] += source[j];
      } else {
        // Across a band, each step is a few cache lines a long way from the last, which no hardware foresees.
        for (Index j = 0; !line_by_line_ && j < inner.size; j += cache_line_bytes / sizeof(I)) {
          __builtin_prefetch(source + prefetched_terms * outer.strides[1] + j * inner.strides[1]);
          __builtin_prefetch(indices + prefetched_terms * outer.strides[2] + j * inner.strides[2]);
        }
        for (Index j = 0; j < inner.size; ++j) {
          total[j * inner.strides[0] + checked(indices[j * inner.strides[2]]) * totals.row_stride] +=
              alpha * source[j * inner.strides[1]];
        }
      }
    }
  }

  void collect_narrow(const Arguments& arguments, const Band& band, Range places, const Sum* sums) const {
    const TransposeKernels& copies = transpose_kernels(machine_.isa);
    const AnyMatrix output(AnyFloats(arguments.outputs[0], dtype_) + band.offsets[0], work_.place_stride,
                           work_.lines.strides[0]);
    alignas(cache_line_bytes) float tile[widened_tile];
    for_each_tile(places.size(), band.lines, [&](Range down, Range along) {
      const AnyMatrix part = output.from(places.begin + down.begin, along.begin);
      copies.copy_matrix(part, {tile, along.size(), 1}, down.size(), along.size());
      float* result = tile;
      for (Index place = places.begin + down.begin; place < places.begin + down.end; ++place) {
        for (Index line = along.begin; line < along.end; ++line, ++result) {
          *result = static_cast<float>(*result + static_cast<double>(sums[place * band_ + line]));
        }
      }
      copies.copy_matrix({tile, along.size(), 1}, part, down.size(), along.size());
    });
  }

  void collect(const Arguments& arguments, const Band& band, Range places, const Sum* sums) const {
    if (narrow()) return collect_narrow(arguments, band, places, sums);
    const Strided<T> output = output_of(arguments, band);
    const auto add_sum = [](T& result, Sum sum) { result = static_cast<T>(result + sum); };
    for (Index place = places.begin; band_ == 1 && place < places.end; ++place) {
      add_sum(output.data[place * output.row_stride], sums[place]);
    }
    for (Index place = places.begin; band_ > 1 && place < places.end; ++place) {
      for (Index line = 0; line < band.lines; ++line) {
        add_sum(output.data[place * output.row_stride + line * output.column_stride], sums[place * band_ + line]);
      }
    }
  }

  bool line_by_line_;
  bool aside_;
  /// Whether each band copies its own part of the input, which is then in cache for its terms.
  bool copies_bands_;
  Index band_;
  Index bands_across_;
  Index bands_;
  Index slices_;
  TileTasks tasks_;
  ScratchLayout::Piece<Sum> sums_;
};

template <class T>
Planned plan_lines(const Problem& problem, const ScatterLines& work, const Machine& machine) {
  if (problem.inputs[1].dtype == DType::i32) {
    return std::make_unique<ScatterLinesPlan<T, std::int32_t>>(problem, work, machine);
  }
  return std::make_unique<ScatterLinesPlan<T, std::int64_t>>(problem, work, machine);
}

Planned plan_scatter(const Problem& problem, const ScatterLines& work, const Machine& machine) {
  const DType dtype = problem.outputs[0].dtype;
  if (dtype == DType::i32) return plan_lines<std::uint32_t>(problem, work, machine);
  if (dtype == DType::i64) return plan_lines<std::uint64_t>(problem, work, machine);
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  // Sorting costs more than adding one element, but less than clearing sums for many places that no term reaches.
  const bool has_rows = work.lines.size >= least_run && work.lines.strides[0] == 1 && work.lines.strides[1] == 1;
  const bool is_sparse =
      (work.terms.size > most_direct_terms || is_narrow_float(dtype)) && work.places / least_run > work.terms.size;
  if (work.share_indices && (has_rows || is_sparse)) return std::make_unique<ScatterRowsPlan>(problem, work, machine);
  return plan_lines<float>(problem, work, machine);
}

}  // namespace

Planned plan_scatter_add(const Problem& problem, const Machine& machine) {
  const int axis = checked_axis(problem.options<ScatterAdd>().axis, problem.inputs[0].rank());
  return plan_scatter(problem, {problem, axis, problem.inputs[1], 1}, machine);
}

Planned plan_index_add(const Problem& problem, const Machine& machine) {
  const auto& options = problem.options<IndexAdd>();
  const int axis = checked_axis(options.axis, problem.inputs[0].rank());
  const TensorSpec indices = along_axis(problem.inputs[1], problem.inputs[2].shape, axis);
  return plan_scatter(problem, {problem, axis, indices, options.alpha}, machine);
}

}  // namespace ranvier::detail::cpu

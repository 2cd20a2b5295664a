// sparse_matmul: each row of the result is a weighted sum of rows of the dense matrix.
//
// An entry loads as much as it multiplies, so the speed is that of the cache which holds those rows. Where they are
// used often enough, the dense matrix is therefore cut into panels of columns that each core copies into its L2. A
// constant sparse matrix that is dense enough is cut too, into bands whose part of a panel stays in L1.
#include <algorithm>
#include <optional>
#include <utility>

#include "core/constants.hpp"
#include "cpu/kernels/transpose.hpp"
#include "cpu/plans/sparse/bands.hpp"
#include "cpu/plans/sparse/entries.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The rest of L2 is for the entries and results that pass through.
constexpr double panel_share_of_l2 = 0.85;
/// A core must read a row of a panel about this often to repay copying it.
constexpr Index least_uses = 4;
/// Storing a row and mispredicting its end take as long as this many entries.
constexpr Index row_cost = 6;
/// In products; about ten microseconds.
constexpr Index least_task_work = 1 << 17;
constexpr Index tasks_per_thread = 8;
constexpr Index staged_rows = BandedRows::block_rows;
/// The columns of a panel that meets bands, and how many entries a row must have in each band to repay the visit.
constexpr Index banded_width = 64;
constexpr Index least_band_entries = 6;

class SparseMatmulPlan final : public Plan {
 public:
  SparseMatmulPlan(const Problem& problem, const SparseProduct& product, const Machine& machine)
      : machine_(machine),
        kernels_(sparse_kernels(machine.isa)),
        dense_(product.as_matrix(problem.inputs[sparse_dense])),
        result_(product.as_matrix(problem.outputs[0])),
        compressor_(product, problem.inputs, machine) {
    const Index entries = problem.inputs[sparse_values].shape[0];
    Constants* constants = problem.constants;
    if (constants && constants->has(sparse_values) && constants->has(sparse_rows) && constants->has(sparse_columns)) {
      constants_ = constants;
      packed_rows_ = &constants->packed("compressed rows", {});
      choose_bands(entries, *constants);
    } else {
      compressed_ = scratch_.add<std::byte>(compressor_.bytes());
    }
    choose_panels(entries);
    const Index work = (entries + row_cost * result_.shape[0]) * std::max<Index>(width_, kernels_.lanes);
    const Index wanted = ceil_div(tasks_per_thread * machine.threads(), panels_);
    row_parts_ =
        bands_ ? ceil_div(result_.shape[0], staged_rows) : std::clamp<Index>(work / least_task_work, 1, wanted);

    if (copies_panels_) {
      panel_ = scratch_.add<std::byte>(dense_.shape[0] * width_ * bytes_of(dense_.dtype), machine.threads());
      held_ = scratch_.add<Index>(1, machine.threads());
    }
    stages_results_ = bands_ || result_.dtype != DType::f32 || (result_.strides[1] != 1 && result_.shape[1] > 1);
    if (stages_results_) staged_ = scratch_.add(staged_rows * width_, machine.threads());
  }

  void run(const Arguments& arguments) const override {
    const Entries sparse = compress({arguments.inputs, {}, compressed_.in(arguments)});
    for (int worker = 0; copies_panels_ && worker < machine_.threads(); ++worker) *held_.in(arguments, worker) = -1;
    machine_.pool.parallel_for(
        panels_ * row_parts_,
        [&](Index task, int worker) {
          const Index part = task % row_parts_;
          multiply(arguments, sparse, {first_row(sparse.rows, part), first_row(sparse.rows, part + 1)},
                   task / row_parts_, worker);
        },
        Denormals::flush);
  }

  void prepare() const override {
    if (constants_ == nullptr) return;
    std::array<void*, sparse_columns + 1> inputs{};
    for (const std::size_t input : {sparse_values, sparse_rows, sparse_columns}) {
      inputs[input] = const_cast<void*>(constants_->keep(input));
    }
    compress({inputs, {}, nullptr});
  }

  std::string kernel() const override {
    return bands_ ? "sparse bands" : copies_panels_ ? "sparse panels" : "sparse rows";
  }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  void choose_bands(Index entries, Constants& constants) {
    const Index rows = result_.shape[0];
    const Index depth = dense_.shape[0];
    const Index band_depth = machine_.l1_bytes * 2 / 3 / (banded_width * bytes_of(dense_.dtype));
    if (dense_.shape[1] < line_floats || depth <= band_depth || entries < 2 * least_uses * depth) return;
    if (entries / rows < least_band_entries * ceil_div(depth, band_depth)) return;
    bands_.emplace(rows, depth, entries, band_depth);
    packed_bands_ = &constants.packed("banded rows", band_depth);
  }

  void choose_panels(Index entries) {
    const auto [depth, columns] = std::pair(dense_.shape[0], dense_.shape[1]);
    const Index line = std::max<Index>(cache_line_bytes / bytes_of(dense_.dtype), kernels_.lanes);
    const auto fits = [&](Index width) {
      return static_cast<double>(depth * bytes_of(dense_.dtype)) * static_cast<double>(width) <=
             panel_share_of_l2 * static_cast<double>(machine_.l2_bytes);
    };
    Index narrowed = std::max<Index>(kernels_.most_width, line);
    while (narrowed > line && !fits(std::min(narrowed, columns))) narrowed /= 2;
    const bool pays = columns >= line && fits(std::min(narrowed, columns)) && entries >= 2 * least_uses * depth;
    if (bands_) narrowed = banded_width;
    copies_panels_ = bands_ || pays || dense_.strides[1] != 1;
    // In place, a task takes long runs of each row, which the hardware fetches best.
    width_ = std::min(copies_panels_ ? narrowed : Index{8} * kernels_.most_width, columns);
    panels_ = ceil_div(columns, width_);
    if (copies_panels_ && width_ > line) width_ = round_up(width_, line);
  }

  struct Entries {
    CompressedRows rows;
    std::byte* bands = nullptr;
  };

  Entries compress(Arguments arguments) const {
    if (packed_rows_ == nullptr) {
      compressor_.compress(arguments);
      return {compressor_.result(arguments)};
    }
    const auto pack_rows = [&](std::byte* memory) { compressor_.compress({arguments.inputs, {}, memory}); };
    arguments.scratch = const_cast<std::byte*>(packed_rows_->get(compressor_.bytes(), pack_rows));
    const CompressedRows rows = compressor_.result(arguments);
    if (!bands_) return {rows};
    const auto pack_bands = [&](std::byte* memory) { bands_->build(rows, memory); };
    return {rows, const_cast<std::byte*>(packed_bands_->get(bands_->bytes(), pack_bands))};
  }

  /// Parts have about equal work, however uneven the rows.
  Index first_row(const CompressedRows& sparse, Index part) const {
    const Index rows = result_.shape[0];
    if (bands_) return std::min(part * staged_rows, rows);
    const auto work_before = [&](Index row) { return sparse.starts[row] - sparse.starts[0] + row_cost * row; };
    const Index work = even_part(work_before(rows), row_parts_, part).begin;
    Range between{0, rows};
    while (between.size() > 0) {
      const Index middle = between.begin + between.size() / 2;
      between = work_before(middle) < work ? Range{middle + 1, between.end} : Range{between.begin, middle};
    }
    return between.begin;
  }

  void multiply(const Arguments& arguments, const Entries& sparse, Range rows, Index panel, int worker) const {
    if (rows.size() == 0) return;
    const TransposeKernels& copies = transpose_kernels(machine_.isa);
    const Index first = panel * width_;
    const Index width = std::min(width_, dense_.shape[1] - first);
    const auto columns_of = [&](void* data, const TensorSpec& spec) {
      return AnyMatrix({data, spec.dtype}, spec.strides[0], spec.strides[1]).from(0, first);
    };
    AnyMatrix dense = columns_of(arguments.inputs[sparse_dense], dense_);
    const bool is_a_panel = dense.row_stride == width_ && dense.column_stride == 1 &&
                            reinterpret_cast<std::uintptr_t>(dense.data.as()) % cache_line_bytes == 0;
    if (copies_panels_ && !is_a_panel) {
      const AnyMatrix copy({panel_.in(arguments, worker), dense_.dtype}, width_, 1);
      if (std::exchange(*held_.in(arguments, worker), panel) != panel) {
        copies.copy_matrix(dense, copy, dense_.shape[0], width);
      }
      dense = copy;
    }
    const AnyMatrix result = columns_of(arguments.outputs[0], result_);
    SparseRun run{sparse.rows, rows, dense.data, dense.row_stride, staged_.in(arguments, worker), width_, width};
    if (!stages_results_) {
      run.result = result.from(rows.begin, 0).data.as();
      run.result_pitch = result.row_stride;
      return kernels_.multiply(run);
    }
    for (Index row = rows.begin; row < rows.end; row += staged_rows) {
      const Index height = std::min(staged_rows, rows.end - row);
      run.rows = bands_ ? Range{0, height} : Range{row, row + height};
      for (Index band = 0; band < (bands_ ? bands_->bands() : 1); ++band) {
        if (bands_) run.sparse = bands_->part(sparse.bands, row, band);
        run.adds = band > 0;
        kernels_.multiply(run);
      }
      copies.copy_matrix({run.result, width_, 1}, result.from(row, 0), height, width);
    }
  }

  const Machine& machine_;
  const SparseKernels& kernels_;
  TensorSpec dense_;
  TensorSpec result_;
  RowCompressor compressor_;
  Constants* constants_ = nullptr;
  Constants::Packed* packed_rows_ = nullptr;
  Constants::Packed* packed_bands_ = nullptr;
  std::optional<BandedRows> bands_;

  Index width_ = 0;
  Index panels_ = 0;
  Index row_parts_ = 0;
  bool copies_panels_ = false;
  bool stages_results_ = false;

  ScratchLayout scratch_;
  ScratchLayout::Piece<std::byte> compressed_;
  ScratchLayout::Piece<std::byte> panel_;
  /// Which panel a worker has copied.
  ScratchLayout::Piece<Index> held_;
  ScratchLayout::Piece<float> staged_;
};

}  // namespace

Planned plan_sparse_matmul(const Problem& problem, const Machine& machine) {
  const SparseProduct product(problem.options<SparseMatmul>());
  if (const char* obstacle = sparse_obstacle(problem, product)) return obstacle;
  return std::make_unique<SparseMatmulPlan>(problem, product, machine);
}

}  // namespace ranvier::detail::cpu

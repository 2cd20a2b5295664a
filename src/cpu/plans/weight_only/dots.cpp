// weight_only_linear for a few rows, as dot products with the weights where they lie.
//
// The rows are arranged once for all the threads, in tiles. A task then takes some columns through each tile, so that
// only the first reads its weights from memory.
#include <algorithm>

#include "cpu/kernels/quantize_groups.hpp"
#include "cpu/plans/grid.hpp"
#include "cpu/plans/weight_only/layer.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Beyond this many rows, expanding panels for the contraction kernel is repaid.
constexpr Index most_dot_product_rows = 16;
/// A task's weights are enough that starting its streams costs little. Those that several tiles read must also stay in
/// L2.
constexpr Index most_task_bytes = 512 << 10;
constexpr Index most_task_columns = 512;

class WeightOnlyDots final : public Plan {
 public:
  WeightOnlyDots(const Problem& problem, const Machine& machine)
      : machine_(machine),
        layer_(problem, machine),
        format_(WeightOnlyLayer::format_of(problem)),
        weights_(problem, machine, format_, 1),
        integers_(problem.options<WeightOnlyLinear>().quantize_input),
        rows_(WeightOnlyLayer::rows_in(problem)) {
    const WeightOnlyKernels& kernels = weight_only_kernels(machine.isa);
    kernels_ = !integers_ ? kernels.floats : machine.dots.int8 ? kernels.integer_dots : kernels.integers;
    tiles_ = ceil_div(rows_, kernels.most_rows);
    const Index block_weights = weights_per_word(format_.bits) * kernels.lanes;
    blocks_ = ceil_div(format_.depth, block_weights);
    padded_depth_ = blocks_ * block_weights;
    block_floats_ = integers_ ? integer_vectors(format_.bits) * kernels.lanes : block_weights;

    // In cycles for each vector of weights: about one to expand it, and a half for each row.
    const Index steps = ceil_div(weights_.rows(), weight_streams);
    const Index row_vectors = padded_depth_ / kernels.lanes;
    shared_ = worth_sharing(static_cast<double>(weights_.rows()) * static_cast<double>(row_vectors + 8) *
                            (1 + static_cast<double>(rows_) / 2));
    const Index task_bytes = tiles_ == 1 ? most_task_bytes : std::min(most_task_bytes, machine.l2_bytes / 4);
    const Index task_steps = std::clamp<Index>(task_bytes / (format_.row_bytes() + 1) / weight_streams, 1,
                                               most_task_columns / weight_streams);
    tasks_ = ceil_div(steps, task_steps);
    if (shared_)
      tasks_ = std::min(round_up(std::max<Index>(tasks_, 2 * Index{machine.threads()}), machine.threads()), steps);
    pitch_ = ceil_div(steps, tasks_) * weight_streams;

    const int workers = shared_ ? machine.threads() : 1;
    word_groups_ = scratch_.add<std::int32_t>(blocks_ * kernels.lanes);
    arranged_ = scratch_.add(rows_ * blocks_ * block_floats_);
    factors_ = scratch_.add(rows_);
    row_ = scratch_.add(padded_depth_ + format_.groups(), workers);
    groups_ = scratch_.add(2 * Index{weight_streams} * padded_groups(format_.groups()), workers);
    sums_ = scratch_.add(rows_ * pitch_, workers);
    weights_.reserve(scratch_, pitch_, workers);
  }

  void run(const Arguments& arguments) const override {
    prepare();
    list_groups(word_groups_.in(arguments));
    run_tasks(machine_, tiles_, shared_,
              [&](Index tile, int worker) { arrange(arguments, even_part(rows_, tiles_, tile), worker); });
    run_tasks(machine_, tasks_, shared_, [&](Index task, int worker) { multiply(arguments, task, worker); });
  }
  void prepare() const override { weights_.prepare(); }
  std::string kernel() const override {
    if (!integers_) return "dot products";
    return machine_.dots.int8 ? "integer dot products, int8 dot" : "integer dot products";
  }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  void list_groups(std::int32_t* groups) const {
    const Index words = padded_depth_ / weights_per_word(format_.bits);
    const Index group_words = format_.span() / weights_per_word(format_.bits);
    const Index last = format_.groups() - 1;
    for (Index group = 0; group <= last; ++group) {
      std::fill(groups + group * group_words, groups + (group == last ? words : (group + 1) * group_words),
                static_cast<std::int32_t>(group));
    }
  }

  void arrange(const Arguments& arguments, Range tile, int worker) const {
    float* const values = row_.in(arguments, worker);
    float* const scales = values + padded_depth_;
    std::fill(values + format_.depth, scales, 0.0F);
    for (Index r = tile.begin; r < tile.end; ++r) {
      layer_.read(arguments, {r, r + 1}, {0, format_.depth}, values, padded_depth_);
      if (integers_) {
        quantize_groups_kernels(machine_.isa)
            .round({format_.depth, format_.span(), format_.groups()}, values, scales, nullptr);
      }
      factors_.in(arguments)[r] =
          kernels_.arrange({values, blocks_, format_.bits, scales, word_groups_.in(arguments),
                            arranged_.in(arguments) + (tile.begin * blocks_ + r - tile.begin) * block_floats_,
                            tile.size() * block_floats_});
    }
  }

  void multiply(const Arguments& arguments, Index task, int worker) const {
    const Range steps = even_part(ceil_div(weights_.rows(), weight_streams), tasks_, task);
    const Range columns{steps.begin * weight_streams, std::min(steps.end * weight_streams, weights_.rows())};
    const PackedRows weights = weights_.get(arguments, columns, worker);
    float* const sums = sums_.in(arguments, worker);
    for (Index index = 0; index < tiles_; ++index) {
      const Range tile = even_part(rows_, tiles_, index);
      kernels_.multiply({.weights = weights,
                         .word_groups = word_groups_.in(arguments),
                         .arranged = arranged_.in(arguments) + tile.begin * blocks_ * block_floats_,
                         .factors = factors_.in(arguments) + tile.begin,
                         .rows = tile.size(),
                         .out = sums + tile.begin * pitch_,
                         .out_stride = pitch_,
                         .scratch = groups_.in(arguments, worker)});
    }
    layer_.write(arguments, sums, pitch_, {0, rows_}, columns);
  }

  const Machine& machine_;
  WeightOnlyLayer layer_;
  WeightFormat format_;
  WeightSource weights_;
  bool integers_;
  Index rows_;
  WeightOnlyKernels::Dots kernels_{};
  Index tiles_;
  Index blocks_;
  Index padded_depth_;
  /// What one row of one block is arranged into.
  Index block_floats_;
  bool shared_;
  Index tasks_;
  Index pitch_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<std::int32_t> word_groups_;
  ScratchLayout::Piece<float> arranged_;
  ScratchLayout::Piece<float> factors_;
  ScratchLayout::Piece<float> row_;
  ScratchLayout::Piece<float> groups_;
  ScratchLayout::Piece<float> sums_;
};

}  // namespace

Planned plan_weight_only_dots(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const WeightFormat format = WeightOnlyLayer::format_of(problem);
  if (format.groups() > 1 && format.span() % weights_per_word(format.bits) != 0)
    return "a group must be a whole number of 32-bit words";
  if (format.groups() > INT32_MAX) return "it counts groups in 32 bits";
  if (WeightOnlyLayer::rows_in(problem) > most_dot_product_rows) return "it is for a few rows";
  return std::make_unique<WeightOnlyDots>(problem, machine);
}

}  // namespace ranvier::detail::cpu

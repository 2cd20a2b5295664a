// embedding_bag and its gradients. Those of an embedding are the gradients of a sum over bags of one.
#include <algorithm>
#include <array>
#include <optional>
#include <ranvier/ops/indexing.hpp>

#include "base/element.hpp"
#include "cpu/plans/indexing/operands.hpp"
#include "cpu/plans/indexing/row_scatter.hpp"
#include "cpu/plans/mosaic.hpp"
#include "ops/indexing.hpp"

namespace ranvier::detail::cpu {
namespace {

/// What both directions share: the forward op's inputs, which start at `first`, checked and made flat.
class BagPlan : public Plan {
 public:
  BagPlan(const Problem& problem, std::size_t first, const EmbeddingBag& options, Index bags, const Machine& machine)
      : pool_(machine.pool),
        kernels_(lookup_kernels(machine.isa)),
        mode_(options.mode),
        weight_(problem.inputs[first + 1]),
        lookups_(element_count(problem.inputs[first].shape)),
        bags_(bags),
        columns_(weight_.shape[1]),
        padding_(padding_row(options.padding_index, weight_.shape[0])),
        first_(first),
        offset_count_(input(problem, 2).defined() ? input(problem, 2).shape[0] : -1),
        check_(input(problem, 0), weight_.shape[0], machine),
        indices_(input(problem, 0), scratch_, machine),
        offsets_(input(problem, 2), scratch_, machine),
        sample_weights_(input(problem, 3), scratch_, machine),
        starts_(scratch_.add<Index>(bags + 1)) {}

  Index scratch_bytes() const final { return scratch_.bytes(); }

 protected:
  /// The table, the result and their gradients are all of one type.
  AnyMatrix matrix_at(const void* data, const Dims& strides) const {
    return {{data, weight_.dtype}, strides[0], strides[1]};
  }

  /// The forward op as a job without a target or runs.
  RowRuns read_bags(const Arguments& arguments) const {
    const auto data = [&](std::size_t i) {
      return first_ + i < arguments.inputs.size() ? arguments.inputs[first_ + i] : nullptr;
    };
    check_(data(0));
    Index* starts = starts_.in(arguments);
    starts[bags_] = lookups_;
    if (offset_count_ < 0) {
      for (Index bag = 0, length = lookups_ / std::max<Index>(bags_, 1); bag < bags_; ++bag) starts[bag] = bag * length;
    }
    const Index* offsets = offsets_.read(data(2), arguments);
    for (Index i = 0, previous = 0; i < offset_count_; previous = starts[i++]) {
      starts[i] = offsets[i];
      check_bag_offset(i, starts[i], previous, lookups_);
    }
    return {.source = matrix_at(data(1), weight_.strides),
            .columns = columns_,
            .rows = indices_.read(data(0), arguments),
            .weights = sample_weights_.read(data(3), arguments),
            .skipped = padding_,
            .starts = starts,
            .mean = mode_ == BagMode::mean};
  }

  /// How many tasks it is worth to touch so many floats for each lookup and each bag.
  Index tasks_for(Index floats) const { return streaming_tasks((lookups_ + bags_) * std::max(floats, line_floats)); }

  /// Bags are dealt out so that each task has about as many lookups and bags together, however long some are.
  Range bags_of(const Index* starts, Index tasks, Index task) const {
    const Range share = even_part(starts[bags_] - starts[0] + bags_, tasks, task);
    const auto first_from = [&](Index work) {
      return std::partition_point(starts, starts + bags_,
                                  [&](const Index& start) { return start - starts[0] + (&start - starts) < work; }) -
             starts;
    };
    return {first_from(share.begin), first_from(share.end)};
  }

  const ThreadPool& pool_;
  const LookupKernels& kernels_;
  BagMode mode_;
  TensorSpec weight_;
  Index lookups_;
  Index bags_;
  Index columns_;
  Index padding_;
  ScratchLayout scratch_;

 private:
  const TensorSpec& input(const Problem& problem, std::size_t i) const {
    static constexpr TensorSpec absent;
    return first_ + i < problem.inputs.size() ? problem.inputs[first_ + i] : absent;
  }

  std::size_t first_;
  /// −1 if there are no offsets, and the bags are equally long.
  Index offset_count_;
  IndexCheck check_;
  FlatOperand<Index> indices_;
  FlatOperand<Index> offsets_;
  FlatOperand<float> sample_weights_;
  ScratchLayout::Piece<Index> starts_;
};

class BagForwardPlan final : public BagPlan {
 public:
  BagForwardPlan(const Problem& problem, const Machine& machine)
      : BagPlan(problem, 0, problem.options<EmbeddingBag>(), problem.outputs[0].shape[0], machine),
        output_strides_(problem.outputs[0].strides) {}

  void run(const Arguments& arguments) const override {
    // Bags that are too few to share out are cut into the columns that a kernel holds in registers.
    constexpr Index register_columns = 128;
    const RowRuns all = read_bags(arguments);
    const Index groups = std::min(bags_, tasks_for(columns_));
    const Index width = round_up(ceil_div(columns_, tasks_for(columns_) / groups), register_columns);
    const Index parts = ceil_div(columns_, width);
    pool_.parallel_for(groups * parts, [&](Index task, int /*worker*/) {
      const Range columns = block_of(columns_, width, task % parts);
      RowRuns job = all;
      job.source.data += columns.begin * job.source.column_stride;
      job.target = matrix_at(arguments.outputs[0], output_strides_).from(0, columns.begin);
      job.columns = columns.size();
      job.runs = bags_of(all.starts, groups, task / parts);
      (mode_ == BagMode::max ? kernels_.max_rows : kernels_.sum_rows)(job);
    });
  }

  std::string kernel() const override { return "bags"; }

 private:
  Dims output_strides_;
};

/// Each lookup's gradient is a weighted row of the output's, or for a maximum the part of it that the lookup won. These
/// are written out, or scattered into zeros.
class BagBackwardPlan final : public BagPlan {
 public:
  BagBackwardPlan(const Problem& problem, const EmbeddingBag& options, Index bags, bool sparse, const Machine& machine)
      : BagPlan(problem, 1, options, bags, machine),
        outputs_(problem.outputs),
        weighted_(outputs_.size() > (sparse ? 2 : 1)),
        source_rows_(scratch_.add<Index>(lookups_)),
        shares_(scratch_.add(mode_ == BagMode::mean ? lookups_ : 0)),
        winners_(scratch_.add(mode_ == BagMode::max ? bags * columns_ : 0)) {
    // The winners are contiguous, and are read with the gradient's strides.
    std::optional<Dims> as_matrix;
    if (mode_ != BagMode::max) as_matrix = view_strides(problem.inputs[0], {bags, columns_});
    dy_strides_ = as_matrix.value_or(Dims{columns_, 1});
    if (const TensorSpec& dy = problem.inputs[0]; !as_matrix && !has_layout(dy, Layout::contiguous)) {
      flatten_dy_.emplace(spec_in(Layout::contiguous, dy.dtype, dy.shape), dy, machine);
      flat_dy_ = scratch_.add<std::byte>(bags * columns_ * bytes_of(dy.dtype));
    }
    if (sparse) return;
    const TensorSpec& dw = outputs_[0];
    clear_.emplace(dw, one_element_throughout(dw), machine);
    scatter_.emplace(lookups_, Axis{dw.shape[0], {dw.strides[0], dy_strides_[0]}},
                     Axis{columns_, {dw.strides[1], dy_strides_[1]}}, Axes(), scratch_, machine);
  }

  void run(const Arguments& arguments) const override {
    const RowRuns forward = read_bags(arguments);
    if (flatten_dy_) flatten_dy_->run(flat_dy_.in(arguments), arguments.inputs);
    const AnyMatrix dy = matrix_at(flatten_dy_ ? flat_dy_.in(arguments) : arguments.inputs[0], dy_strides_);
    float* winners = mode_ == BagMode::max ? winners_.in(arguments) : nullptr;
    const Index tasks = std::min(bags_, tasks_for(weighted_ || winners ? columns_ : 1));
    pool_.parallel_for(tasks, [&](Index task, int /*worker*/) {
      RowRuns job = forward;
      job.runs = bags_of(forward.starts, tasks, task);
      for (Index bag = job.runs.begin; bag < job.runs.end; ++bag) note_terms(arguments, job, dy, bag);
      if (!winners) return;
      job.target = {winners, columns_, 1};
      job.give_winners = true;
      kernels_.max_rows(job);
    });
    const Range in_bags{forward.starts[0], forward.starts[bags_]};
    Index* source_rows = source_rows_.in(arguments);
    for (const Range outside : {Range{0, in_bags.begin}, Range{in_bags.end, lookups_}}) {
      for (Index i = outside.begin; i < outside.end; ++i) {
        source_rows[i] = -1;
        if (weighted_) store_sample_weight_gradient(arguments, i, 0);
      }
    }

    const float* weights = mode_ == BagMode::mean ? shares_.in(arguments) : forward.weights;
    if (scatter_) {
      float zero = 0;
      clear_->run(arguments.outputs[0], std::array<void*, 1>{&zero});
      scatter_->run(arguments, {in_bags, forward.rows, padding_, source_rows, weights, 1, winners}, dy.data,
                    {arguments.outputs[0], weight_.dtype});
      return;
    }
    const Index row_tasks = std::min(lookups_, streaming_tasks(lookups_ * columns_));
    pool_.parallel_for(row_tasks, [&](Index task, int /*worker*/) {
      const Range own = even_part(lookups_, row_tasks, task);
      for (Index i = own.begin; i < own.end; ++i)
        arguments.output<Index>()[i * outputs_[0].strides[0]] = forward.rows[i];
      kernels_.sum_rows({.source = dy,
                         .target = matrix_at(arguments.outputs[1], outputs_[1].strides),
                         .columns = columns_,
                         .rows = source_rows,
                         .weights = weights,
                         .runs = own,
                         .winners = winners});
    });
  }

  std::string kernel() const override { return scatter_ ? "sorted_rows" : "rows"; }

 private:
  void store_sample_weight_gradient(const Arguments& arguments, Index lookup, float value) const {
    const TensorSpec& spec = outputs_[outputs_.size() - 1];
    const Index offset = spec.rank() == 1
                             ? lookup * spec.strides[0]
                             : lookup / spec.shape[1] * spec.strides[0] + lookup % spec.shape[1] * spec.strides[1];
    store_element(arguments.outputs[outputs_.size() - 1], spec.dtype, offset, value);
  }

  /// Notes which row of `dy` each of a bag's lookups gets and its share of it, and finds the gradients of its weights.
  void note_terms(const Arguments& arguments, const RowRuns& job, const AnyMatrix& dy, Index bag) const {
    const Range own{job.starts[bag], job.starts[bag + 1]};
    Index* source_rows = source_rows_.in(arguments);
    Index count = 0;
    for (Index i = own.begin; i < own.end; ++i) {
      source_rows[i] = job.rows[i] == job.skipped ? -1 : bag;
      count += job.rows[i] == job.skipped ? 0 : 1;
    }
    const float share = 1 / static_cast<float>(std::max<Index>(count, 1));
    if (job.mean) std::fill_n(shares_.in(arguments) + own.begin, own.size(), share);
    const AnyFloats gradient = dy.data + bag * dy.row_stride;
    for (Index i = own.begin; weighted_ && i < own.end; ++i) {
      const AnyFloats row = job.source.data + job.rows[i] * job.source.row_stride;
      const float product = kernels_.dot(gradient, dy.column_stride, row, job.source.column_stride, columns_);
      store_sample_weight_gradient(arguments, i, source_rows[i] < 0 ? 0 : product);
    }
  }

  SpecList outputs_;
  bool weighted_;
  ScratchLayout::Piece<Index> source_rows_;
  ScratchLayout::Piece<float> shares_;
  ScratchLayout::Piece<float> winners_;
  Dims dy_strides_;
  /// For a gradient that cannot be read as it is.
  std::optional<Mosaic> flatten_dy_;
  ScratchLayout::Piece<std::byte> flat_dy_;
  /// These two are for a dense result.
  std::optional<Mosaic> clear_;
  std::optional<RowScatter> scatter_;
};

}  // namespace

Planned plan_embedding_bag(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<BagForwardPlan>(problem, machine);
}

Planned plan_embedding_backward(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const bool sparse = is<EmbeddingBackwardSparse>(problem.op);
  const Embedding& options =
      sparse ? problem.options<EmbeddingBackwardSparse>().forward : problem.options<EmbeddingBackward>().forward;
  return std::make_unique<BagBackwardPlan>(problem, EmbeddingBag{BagMode::sum, options.padding_index},
                                           element_count(problem.inputs[1].shape), sparse, machine);
}

Planned plan_embedding_bag_backward(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const bool sparse = is<EmbeddingBagBackwardSparse>(problem.op);
  const EmbeddingBag& options =
      sparse ? problem.options<EmbeddingBagBackwardSparse>().forward : problem.options<EmbeddingBagBackward>().forward;
  return std::make_unique<BagBackwardPlan>(problem, options, problem.inputs[0].shape[0], sparse, machine);
}

}  // namespace ranvier::detail::cpu

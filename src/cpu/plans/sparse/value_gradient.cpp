// sparse_matmul_backward_values: for each entry, the dot product of a row of the output's gradient and one of the dense
// matrix.
#include <algorithm>
#include <array>

#include "cpu/kernels/transpose.hpp"
#include "cpu/plans/sparse/entries.hpp"

namespace ranvier::detail::cpu {
namespace {

constexpr Index most_task_entries = 2048;
/// Elements to copy or to multiply in a task; a few microseconds.
constexpr Index task_elements = 1 << 15;

/// A matrix with contiguous rows: the tensor itself, or a copy in its own type.
class RowMajor {
 public:
  RowMajor(const TensorSpec& matrix, ScratchLayout& scratch)
      : spec_(matrix),
        copied_(matrix.strides[1] != 1 && element_count(matrix.shape) > 0),
        copy_(scratch.add<std::byte>(copied_ ? element_count(matrix.shape) * bytes_of(matrix.dtype) : 0)) {}

  AnyMatrix read(void* data, const Arguments& arguments, const Machine& machine) const {
    const AnyMatrix given({data, spec_.dtype}, spec_.strides[0], spec_.strides[1]);
    if (!copied_) return given;
    const Index width = spec_.shape[1];
    const AnyMatrix copy({copy_.in(arguments), spec_.dtype}, width, 1);
    const Index rows = round_up(ceil_div(task_elements, width), 2 * line_floats);
    machine.pool.parallel_for(ceil_div(spec_.shape[0], rows), [&](Index task, int /*worker*/) {
      const Index row = task * rows;
      transpose_kernels(machine.isa)
          .copy_matrix(given.from(row, 0), copy.from(row, 0), std::min(rows, spec_.shape[0] - row), width);
    });
    return copy;
  }

 private:
  TensorSpec spec_;
  bool copied_;
  ScratchLayout::Piece<std::byte> copy_;
};

class ValueGradientPlan final : public Plan {
 public:
  ValueGradientPlan(const Problem& problem, const SparseProduct& product, const Machine& machine)
      : machine_(machine),
        result_(problem.outputs[0]),
        width_(product.as_matrix(problem.inputs[0]).shape[1]),
        gradient_(product.as_matrix(problem.inputs[0]), scratch_),
        dense_(product.as_matrix(problem.inputs[1 + sparse_dense]), scratch_),
        kept_(product.kept, problem.inputs.subspan(1), true, scratch_, machine),
        summed_(product.summed, problem.inputs.subspan(1), true, scratch_, machine) {}

  void run(const Arguments& arguments) const override {
    const Arguments forward{arguments.inputs.subspan(1), {}, arguments.scratch};
    const Index entries = result_.shape[0];
    const Range used = kept_.read_offsets(forward, summed_.read_offsets(forward, {0, entries}));
    kept_.read_indices(forward, used);
    summed_.read_indices(forward, used);
    const AnyMatrix gradient = gradient_.read(arguments.inputs[0], arguments, machine_);
    const AnyMatrix dense = dense_.read(forward.inputs[sparse_dense], arguments, machine_);
    const AnyMatrix result({arguments.outputs[0], result_.dtype}, 0, result_.strides[0]);

    const Index per_task = std::clamp(task_elements / std::max<Index>(width_, 1), line_floats, most_task_entries);
    const auto run_task = [&](Index task, int /*worker*/) {
      const Range some{task * per_task, std::min((task + 1) * per_task, entries)};
      const Index first = std::clamp(used.begin, some.begin, some.end);
      const Index count = std::clamp(used.end, some.begin, some.end) - first;
      std::array<float, most_task_entries> dots;
      if (count < some.size()) dots.fill(0);
      sparse_kernels(machine_.isa)
          .sampled_dots(gradient, kept_.indices(forward) + first, dense, summed_.indices(forward) + first, width_,
                        dots.data() + (first - some.begin), count);
      transpose_kernels(machine_.isa).copy_matrix({dots.data(), 0, 1}, result.from(0, some.begin), 1, some.size());
    };
    machine_.pool.parallel_for(ceil_div(entries, per_task), run_task, Denormals::flush);
  }

  std::string kernel() const override { return "sampled dots"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  const Machine& machine_;
  ScratchLayout scratch_;
  TensorSpec result_;
  Index width_;
  RowMajor gradient_;
  RowMajor dense_;
  EntryPlaces kept_;
  EntryPlaces summed_;
};

}  // namespace

Planned plan_sparse_value_gradient(const Problem& problem, const Machine& machine) {
  const SparseProduct product(problem.options<SparseMatmulBackwardValues>().forward);
  if (const char* obstacle = sparse_obstacle(problem, product)) return obstacle;
  return std::make_unique<ValueGradientPlan>(problem, product, machine);
}

}  // namespace ranvier::detail::cpu

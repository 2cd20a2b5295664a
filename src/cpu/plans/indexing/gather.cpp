// Gather, and as its special cases with indices that repeat along the other axes, index_select and embedding.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <ranvier/ops/indexing.hpp>
#include <utility>

#include "cpu/kernels/arrays.hpp"
#include "cpu/plans/indexing/operands.hpp"
#include "cpu/plans/store_mode.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Shorter rows are moved faster by a loop than by a call, and fewer columns make a poor inner loop.
constexpr Index least_row_bytes = 32;
constexpr Index least_columns = 8;
/// No hardware can guess the next rows, so their first lines are asked for early. It follows a long row by itself.
constexpr Index prefetched_rows = 8;
constexpr Index prefetched_bytes = 256;

/// to(r, c) = from(r, c) moved by indices(r, c) steps of `stride`. Indices that repeat have been checked. Whole rows
/// are written around the caches if there is a `streamer`.
template <class T, class I>
void gather_block(Strided<T> to, Strided<const T> from, Strided<const I> indices, Index stride, Index rows,
                  Index columns, const IndexCheck::Guard checked, const ArrayKernels* streamer) {
  const Index row_bytes = columns * Index{sizeof(T)};
  if (indices.column_stride == 0 && from.column_stride == 1 && to.column_stride == 1 && row_bytes >= least_row_bytes) {
    const auto row = [&](Index r) {
      return from.data + r * from.row_stride + indices.data[r * indices.row_stride] * stride;
    };
    const auto in_lines = [](auto bytes) { return bytes % cache_line_bytes == 0; };
    const bool whole_lines = in_lines(row_bytes) && in_lines(to.row_stride * Index{sizeof(T)}) &&
                             in_lines(reinterpret_cast<std::uintptr_t>(to.data));
    const bool streams = streamer && (whole_lines || row_bytes >= least_streamed_bytes);
    const Index ahead = streams ? ceil_div(bytes_fetched_ahead, row_bytes) : 0;
    for (Index r = 0; r < rows; ++r) {
      const auto* later = reinterpret_cast<const std::byte*>(row(std::min(r + prefetched_rows, rows - 1)));
      for (Index i = 0; i < std::min(row_bytes, prefetched_bytes); i += cache_line_bytes) __builtin_prefetch(later + i);
      if (streams) {
        streamer->stream_uncached(row(r), to.data + r * to.row_stride, row_bytes, row(std::min(r + ahead, rows - 1)));
      } else {
        std::memcpy(to.data + r * to.row_stride, row(r), static_cast<std::size_t>(row_bytes));
      }
    }
    return;
  }
  if (columns < least_columns && rows > columns) {
    std::swap(to.row_stride, to.column_stride);
    std::swap(from.row_stride, from.column_stride);
    std::swap(indices.row_stride, indices.column_stride);
    std::swap(rows, columns);
  }
  // Scalar loads: the gather instructions of most CPUs are no faster, and with some microcode far slower.
  const bool along_row = to.column_stride == 1 && indices.column_stride == 1 && from.column_stride == 0 && stride == 1;
  for (Index r = 0; r < rows; ++r) {
    T* target = to.data + r * to.row_stride;
    const T* source = from.data + r * from.row_stride;
    const I* index = indices.data + r * indices.row_stride;
    if (along_row) {
#pragma GCC unroll 4
      for (Index c = 0; c < columns; ++c) target[c] = source[checked(index[c])];
    } else {
      for (Index c = 0; c < columns; ++c) {
        target[c * to.column_stride] =
            source[c * from.column_stride + checked(index[c * indices.column_stride]) * stride];
      }
    }
  }
}

class GatherPlan final : public Plan {
 public:
  /// The inputs at `table` and at 1 − `table` are read through `source` and `indices`, which have the output's shape.
  /// The first has stride 0 where the indices lead, which is along `axis` of the table.
  GatherPlan(const Problem& problem, std::size_t table, int axis, const TensorSpec& source, const TensorSpec& indices,
             const Machine& machine)
      : pool_(machine.pool),
        streamer_(is_worth_streaming(problem.outputs[0], machine) ? &array_kernels(machine.isa) : nullptr),
        table_(table),
        stride_(problem.inputs[table].strides[axis]),
        check_(problem.inputs[1 - table], problem.inputs[table].shape[axis], machine),
        blocking_(std::array{problem.outputs.data(), &source, &indices}),
        task_(indices.dtype == DType::i32 ? task_for<std::int32_t>(source.dtype)
                                          : task_for<std::int64_t>(source.dtype)) {}

  void run(const Arguments& arguments) const override {
    if (check_.distinct() < blocking_.elements()) check_(arguments.inputs[1 - table_]);
    const Index per_task = streamer_ ? streamed_task_factor : 1;
    pool_.parallel_for(ceil_div(blocking_.tasks(), per_task), [&](Index task, int /*worker*/) {
      const Range own = block_of(blocking_.tasks(), per_task, task);
      for (Index i = own.begin; i < own.end; ++i) (this->*task_)(arguments, i);
      if (streamer_) streamer_->finish_streaming();
    });
  }

  std::string kernel() const override { return "gather"; }

 private:
  using Task = void (GatherPlan::*)(const Arguments&, Index) const;

  template <class T, class I>
  void run_task(const Arguments& arguments, Index task) const {
    blocking_.for_each_block(task, [&](const Blocking::Block& block) {
      gather_block(blocking_.locate(block, 0, arguments.output<T>()),
                   blocking_.locate(block, 1, arguments.input<const T>(table_)),
                   blocking_.locate(block, 2, arguments.input<const I>(1 - table_)), stride_, block.rows, block.columns,
                   check_.guard(arguments.inputs[1 - table_]), streamer_);
    });
  }

  template <class I>
  static Task task_for(DType dtype) {
    switch (bytes_of(dtype)) {
      case 1: return &GatherPlan::run_task<std::uint8_t, I>;
      case 2: return &GatherPlan::run_task<std::uint16_t, I>;
      case 4: return &GatherPlan::run_task<std::uint32_t, I>;
      default: return &GatherPlan::run_task<std::uint64_t, I>;
    }
  }

  const ThreadPool& pool_;
  const ArrayKernels* streamer_;
  std::size_t table_;
  Index stride_;
  IndexCheck check_;
  Blocking blocking_;
  Task task_;
};

Planned plan_along(const Problem& problem, int axis, const TensorSpec& indices, const Machine& machine) {
  TensorSpec source{problem.inputs[0].dtype, indices.shape, problem.inputs[0].strides};
  source.strides[axis] = 0;
  return std::make_unique<GatherPlan>(problem, 0, axis, source, indices, machine);
}

}  // namespace

Planned plan_gather(const Problem& problem, const Machine& machine) {
  const int axis = checked_axis(problem.options<Gather>().axis, problem.inputs[0].rank());
  return plan_along(problem, axis, problem.inputs[1], machine);
}

Planned plan_index_select(const Problem& problem, const Machine& machine) {
  const int axis = checked_axis(problem.options<IndexSelect>().axis, problem.inputs[0].rank());
  return plan_along(problem, axis, along_axis(problem.inputs[1], problem.outputs[0].shape, axis), machine);
}

Planned plan_embedding(const Problem& problem, const Machine& machine) {
  const TensorSpec& weight = problem.inputs[1];
  TensorSpec indices = problem.inputs[0];
  indices.shape.push_back(weight.shape[1]);
  indices.strides.push_back(0);
  TensorSpec source{weight.dtype, indices.shape, Dims::filled(indices.rank() - 1, 0)};
  source.strides.push_back(weight.strides[1]);
  return std::make_unique<GatherPlan>(problem, 1, 0, source, indices, machine);
}

}  // namespace ranvier::detail::cpu

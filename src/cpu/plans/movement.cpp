// Copy and concat. They move bits, so only the width of an element matters.
#include <algorithm>
#include <cstring>
#include <ranvier/ops/movement.hpp>

#include "cpu/plans/blocking.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Shorter rows are moved faster by a loop than by a call.
constexpr Index short_row = 8;
/// The side of a square whose cache lines, read across and written along, all stay in L1.
constexpr Index square = 64;

/// `copy_matrix` for the widths that it does not have.
template <class T>
void copy_elements(Strided<const T> from, Strided<T> to, Index rows, Index columns) {
  if (from.column_stride == 1 && to.column_stride == 1 && columns >= short_row) {
    for (Index r = 0; r < rows; ++r) {
      std::memcpy(to.data + r * to.row_stride, from.data + r * from.row_stride,
                  static_cast<std::size_t>(columns) * sizeof(T));
    }
    return;
  }
  if (columns < short_row && rows > columns) {
    std::swap(from.row_stride, from.column_stride);
    std::swap(to.row_stride, to.column_stride);
    std::swap(rows, columns);
  }
  for (Index first = 0; first < columns; first += square) {
    const Index last = std::min(first + square, columns);
    for (Index r = 0; r < rows; ++r) {
      const T* source = from.data + r * from.row_stride;
      T* target = to.data + r * to.row_stride;
#pragma GCC unroll 4
      for (Index c = first; c < last; ++c) target[c * to.column_stride] = source[c * from.column_stride];
    }
  }
}

/// Copies blocks from operand 1 to operand 0.
class BlockCopier {
 public:
  BlockCopier(DType dtype, Isa isa) : width_(bytes_of(dtype)), transposes_(transpose_kernels(isa)) {}

  void operator()(const Blocking& blocking, const Blocking::Block& block, const void* from, void* to) const {
    const auto copy_as = [&]<class T>(void (*function)(Strided<const T>, Strided<T>, Index, Index)) {
      function(blocking.locate(block, 1, static_cast<const T*>(from)), blocking.locate(block, 0, static_cast<T*>(to)),
               block.rows, block.columns);
    };
    switch (width_) {
      case 1: return copy_as(copy_elements<std::uint8_t>);
      case 2: return copy_as(copy_elements<std::uint16_t>);
      case 4: return copy_as(transposes_.copy_matrix);
      default: return copy_as(copy_elements<std::uint64_t>);
    }
  }

 private:
  Index width_;
  const TransposeKernels& transposes_;
};

class CopyPlan final : public Plan {
 public:
  CopyPlan(const TensorSpec& input, const TensorSpec& output, const Machine& machine)
      : pool_(machine.pool), copy_(input.dtype, machine.isa), blocking_(std::array{&output, &input}) {}

  void run(const Arguments& arguments) const override {
    pool_.parallel_for(blocking_.tasks(), [&](Index task, int /*worker*/) {
      blocking_.for_each_block(task, [&](const Blocking::Block& block) {
        copy_(blocking_, block, arguments.inputs[0], arguments.outputs[0]);
      });
    });
  }

  std::string kernel() const override { return "copy"; }

 private:
  const ThreadPool& pool_;
  BlockCopier copy_;
  Blocking blocking_;
};

class ConcatPlan final : public Plan {
 public:
  ConcatPlan(const Problem& problem, const Machine& machine)
      : pool_(machine.pool), copy_(problem.outputs[0].dtype, machine.isa) {
    TensorSpec part = problem.outputs[0];
    const int axis = checked_axis(problem.options<Concat>().axis, part.rank());
    parts_.reserve(problem.inputs.size());
    Index start = 0;
    for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
      part.shape = problem.inputs[i].shape;
      byte_offsets_.push_back(start * part.strides[axis] * bytes_of(part.dtype));
      start += part.shape[axis];
      if (part.shape[axis] > 0) parts_.add(i, std::array<const TensorSpec*, 2>{&part, &problem.inputs[i]});
    }
  }

  void run(const Arguments& arguments) const override {
    parts_.run(pool_, [&](std::size_t input, const Blocking& blocking, const Blocking::Block& block) {
      copy_(blocking, block, arguments.inputs[input], arguments.output<std::byte>() + byte_offsets_[input]);
    });
  }

  std::string kernel() const override { return "concat"; }

 private:
  const ThreadPool& pool_;
  BlockCopier copy_;
  BlockingList parts_;
  SmallVector<Index, 8> byte_offsets_;
};

}  // namespace

Planned plan_copy(const Problem& problem, const Machine& machine) {
  return std::make_unique<CopyPlan>(problem.inputs[0], problem.outputs[0], machine);
}

Planned plan_concat(const Problem& problem, const Machine& machine) {
  return std::make_unique<ConcatPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu

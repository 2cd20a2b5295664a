// Preparing the small operands of the ops that take indices.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "cpu/kernels/lookup.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

/// Checks a tensor of indices in a pass of its own, so that an error leaves nothing half written. Where there are as
/// many indices as elements, reading them twice would take a third longer, and loops pass each through a Guard.
class IndexCheck {
 public:
  IndexCheck(const TensorSpec& indices, Index size, const Machine& machine);
  /// How many there are, apart from those that strides of 0 repeat.
  Index distinct() const { return element_count(distinct_.shape); }
  /// Throws at the first that is not from 0 to `size` − 1.
  void operator()(const void* indices) const;
  /// Throws the same, once one is known to be out of range.
  [[noreturn]] void report(const void* indices) const;

  /// A value, so that its members stay in registers.
  struct Guard {
    std::uint64_t size;
    const IndexCheck& check;
    const void* indices;
    Index operator()(Index index) const {
      if (static_cast<std::uint64_t>(index) >= size) [[unlikely]]
        check.report(indices);
      return index;
    }
  };
  Guard guard(const void* indices) const { return {static_cast<std::uint64_t>(size_), *this, indices}; }

 private:
  template <class T>
  void check(const T* indices, bool (*within)(const T*, Index, T)) const;

  const Machine& machine_;
  /// With size 1 on each axis that only repeats them.
  TensorSpec distinct_;
  Index size_;
  std::optional<Blocking> blocking_;
};

/// An operand as a contiguous array of Index or float: itself if it is one, and else a copy in the scratch memory.
template <class T>
class FlatOperand {
 public:
  FlatOperand(const TensorSpec& spec, ScratchLayout& scratch, const Machine& machine)
      : pool_(machine.pool), transposes_(transpose_kernels(machine.isa)), dtype_(spec.dtype) {
    if (!spec.defined() || element_count(spec.shape) == 0) return;
    if (spec.dtype == dtype_of<T> && has_layout(spec, Layout::contiguous)) return;
    const TensorSpec flat = spec_in(Layout::contiguous, dtype_of<T>, spec.shape);
    blocking_.emplace(std::array{&flat, &spec});
    copy_ = scratch.add<T>(blocking_->elements());
  }

  const T* read(const void* data, const Arguments& arguments) const {
    if (!blocking_) return static_cast<const T*>(data);
    if constexpr (std::is_integral_v<T>) {
      if (dtype_ == DType::i32) return convert(static_cast<const std::int32_t*>(data), copy_.in(arguments));
    } else if (is_narrow_float(dtype_)) {
      return widen({data, dtype_}, copy_.in(arguments));
    }
    return convert(static_cast<const T*>(data), copy_.in(arguments));
  }

 private:
  template <class From>
  const T* convert(const From* data, T* copy) const {
    pool_.parallel_for(blocking_->tasks(), [&](Index task, int /*worker*/) {
      blocking_->for_each_block(task, [&](const Blocking::Block block) {
        const Strided<T> to = blocking_->locate(block, 0, copy);
        const Strided<const From> from = blocking_->locate(block, 1, data);
        for (Index r = 0; r < block.rows; ++r) {
          for (Index c = 0; c < block.columns; ++c) {
            to.data[r * to.row_stride + c] = from.data[r * from.row_stride + c * from.column_stride];
          }
        }
      });
    });
    return copy;
  }

  const float* widen(AnyFloats data, float* copy) const {
    pool_.parallel_for(blocking_->tasks(), [&](Index task, int /*worker*/) {
      blocking_->for_each_block(task, [&](const Blocking::Block& block) {
        transposes_.copy_matrix(blocking_->locate(block, 1, data), blocking_->locate(block, 0, copy), block.rows,
                                block.columns);
      });
    });
    return copy;
  }

  const ThreadPool& pool_;
  const TransposeKernels& transposes_;
  DType dtype_;
  std::optional<Blocking> blocking_;
  ScratchLayout::Piece<T> copy_;
};

/// A vector as a tensor of this shape, along whose other axes it repeats.
TensorSpec along_axis(const TensorSpec& vector, const Dims& shape, int axis);

}  // namespace ranvier::detail::cpu

#include "cpu/plans/indexing/operands.hpp"

#include <algorithm>
#include <atomic>
#include <limits>

#include "base/format.hpp"
#include "ops/indexing.hpp"

namespace ranvier::detail::cpu {

IndexCheck::IndexCheck(const TensorSpec& indices, Index size, const Machine& machine)
    : machine_(machine), distinct_(indices), size_(size) {
  if (element_count(indices.shape) == 0) return;
  for (int axis = 0; axis < indices.rank(); ++axis) {
    if (indices.strides[axis] == 0) distinct_.shape[axis] = 1;
  }
  blocking_.emplace(std::array<const TensorSpec*, 1>{&distinct_});
}

void IndexCheck::operator()(const void* indices) const {
  if (!blocking_) return;
  const LookupKernels& kernels = lookup_kernels(machine_.isa);
  if (distinct_.dtype == DType::i32) return check(static_cast<const std::int32_t*>(indices), kernels.within_32);
  check(static_cast<const std::int64_t*>(indices), kernels.within_64);
}

template <class T>
void IndexCheck::check(const T* indices, bool (*within)(const T*, Index, T)) const {
  const auto last = static_cast<T>(std::min<Index>(size_ - 1, std::numeric_limits<T>::max()));
  const auto is_valid = [last](T index) { return index >= 0 && index <= last; };
  std::atomic<bool> failed = false;
  machine_.pool.parallel_for(blocking_->tasks(), [&](Index task, int /*worker*/) {
    blocking_->for_each_block(task, [&](const Blocking::Block& block) {
      const Strided<const T> some = blocking_->locate(block, 0, indices);
      bool valid = true;
      for (Index r = 0; r < block.rows; ++r) {
        const T* row = some.data + r * some.row_stride;
        if (some.column_stride == 1) {
          valid &= within(row, block.columns, last);
        } else {
          for (Index c = 0; c < block.columns; ++c) valid &= is_valid(row[c * some.column_stride]);
        }
      }
      if (!valid) failed = true;
    });
  });
  if (failed) report(indices);
}

/// It starts again from the first, so that which one is named does not depend on the threads.
void IndexCheck::report(const void* indices) const {
  for_each_index(distinct_.shape, [&](const Dims& position) {
    const Index index = load_index(indices, distinct_, position);
    if (index < 0 || index >= size_) fail_index(position, index, size_);
  });
  fail(ErrorCode::invalid_data, "indices changed while they were being read");
}

TensorSpec along_axis(const TensorSpec& vector, const Dims& shape, int axis) {
  TensorSpec spec{vector.dtype, shape, Dims::filled(shape.size(), 0)};
  spec.strides[axis] = vector.strides[0];
  return spec;
}

}  // namespace ranvier::detail::cpu
